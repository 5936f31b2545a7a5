// NVIDIA's mma.sync from sm_80 on: 16 x 8 results, 32 bytes deep. Part of matrix.hip.

#if HIPTUNE_NVIDIA
#define MMA_SYNC(TYPES, SUM)                                                                                       \
    asm("mma.sync.aligned." TYPES " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"               \
        : SUM(d.at[0]), SUM(d.at[1]), SUM(d.at[2]), SUM(d.at[3])                                                   \
        : "r"(bit_cast<unsigned>(a.at[0])), "r"(bit_cast<unsigned>(a.at[1])), "r"(bit_cast<unsigned>(a.at[2])),    \
          "r"(bit_cast<unsigned>(a.at[3])), "r"(bit_cast<unsigned>(b.at[0])), "r"(bit_cast<unsigned>(b.at[1])))
#define MMA_FLOAT(DEPTH, A, B) MMA_SYNC("m16n8k" #DEPTH ".row.col.f32." #A "." #B ".f32", "+f")

template <class In, class InB, class A, class B, class D> DEVICE void mma_sync(const A& a, const B& b, D& d) {
    if constexpr (SAME<In, Half>) MMA_FLOAT(16, f16, f16);
    else if constexpr (SAME<In, BFloat16>) MMA_FLOAT(16, bf16, bf16);
    else if constexpr (SAME<In, float>) MMA_FLOAT(8, tf32, tf32);
    else if constexpr (SAME<In, signed char>) MMA_SYNC("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    else if constexpr (SAME<In, Fp8E4M3> && SAME<InB, Fp8E4M3>) MMA_FLOAT(32, e4m3, e4m3);
    else if constexpr (SAME<In, Fp8E4M3> && SAME<InB, Fp8E5M2>) MMA_FLOAT(32, e4m3, e5m2);
    else if constexpr (SAME<In, Fp8E5M2> && SAME<InB, Fp8E4M3>) MMA_FLOAT(32, e5m2, e4m3);
    else if constexpr (SAME<In, Fp8E5M2> && SAME<InB, Fp8E5M2>) MMA_FLOAT(32, e5m2, e5m2);
    else if constexpr (!SAME<In, double>) static_assert(UNKNOWN<In>, "mma.sync does not take this type");
    else if constexpr (__CUDA_ARCH__ >= 900) {
        asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+d"(d.at[0]), "+d"(d.at[1]), "+d"(d.at[2]), "+d"(d.at[3])
            : "d"(a.at[0]), "d"(a.at[1]), "d"(b.at[0]));
    } else {  // sm_80 does the two halves apart
#pragma unroll
        for (int half = 0; half < 2; ++half)
            asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                : "+d"(d.at[2 * half]), "+d"(d.at[2 * half + 1])
                : "d"(a.at[half]), "d"(b.at[0]));
    }
}
#else
template <class In, class InB, class A, class B, class D> DEVICE void mma_sync(const A& a, const B& b, D& d) {
    if constexpr (SAME<In, Half>) d = mma_m16n8k16_f16(a, b, d);
    else if constexpr (SAME<In, BFloat16>) d = mma_m16n8k16_bf16(a, b, d);
    else if constexpr (SAME<In, float>) d = mma_m16n8k8_tf32(a, b, d);
    else if constexpr (SAME<In, signed char>) d = mma_m16n8k32_s8(a, b, d);
    else if constexpr (SAME<In, Fp8E4M3> && SAME<InB, Fp8E4M3>) d = mma_m16n8k32_e4m3_e4m3(a, b, d);
    else if constexpr (SAME<In, Fp8E4M3> && SAME<InB, Fp8E5M2>) d = mma_m16n8k32_e4m3_e5m2(a, b, d);
    else if constexpr (SAME<In, Fp8E5M2> && SAME<InB, Fp8E4M3>) d = mma_m16n8k32_e5m2_e4m3(a, b, d);
    else if constexpr (SAME<In, Fp8E5M2> && SAME<InB, Fp8E5M2>) d = mma_m16n8k32_e5m2_e5m2(a, b, d);
    else if constexpr (SAME<In, double>) d = mma_m16n8k4_f64(a, b, d);
    else static_assert(UNKNOWN<In>, "mma.sync does not take this type");
}
#endif

// With float as In, this is TF32. fp8 needs sm_89.
template <class In, class InB> struct Mma : Shape<In, 16, 8, 32 / sizeof(In), 32> {
    static constexpr bool LDMATRIX = true;
    static constexpr int D_RUN = 2;
    using Mma::Shape::PACK;

    static DEVICE unsigned share(unsigned lane) { return lane % 4; }
    static DEVICE Cell a_cell(unsigned lane, int e) {
        return {lane / 4 + e / PACK % 2 * 8, (lane % 4 + e / PACK / 2 * 4) * PACK + e % PACK};
    }
    static DEVICE Cell b_cell(unsigned lane, int e) { return {(lane % 4 + e / PACK * 4) * PACK + e % PACK, lane / 4}; }
    static DEVICE Cell d_cell(unsigned lane, int e) { return {lane / 4 + e / 2 * 8, lane % 4 * 2 + e % 2}; }

    template <class Word> static DEVICE Word rounded(Word word) {
        if constexpr (SAME<In, float>) return to_tf32(word);
        else return word;
    }

    template <class A, class B, class D> static DEVICE void multiply(const A& a, const B& b, D& d) {
        mma_sync<In, InB>(a, b, d);
    }
};

// Reads COUNT matrices of 8 lines by 16 bytes from shared memory. Lane 8m + i points at line i of matrix m. A lane
// gets word lane % 4 of line lane / 4 of each, after any transposition of its 16-bit elements.
template <int COUNT, bool TRANSPOSED> DEVICE Vector<unsigned, COUNT> load_matrices(const void* line, unsigned lane) {
    Vector<unsigned, COUNT> words;
#if HIPTUNE_CPU
    const unsigned short* lines[hiptune_cpu::WARP_SIZE];
    hiptune_cpu::warp_gather(&line, lines, sizeof line);
    for (int m = 0; m < COUNT; ++m) {
        const auto element = [&](unsigned e) -> unsigned {
            unsigned short bits;
            __builtin_memcpy(&bits, TRANSPOSED ? lines[8 * m + e] + lane / 4 : lines[8 * m + lane / 4] + e, 2);
            return bits;
        };
        words.at[m] = element(lane % 4 * 2) | (element(lane % 4 * 2 + 1) << 16);
    }
#elif HIPTUNE_NVIDIA
    const unsigned address = __cvta_generic_to_shared(line);
    unsigned* const w = words.at;
#define LOAD_MATRICES(TRANS)                                                                                       \
    if constexpr (COUNT == 4)                                                                                      \
        asm volatile("ldmatrix.sync.aligned.m8n8.x4" TRANS ".shared.b16 {%0, %1, %2, %3}, [%4];"                   \
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address));                             \
    else                                                                                                           \
        asm volatile("ldmatrix.sync.aligned.m8n8.x2" TRANS ".shared.b16 {%0, %1}, [%2];"                           \
                     : "=r"(w[0]), "=r"(w[1]) : "r"(address))
    if constexpr (TRANSPOSED) { LOAD_MATRICES(".trans"); } else { LOAD_MATRICES(""); }
#endif
    return words;
}
