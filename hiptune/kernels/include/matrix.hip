// Warp-level matrix instructions behind one interface: D[M][N] += A[M][K] * B[K][N].
//
// An instruction says which element of each matrix a lane holds in each of its slots. The CPU backend computes
// the product from that same description, so a kernel's use of the layouts is tested without the hardware.

#include "memory.hip"

struct Cell { unsigned row, column; };

#if HIPTUNE_CPU
template <class I> DEVICE void emulate(const typename I::A& a, const typename I::B& b, typename I::D& d, unsigned lane) {
    static_assert(I::LANES == hiptune_cpu::WARP_SIZE);
    struct { typename I::A a; typename I::B b; } mine = {a, b}, all[I::LANES];
    hiptune_cpu::warp_gather(&mine, all, sizeof(mine));
    Acc left[I::M][I::K], right[I::K][I::N];
    for (unsigned other = 0; other < I::LANES; ++other) {
        for (int e = 0; e < I::A_SLOTS; ++e) left[I::a_cell(other, e).row][I::a_cell(other, e).column] = widen(all[other].a.at[e]);
        for (int e = 0; e < I::B_SLOTS; ++e) right[I::b_cell(other, e).row][I::b_cell(other, e).column] = widen(all[other].b.at[e]);
    }
    for (int e = 0; e < I::D_SLOTS; ++e) {
        const Cell cell = I::d_cell(lane, e);
        for (int k = 0; k < I::K; ++k) d.at[e] += left[cell.row][k] * right[k][cell.column];
    }
}
#endif

template <class In, int M_, int N_, int K_, int LANES_> struct Instruction {
    static constexpr int M = M_, N = N_, K = K_, LANES = LANES_;
    static constexpr int A_SLOTS = M * K / LANES, B_SLOTS = K * N / LANES, D_SLOTS = M * N / LANES;
    using A = Vector<In, A_SLOTS>;
    using B = Vector<In, B_SLOTS>;
    using D = Vector<Acc, D_SLOTS>;
};

// NVIDIA's fp64 mma.sync. sm_90 has it at 16 rows; sm_80 does the two halves apart.
struct MmaFp64 : Instruction<Acc, 16, 8, 4, 32> {
    static DEVICE Cell a_cell(unsigned lane, int e) { return {lane / 4 + 8 * e, lane % 4}; }
    static DEVICE Cell b_cell(unsigned lane, int) { return {lane % 4, lane / 4}; }
    static DEVICE Cell d_cell(unsigned lane, int e) { return {lane / 4 + 8 * (e / 2), lane % 4 * 2 + e % 2}; }

    template <class Sums> static DEVICE void multiply(const A& a, const B& b, Sums& d, unsigned lane) {
#if HIPTUNE_CPU
        emulate<MmaFp64>(a, b, d, lane);
#elif HIPTUNE_NVIDIA && __CUDA_ARCH__ >= 900
        asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+d"(d.at[0]), "+d"(d.at[1]), "+d"(d.at[2]), "+d"(d.at[3])
            : "d"(double(a.at[0])), "d"(double(a.at[1])), "d"(double(b.at[0])));
#elif HIPTUNE_NVIDIA
#pragma unroll
        for (int half = 0; half < 2; ++half)
            asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                : "+d"(d.at[2 * half]), "+d"(d.at[2 * half + 1])
                : "d"(double(a.at[half])), "d"(double(b.at[0])));
#endif
    }
};

// CDNA's 16 x 16 x 4 MFMA in fp32 or fp64. The two order their result rows differently.
struct MfmaWide : Instruction<Acc, 16, 16, 4, 64> {
    static DEVICE Cell a_cell(unsigned lane, int) { return {lane % 16, lane / 16}; }
    static DEVICE Cell b_cell(unsigned lane, int) { return {lane / 16, lane % 16}; }
    static DEVICE Cell d_cell(unsigned lane, int e) {
        return {sizeof(Acc) == 8 ? 4 * e + lane / 16 : lane / 16 * 4 + e, lane % 16};
    }

    template <class Sums> static DEVICE void multiply(const A& a, const B& b, Sums& d, unsigned lane) {
#if HIPTUNE_CPU
        emulate<MfmaWide>(a, b, d, lane);
#elif HIPTUNE_AMD
        using Doubles = double __attribute__((ext_vector_type(4)));
        using Floats = float __attribute__((ext_vector_type(4)));
        if constexpr (sizeof(Sums) == sizeof(Doubles))
            d = bit_cast<Sums>(__builtin_amdgcn_mfma_f64_16x16x4f64(a.at[0], b.at[0], bit_cast<Doubles>(d), 0, 0, 0));
        else
            d = bit_cast<Sums>(__builtin_amdgcn_mfma_f32_16x16x4f32(a.at[0], b.at[0], bit_cast<Floats>(d), 0, 0, 0));
#endif
    }
};
