// AMD's instructions: MFMA on CDNA, WMMA on RDNA. Part of matrix.hip.

#if HIPTUNE_AMD
template <class Element, int N> using Packed = Element __attribute__((ext_vector_type(N)));

// A builtin takes its operands as vectors of a type of its own, or as scalars.
template <class Element, class Fragment> DEVICE auto operand(const Fragment& fragment) {
    if constexpr (sizeof(Fragment) == sizeof(Element)) return bit_cast<Element>(fragment);
    else return bit_cast<Packed<Element, sizeof(Fragment) / sizeof(Element)>>(fragment);
}

template <class Sum, int N> DEVICE auto sums_operand(const Vector<Sum, N>& sums) { return operand<Sum>(sums); }

#define BUILTIN(NAME, INPUT, ...) \
    d = bit_cast<D>(__builtin_amdgcn_##NAME(operand<INPUT>(a), operand<INPUT>(b), sums_operand(d), ##__VA_ARGS__))
// A flag before each operand says that it is signed, and the last that sums wrap.
#define SIGNED_BUILTIN(NAME) \
    d = bit_cast<D>(__builtin_amdgcn_##NAME(true, operand<int>(a), true, operand<int>(b), sums_operand(d), false))
#else
#define BUILTIN(NAME, ...) d = NAME(a, b, d)
#define SIGNED_BUILTIN BUILTIN
#endif

// AMD calls a float with four bits of exponent fp8, and one with five bf8. On gfx942 they are of the fnuz kind.
template <class In> constexpr bool IS_FP8 = SAME<In, Fp8E4M3> || SAME<In, Fp8E4M3Fnuz>;
template <class In> constexpr bool IS_BF8 = SAME<In, Fp8E5M2> || SAME<In, Fp8E5M2Fnuz>;
#define FOR_8_BIT_FLOATS(BEFORE, AFTER, ...)                                                       \
    if constexpr (IS_FP8<In> && IS_FP8<InB>) BUILTIN(BEFORE##fp8_fp8##AFTER, __VA_ARGS__);         \
    else if constexpr (IS_FP8<In> && IS_BF8<InB>) BUILTIN(BEFORE##fp8_bf8##AFTER, __VA_ARGS__);    \
    else if constexpr (IS_BF8<In> && IS_FP8<InB>) BUILTIN(BEFORE##bf8_fp8##AFTER, __VA_ARGS__);    \
    else if constexpr (IS_BF8<In> && IS_BF8<InB>) BUILTIN(BEFORE##bf8_bf8##AFTER, __VA_ARGS__); else

// SIDE is 16 or 32. fp64 orders its result rows differently.
template <class In, int SIDE, int K, class InB> struct Mfma : Shape<In, SIDE, SIDE, K, 64> {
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
        // gfx90a only
        MFMA(signed char, 16, 16, mfma_i32_16x16x16i8, int)
        // gfx942 and gfx950
        MFMA(signed char, 16, 32, mfma_i32_16x16x32_i8, long)
        FOR_8_BIT_FLOATS(mfma_f32_16x16x32_, , long, 0, 0, 0)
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
        else if constexpr (SAME<In, signed char>) SIGNED_BUILTIN(wmma_i32_16x16x16_iu8_w32);
        else static_assert(UNKNOWN<A>, "WMMA does not take this type");
    }
};

template <class In, class InB> struct Wmma12 : Shape<In, 16, 16, 16, 32> {
    static constexpr unsigned GROUP = 8 / sizeof(In);  // neighbouring values of k in a lane

    static DEVICE unsigned k_of(unsigned lane, int e) { return (e / GROUP * 2 + lane / 16) * GROUP + e % GROUP; }
    static DEVICE unsigned share(unsigned lane) { return lane / 16; }
    static DEVICE Cell a_cell(unsigned lane, int e) { return {lane % 16, k_of(lane, e)}; }
    static DEVICE Cell b_cell(unsigned lane, int e) { return {k_of(lane, e), lane % 16}; }
    static DEVICE Cell d_cell(unsigned lane, int e) { return {lane / 16 * 8 + e, lane % 16}; }

    template <class A, class D> static DEVICE void multiply(const A& a, const A& b, D& d) {
        if constexpr (SAME<In, Half>) BUILTIN(wmma_f32_16x16x16_f16_w32_gfx12, _Float16);
        else if constexpr (SAME<In, BFloat16>) BUILTIN(wmma_f32_16x16x16_bf16_w32_gfx12, short);
        else if constexpr (SAME<In, signed char>) SIGNED_BUILTIN(wmma_i32_16x16x16_iu8_w32_gfx12);
        else FOR_8_BIT_FLOATS(wmma_f32_16x16x16_, _w32_gfx12, int)
        static_assert(UNKNOWN<A>, "WMMA does not take this type");
    }
};
