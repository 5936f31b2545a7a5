// Warp-level matrix instructions behind one interface: D[M][N] += A[M][K] * B[K][N].
//
// An instruction says which element of each matrix a lane holds in each of its slots, and has multiply(a, b, d). The
// CPU backend has its own account of the hardware's layouts (devices/cpu/matrix.h), so a mistake here shows there.
// planning/instructions.py chooses one for a device and a dtype. Only fp8 may have another type in B than in A.

#include "memory.hip"

struct Cell { unsigned row, column; };

// A lane holds RUN values of k: for one column of B, and for A_ROWS rows of A. The lanes that hold the same k form
// a share. A sum does not care which k is which, so a kernel may give each share any RUN values, such as
// neighbours in memory, as long as A and B get the same.
template <class In_, int M_, int N_, int K_, int LANES_, int COPIES_ = 1> struct Shape {
    using In = In_;
    using Word = Choose<sizeof(In) < 4, unsigned, In>;  // narrower values travel packed
    using Sum = Choose<SAME<In, signed char>, int, Acc>;
    static constexpr int M = M_, N = N_, K = K_, LANES = LANES_, COPIES = COPIES_, PACK = sizeof(Word) / sizeof(In);
    static constexpr int RUN = COPIES * K * N / LANES, SHARES = K / RUN, A_ROWS = M / N, WORDS = RUN / PACK;
    static constexpr int D_SLOTS = M * N / LANES;
    static constexpr int D_RUN = 1;  // a lane holds runs of this many neighbouring columns of D
    static constexpr bool LDMATRIX = false;  // whether ldmatrix can read its fragments
    using A = Vector<Word, A_ROWS * WORDS>;  // word w of row r is at r + A_ROWS * w
    using B = Vector<Word, WORDS>;
    using D = Vector<Sum, D_SLOTS>;
    using Finished = Vector<Acc, D_SLOTS>;  // D as an epilogue takes it

    static DEVICE Word rounded(Word word) { return word; }  // to what the instruction takes
};

// To the nearest value with 10 bits of fraction. The instructions themselves would cut the rest off.
DEVICE float to_tf32(float value) {
    unsigned bits = bit_cast<unsigned>(value);
#if HIPTUNE_NVIDIA
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
    bits = value == value ? (bits + 0x1000) & ~0x1fffu : 0x7fffe000u;
#endif
    return bit_cast<float>(bits);
}

#include "arch/matrix_nvidia.hip"
#include "arch/matrix_amd.hip"

// COUNT words that lie side by side, in the widest loads there are.
template <class I, int COUNT, bool ONCE = false>
DEVICE Vector<typename I::Word, COUNT> load_words(const void* from, bool valid = true) {
    using Word = typename I::Word;
    constexpr int STEP = smaller(COUNT, WIDEST<Word>);
    Vector<Word, COUNT> words;
#pragma unroll
    for (int w = 0; w < COUNT; w += STEP) {
        const Word* const source = static_cast<const Word*>(from) + w;
        if constexpr (ONCE) scatter(words.at + w, load_once(source, valid));
        else scatter(words.at + w, load<STEP>(source, valid));
    }
    return words;
}

template <class I> DEVICE unsigned a_row(unsigned lane, int r) { return I::a_cell(lane, r * I::PACK).row; }
template <class I> DEVICE unsigned b_column(unsigned lane) { return I::b_cell(lane, 0).column; }

// Puts a run into row r of a fragment of A, or into a fragment of B.
template <class I, bool ROUND = true, int SLOTS>
DEVICE void set_run(Vector<typename I::Word, SLOTS>& fragment, int r, const typename I::Word* run) {
#pragma unroll
    for (int w = 0; w < I::WORDS; ++w) fragment.at[r + SLOTS / I::WORDS * w] = ROUND ? I::rounded(run[w]) : run[w];
}
