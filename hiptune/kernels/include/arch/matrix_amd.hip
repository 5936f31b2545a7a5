// AMD's instructions: MFMA on CDNA, WMMA on RDNA. Part of matrix.hip.

#if HIPTUNE_AMD
template <class Element, int N> using Packed = Element __attribute__((ext_vector_type(N)));

// A builtin takes its operands as vectors of a type of its own, or as scalars.
template <class Element, class Fragment> DEVICE auto operand(const Fragment& fragment) {
    if constexpr (sizeof(Fragment) == sizeof(Element)) return bit_cast<Element>(fragment);
    else return bit_cast<Packed<Element, sizeof(Fragment) / sizeof(Element)>>(fragment);
}

#define BUILTIN(NAME, INPUT, ...) \
    d = bit_cast<D>(__builtin_amdgcn_##NAME(operand<INPUT>(a), operand<INPUT>(b), operand<Acc>(d), ##__VA_ARGS__))
#else
#define BUILTIN(NAME, ...) d = NAME(a, b, d)
#endif

// SIDE is 16 or 32. fp64 orders its result rows differently.
template <class In, int SIDE, int K> struct Mfma : Shape<In, SIDE, SIDE, K, 64> {
    static constexpr bool TF32 = SAME<In, float> && Mfma::RUN == 2;

    static DEVICE unsigned share(unsigned lane) { return lane / SIDE; }
    static DEVICE Cell a_cell(unsigned lane, int e) { return {lane % SIDE, lane / SIDE * Mfma::RUN + e}; }
    static DEVICE Cell b_cell(unsigned lane, int e) { return {lane / SIDE * Mfma::RUN + e, lane % SIDE}; }
    static DEVICE Cell d_cell(unsigned lane, int e) {
        return {SAME<In, double> ? 4 * e + lane / SIDE : e / 4 * 8 + lane / SIDE * 4 + e % 4, lane % SIDE};
    }

    template <class Word> static DEVICE Word rounded(Word word) {
        if constexpr (TF32) return to_tf32(word);
        else return word;
    }

    // A line gives the type, SIDE and K, then the builtin and the type that it takes. Its three modifiers stay 0.
    template <class A, class D> static DEVICE void multiply(const A& a, const A& b, D& d) {
#define MFMA(TYPE, ITS_SIDE, ITS_K, NAME, INPUT) \
    if constexpr (SAME<In, TYPE> && SIDE == ITS_SIDE && K == ITS_K) BUILTIN(NAME, INPUT, 0, 0, 0); else
        MFMA(Half, 16, 16, mfma_f32_16x16x16f16, _Float16)
        MFMA(Half, 32, 8, mfma_f32_32x32x8f16, _Float16)
        MFMA(BFloat16, 16, 16, mfma_f32_16x16x16bf16_1k, short)
        MFMA(BFloat16, 32, 8, mfma_f32_32x32x8bf16_1k, short)
        MFMA(float, 16, 4, mfma_f32_16x16x4f32, float)
        MFMA(float, 32, 2, mfma_f32_32x32x2f32, float)
        MFMA(double, 16, 4, mfma_f64_16x16x4f64, double)
        // gfx942 only
        MFMA(float, 16, 8, mfma_f32_16x16x8_xf32, float)
        MFMA(float, 32, 4, mfma_f32_32x32x4_xf32, float)
        // gfx950 only
        MFMA(Half, 16, 32, mfma_f32_16x16x32_f16, _Float16)
        MFMA(Half, 32, 16, mfma_f32_32x32x16_f16, _Float16)
        MFMA(BFloat16, 16, 32, mfma_f32_16x16x32_bf16, __bf16)
        MFMA(BFloat16, 32, 16, mfma_f32_32x32x16_bf16, __bf16)
        static_assert(UNKNOWN<A>, "no MFMA has this type and shape");
    }
};

// On gfx11, the two halves of a wave each hold all of A and B.
template <class In> struct Wmma11 : Shape<In, 16, 16, 16, 32, 2> {
    static DEVICE unsigned share(unsigned) { return 0; }
    static DEVICE Cell a_cell(unsigned lane, int e) { return {lane % 16, unsigned(e)}; }
    static DEVICE Cell b_cell(unsigned lane, int e) { return {unsigned(e), lane % 16}; }
    static DEVICE Cell d_cell(unsigned lane, int e) { return {2 * e + lane / 16, lane % 16}; }

    template <class A, class D> static DEVICE void multiply(const A& a, const A& b, D& d) {
        if constexpr (SAME<In, Half>) BUILTIN(wmma_f32_16x16x16_f16_w32, _Float16);
        else if constexpr (SAME<In, BFloat16>) BUILTIN(wmma_f32_16x16x16_bf16_w32, short);
        else static_assert(UNKNOWN<A>, "WMMA does not take this type");
    }
};

template <class In> struct Wmma12 : Shape<In, 16, 16, 16, 32> {
    static DEVICE unsigned share(unsigned lane) { return lane / 16; }
    static DEVICE Cell a_cell(unsigned lane, int e) { return {lane % 16, e / 4 * 8 + lane / 16 * 4 + e % 4}; }
    static DEVICE Cell b_cell(unsigned lane, int e) { return {e / 4 * 8 + lane / 16 * 4 + e % 4, lane % 16}; }
    static DEVICE Cell d_cell(unsigned lane, int e) { return {lane / 16 * 8 + e, lane % 16}; }

    template <class A, class D> static DEVICE void multiply(const A& a, const A& b, D& d) {
        if constexpr (SAME<In, Half>) BUILTIN(wmma_f32_16x16x16_f16_w32_gfx12, _Float16);
        else if constexpr (SAME<In, BFloat16>) BUILTIN(wmma_f32_16x16x16_bf16_w32_gfx12, short);
        else static_assert(UNKNOWN<A>, "WMMA does not take this type");
    }
};
