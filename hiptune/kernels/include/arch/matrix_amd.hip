// AMD's 16 x 16 instructions: MFMA on CDNA, WMMA on RDNA. Part of matrix.hip.

#if HIPTUNE_AMD
template <class Element, int N> using Packed = Element __attribute__((ext_vector_type(N)));

// A builtin takes its operands as vectors of INPUT. MFMA's three modifiers stay 0.
#define BUILTIN(NAME, INPUT, ...)                                                                                  \
    d = bit_cast<D>(__builtin_amdgcn_##NAME(bit_cast<INPUT>(a), bit_cast<INPUT>(b),                                \
                                            bit_cast<Packed<Acc, sizeof(D) / sizeof(Acc)>>(d), ##__VA_ARGS__))

template <class In, class A, class D> DEVICE void mfma(const A& a, const A& b, D& d) {
    using Halves = Packed<_Float16, 4>;
    using Shorts = Packed<short, 4>;
    using Floats = Packed<float, 2>;
    if constexpr (SAME<In, Half>) BUILTIN(mfma_f32_16x16x16f16, Halves, 0, 0, 0);
    else if constexpr (SAME<In, BFloat16>) BUILTIN(mfma_f32_16x16x16bf16_1k, Shorts, 0, 0, 0);
    else if constexpr (SAME<In, double>) BUILTIN(mfma_f64_16x16x4f64, double, 0, 0, 0);
    else if constexpr (!SAME<In, float>) static_assert(UNKNOWN<In>, "MFMA does not take this type");
    else if constexpr (sizeof(A) == sizeof(Floats)) BUILTIN(mfma_f32_16x16x8_xf32, Floats, 0, 0, 0);
    else BUILTIN(mfma_f32_16x16x4f32, float, 0, 0, 0);
}

template <class In, class A, class D> DEVICE void wmma(const A& a, const A& b, D& d) {
    static_assert(SAME<In, Half> || SAME<In, BFloat16>, "WMMA does not take this type");
    using Halves = Packed<_Float16, sizeof(A) / 2>;
    using Shorts = Packed<short, sizeof(A) / 2>;
#if __GFX12__
    if constexpr (SAME<In, Half>) BUILTIN(wmma_f32_16x16x16_f16_w32_gfx12, Halves);
    else BUILTIN(wmma_f32_16x16x16_bf16_w32_gfx12, Shorts);
#else
    if constexpr (SAME<In, Half>) BUILTIN(wmma_f32_16x16x16_f16_w32, Halves);
    else BUILTIN(wmma_f32_16x16x16_bf16_w32, Shorts);
#endif
}
#endif

// K is 16 for half types, 4 for fp32 and fp64, and 8 for gfx942's TF32. fp64 orders its result rows differently.
template <class In, int K> struct Mfma : Shape<In, 16, 16, K, 64> {
    static constexpr bool NVIDIA = false;

    static DEVICE unsigned share(unsigned lane) { return lane / 16; }
    static DEVICE Cell a_cell(unsigned lane, int e) { return {lane % 16, lane / 16 * (K / 4) + e}; }
    static DEVICE Cell b_cell(unsigned lane, int e) { return {lane / 16 * (K / 4) + e, lane % 16}; }
    static DEVICE Cell d_cell(unsigned lane, int e) {
        return {sizeof(In) == 8 ? 4 * e + lane / 16 : lane / 16 * 4 + e, lane % 16};
    }

    template <class Word> static DEVICE Word rounded(Word word) {
        if constexpr (K == 8) return to_tf32(word);
        else return word;
    }

    MULTIPLY(Mfma, mfma<In>)
};

// On gfx11, the two halves of a wave each hold all of A and B.
template <class In> struct Wmma11 : Shape<In, 16, 16, 16, 32, 2> {
    static constexpr bool NVIDIA = false;

    static DEVICE unsigned share(unsigned) { return 0; }
    static DEVICE Cell a_cell(unsigned lane, int e) { return {lane % 16, unsigned(e)}; }
    static DEVICE Cell b_cell(unsigned lane, int e) { return {unsigned(e), lane % 16}; }
    static DEVICE Cell d_cell(unsigned lane, int e) { return {2 * e + lane / 16, lane % 16}; }

    MULTIPLY(Wmma11, wmma<In>)
};

template <class In> struct Wmma12 : Shape<In, 16, 16, 16, 32> {
    static constexpr bool NVIDIA = false;

    static DEVICE unsigned share(unsigned lane) { return lane / 16; }
    static DEVICE Cell a_cell(unsigned lane, int e) { return {lane % 16, e / 4 * 8 + lane / 16 * 4 + e % 4}; }
    static DEVICE Cell b_cell(unsigned lane, int e) { return {e / 4 * 8 + lane / 16 * 4 + e % 4, lane % 16}; }
    static DEVICE Cell d_cell(unsigned lane, int e) { return {lane / 16 * 8 + e, lane % 16}; }

    MULTIPLY(Wmma12, wmma<In>)
};
