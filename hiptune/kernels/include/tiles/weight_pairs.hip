// Turns quantized weights into fp16 or bf16 in registers, two at a time. A pair is a word with two values of a type H.
//
// An integer is planted in the fraction of a float whose last bit counts 1, and one subtraction removes that float and
// the zero point. Every value of every stored type is exact in H, so only a multiplication by a scale rounds.

#include "tiles/weights.hip"

constexpr int OCTET = 8;  // weights that are converted together
using Pairs = Vector<unsigned, OCTET / 2>;

CONSTANT unsigned twice(unsigned half) { return half * 0x10001; }

template <class H> struct HalfFormat {
    static constexpr int FRACTION = SAME<H, Half> ? 10 : 7, BIAS = SAME<H, Half> ? 15 : 127;
    static constexpr unsigned SIGN = 0x8000, ONE = BIAS << FRACTION;
    static constexpr unsigned WHOLE = (BIAS + FRACTION) << FRACTION;  // 1024 or 128, whose last bit counts 1
};

// Each digit of the selector, from the lowest, picks one of the eight bytes of `low` and `high`.
DEVICE unsigned pick_bytes(unsigned low, unsigned high, unsigned selector) {
#if HIPTUNE_NVIDIA
    return __byte_perm(low, high, selector);
#elif HIPTUNE_AMD
    const unsigned s = selector;
    return __builtin_amdgcn_perm(high, low, (s & 0xf) | ((s & 0xf0) << 4) | ((s & 0xf00) << 8) | ((s & 0xf000) << 12));
#else
    const auto bytes = bit_cast<Vector<unsigned char, 8>>(Vector<unsigned, 2>{low, high});
    Vector<unsigned char, 4> picked;
    for (int i = 0; i < 4; ++i) picked.at[i] = bytes.at[(selector >> (4 * i)) & 7];
    return bit_cast<unsigned>(picked);
#endif
}

DEVICE unsigned low_halves(unsigned first, unsigned second) { return pick_bytes(first, second, 0x5410); }
DEVICE unsigned high_halves(unsigned first, unsigned second) { return pick_bytes(first, second, 0x7632); }

// (word & mask) ^ flipped. Left to itself, NVIDIA's compiler spends an instruction on each constant.
DEVICE unsigned planted(unsigned word, unsigned mask, unsigned flipped) {
#if HIPTUNE_NVIDIA
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flipped));
    return word;
#else
    return (word & mask) ^ flipped;
#endif
}

template <class H> DEVICE Vector<float, 2> widen_pair(unsigned pair) { return widen(bit_cast<Vector<H, 2>>(pair)); }

// Values that are EXACT in bf16 need no rounding, which AMD's devices would do in several instructions.
template <class H, bool EXACT> DEVICE unsigned narrow_pair(const Vector<float, 2>& values) {
    if constexpr (EXACT && SAME<H, BFloat16>)
        return high_halves(bit_cast<unsigned>(values.at[0]), bit_cast<unsigned>(values.at[1]));
    else return bit_cast<unsigned>(narrow<H>(values));
}

template <class H, bool EXACT = true> DEVICE unsigned multiply_add(unsigned a, unsigned b, unsigned c) {
#if HIPTUNE_NVIDIA
    if constexpr (SAME<H, Half>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
#else
#if HIPTUNE_AMD
    using Halves = _Float16 __attribute__((ext_vector_type(2)));
    if constexpr (SAME<H, Half>)
        return bit_cast<unsigned>(bit_cast<Halves>(a) * bit_cast<Halves>(b) + bit_cast<Halves>(c));
#endif
    const auto x = widen_pair<H>(a), y = widen_pair<H>(b), z = widen_pair<H>(c);
    return narrow_pair<H, EXACT>({x.at[0] * y.at[0] + z.at[0], x.at[1] * y.at[1] + z.at[1]});
#endif
}

template <class H> DEVICE unsigned pair_sum(unsigned a, unsigned b) {
    return multiply_add<H>(a, twice(HalfFormat<H>::ONE), b);
}

template <class H, bool EXACT = true> DEVICE unsigned pair_product(unsigned a, unsigned b) {
    return multiply_add<H, EXACT>(a, b, twice(HalfFormat<H>::SIGN));
}

// The 8-bit floats in one HALF of a word.
template <class H, class Stored, int HALF> DEVICE unsigned fp8_pair(unsigned word) {
#if HIPTUNE_NVIDIA && __CUDA_ARCH__ >= 890
    if constexpr (SAME<Stored, Fp8E4M3>) {
        unsigned pair;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)(word >> (16 * HALF))));
        return SAME<H, Half> ? pair : narrow_pair<H, true>(widen_pair<Half>(pair));
    }
#elif defined(__gfx942__)
    if constexpr (SAME<Stored, Fp8E4M3Fnuz>)
        return narrow_pair<H, true>(bit_cast<Vector<float, 2>>(__builtin_amdgcn_cvt_pk_f32_fp8(word, HALF)));
#endif
    return narrow_pair<H, true>(widen(bit_cast<Vector<Stored, 2>>((unsigned short)(word >> (16 * HALF)))));
}

// Pair number PAIR of the octet that `words` hold, less the zero point.
template <class H, class Source, int PAIR> DEVICE unsigned exact_pair(const unsigned* words, int zero) {
    using Stored = typename Source::Stored;
    using F = HalfFormat<H>;
    if constexpr (SAME<Stored, Int4x2> && SAME<H, Half> && PAIR % 2 == 1) {  // fp16 has room to save a shift
        constexpr unsigned SIXTEENTH = 4 << F::FRACTION;  // taken off an exponent
        const unsigned whole = planted(words[0] >> (4 * PAIR - 4), twice(0xf0), twice(F::WHOLE));
        return multiply_add<H>(whole, twice(F::ONE - SIXTEENTH), twice(F::SIGN + F::WHOLE - SIXTEENTH + 16 * zero));
    } else if constexpr (SAME<Stored, Int4x2>) {
        const unsigned whole = planted(words[0] >> (4 * PAIR), twice(0xf), twice(F::WHOLE));
        return pair_sum<H>(whole, twice(F::SIGN + F::WHOLE + zero));
    } else if constexpr (SAME<Stored, Fp4x2>) {  // as for fp8 in elements.hip
        const unsigned bits = words[0] >> (4 * PAIR);
        const unsigned moved = ((bits & twice(8)) << 12) | ((bits & twice(7)) << (F::FRACTION - 1));
        return pair_product<H>(moved, twice((2 * F::BIAS - 1) << F::FRACTION));
    } else if constexpr (SAME<Stored, signed char>) {
        const unsigned bytes = pick_bytes(words[PAIR / 2], 0, PAIR % 2 ? 0x3322 : 0x1100);
        if constexpr (SAME<H, Half>) {  // a flipped sign bit adds 128
            const unsigned whole = planted(bytes, twice(0xff), twice(F::WHOLE + 128));
            return pair_sum<H>(whole, twice(F::SIGN + F::WHOLE + 128 + zero));
        }
        // bf16 has room for seven bits. The sign bit goes to the exponent of what is subtracted, and makes that 256.
        const unsigned pair = pair_sum<H>(planted(bytes, twice(0x7f), twice(F::WHOLE)),
                                          planted(bytes, twice(0x80), twice(F::SIGN + F::WHOLE)));
        return Source::HAS_ZEROS ? pair_sum<H>(pair, narrow_pair<H, true>({float(-zero), float(-zero)})) : pair;
    } else {
        return fp8_pair<H, Stored, PAIR % 2>(words[PAIR / 2]);
    }
}

template <class H, class Scale> DEVICE unsigned scaled_pair(unsigned pair, Scale scale) {
    const float wide = widen(scale);
    if constexpr (SAME<Scale, H>) return pair_product<H, false>(pair, twice(scale.bits));
    if constexpr (SAME<Scale, E8M0> && SAME<H, BFloat16>)
        return pair_product<H>(pair, narrow_pair<H, true>({wide, wide}));
    const auto values = widen_pair<H>(pair);
    return narrow_pair<H, false>({values.at[0] * wide, values.at[1] * wide});
}

// An octet of weights, from one word or two. With 4 bits, pair i has the values i and i + 4.
template <class H, class Source, bool SCALED>
DEVICE Pairs convert_octet(const unsigned* words, const typename Source::Group& group) {
    Pairs pairs;
    for_each_index<OCTET / 2>([&](auto index) {
        constexpr int PAIR = decltype(index)::VALUE;
        pairs.at[PAIR] = exact_pair<H, Source, PAIR>(words, group.zero);
        if constexpr (SCALED) pairs.at[PAIR] = scaled_pair<H>(pairs.at[PAIR], group.scale);
    });
    return pairs;
}

// Only the values 2 * pair and 2 * pair + 1 of an octet. They move to where convert_octet() finds its first pair.
template <class H, class Source, bool SCALED>
DEVICE unsigned convert_neighbours(const unsigned* words, unsigned pair, const typename Source::Group& group) {
    unsigned word;
    if constexpr (VALUES_PER_BYTE<typename Source::Stored> == 2) word = pick_bytes(words[0], 0, 0x4440 + pair) * 0x1001;
    else word = pick_bytes(words[0], words[1], 0x10 + 0x22 * pair);
    const unsigned exact = exact_pair<H, Source, 0>(&word, group.zero);
    if constexpr (SCALED) return scaled_pair<H>(exact, group.scale);
    else return exact;
}

// Eight neighbours in the order in which convert_octet() gives weights, and back.
template <class Stored> DEVICE Pairs in_converted_order(const Pairs& pairs) {
    if constexpr (VALUES_PER_BYTE<Stored> == 1) return pairs;
    const unsigned* const p = pairs.at;
    return {low_halves(p[0], p[2]), high_halves(p[0], p[2]), low_halves(p[1], p[3]), high_halves(p[1], p[3])};
}

template <class Stored> DEVICE Pairs in_memory_order(const Pairs& pairs) {
    if constexpr (VALUES_PER_BYTE<Stored> == 1) return pairs;
    const unsigned* const p = pairs.at;
    return {low_halves(p[0], p[1]), low_halves(p[2], p[3]), high_halves(p[0], p[1]), high_halves(p[2], p[3])};
}
