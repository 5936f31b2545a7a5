// Tensors for the references, which read everything as double. Nothing here is shared with the templates:
// even the narrow formats are decoded anew, so that no mistake can be on both sides of a comparison.

#define FUNCTION __device__ inline
using Long = long long;
using Bits = unsigned long long;
using Byte = unsigned char;

template <class To, class From> FUNCTION To same_bits(From from) {
    union { From from; To to; } both = {from};
    return both.to;
}

FUNCTION double power_of_two(int exponent) { return same_bits<double>(Bits(exponent + 1023) << 52); }

// Rounds to nearest even at FRACTION bits, with subnormals below 2^LOWEST, by adding a number that pushes the
// unwanted bits out of a double.
template <int FRACTION, int LOWEST> FUNCTION double rounded(double value) {
    const int exponent = int(same_bits<Bits>(value) >> 52 & 0x7ff) - 1023;
    if (exponent > 200) return value;
    const double pusher = 1.5 * power_of_two((exponent < LOWEST ? LOWEST : exponent) + 52 - FRACTION);
    return (value + pusher) - pusher;
}

struct Fp64 {
    using Raw = Bits;
    static FUNCTION double decode(Raw raw) { return same_bits<double>(raw); }
    static FUNCTION Raw encode(double value) { return same_bits<Raw>(value); }
};

struct Fp32 {
    using Raw = unsigned;
    static FUNCTION double decode(Raw raw) { return same_bits<float>(raw); }
    static FUNCTION Raw encode(double value) { return same_bits<Raw>(float(value)); }
};

// What a narrow format has besides numbers: infinities and NaNs, a NaN of all ones, a NaN in place of -0, or nothing.
enum Specials { AS_IEEE, NAN_AT_TOP, NAN_AT_ZERO, NO_SPECIALS };

// Its bits become a double's, and a multiplication then moves between the two exponent biases, for subnormals too.
// Without infinities, a value that is too large becomes the largest.
template <class Raw_, int EXPONENT, int FRACTION, Specials SPECIALS> struct Narrow {
    using Raw = Raw_;
    static constexpr int BIAS = (1 << (EXPONENT - 1)) - (SPECIALS != NAN_AT_ZERO);
    static constexpr unsigned SIGN = 1 << (EXPONENT + FRACTION), ONES = SIGN - 1;
    static constexpr unsigned TOP = SPECIALS == AS_IEEE ? SIGN - (1 << FRACTION) : ONES - (SPECIALS == NAN_AT_TOP);

    static FUNCTION double decode(Raw raw) {
        if (SPECIALS == NAN_AT_ZERO && raw == SIGN) return same_bits<double>(~0ULL);
        const Bits special = (raw & ONES) + (SPECIALS == AS_IEEE) > TOP ? 0x7ffULL << 52 : 0;
        const Bits bits = Bits(raw & SIGN) << (63 - EXPONENT - FRACTION) | Bits(raw & ONES) << (52 - FRACTION);
        return same_bits<double>(bits | special) * power_of_two(1023 - BIAS);
    }
    static FUNCTION Raw encode(double value) {
        const double rebiased = fabs(rounded<FRACTION, 1 - BIAS>(value)) * power_of_two(BIAS - 1023);
        const Bits magnitude = same_bits<Bits>(rebiased) >> (52 - FRACTION);
        return (value < 0 && magnitude ? SIGN : 0) | (magnitude < TOP ? magnitude : TOP);
    }
};

template <class Raw_, Long LOW, Long HIGH> struct Whole {
    using Raw = Raw_;
    static FUNCTION double decode(Raw raw) { return LOW < 0 ? raw : raw & HIGH; }
    static FUNCTION Raw encode(double x) { return x < LOW ? LOW : x > HIGH ? HIGH : x + 0x1.8p52 - 0x1.8p52; }
};

struct E8m0 {
    using Raw = Byte;
    static FUNCTION double decode(Raw raw) { return raw == 0xff ? same_bits<double>(~0ULL) : power_of_two(raw - 127); }
    static FUNCTION Raw encode(double value) { return (same_bits<Bits>(rounded<0, -127>(value)) >> 52) - 1023 + 127; }
};

using Tf32 = Fp32;
using Fp16 = Narrow<unsigned short, 5, 10, AS_IEEE>;
using Bf16 = Narrow<unsigned short, 8, 7, AS_IEEE>;
using Fp8_e4m3 = Narrow<Byte, 4, 3, NAN_AT_TOP>;
using Fp8_e5m2 = Narrow<Byte, 5, 2, AS_IEEE>;
using Fp8_e4m3fnuz = Narrow<Byte, 4, 3, NAN_AT_ZERO>;
using Fp8_e5m2fnuz = Narrow<Byte, 5, 2, NAN_AT_ZERO>;
using Mxfp4 = Narrow<Byte, 2, 1, NO_SPECIALS>;
using Int32 = Whole<int, -0x80000000LL, 0x7fffffff>;
using Int8 = Whole<signed char, -128, 127>;
using Uint8 = Whole<Byte, 0, 255>;
using Int4 = Whole<Byte, 0, 15>;

// Elements are numbered in memory order. PLACE is what one step along this dimension adds to the number.
// PACKING is 2 where two neighbours share a byte, and STRIDE then goes from byte to byte.
template <Long EXTENT_, Long STRIDE_, Long PLACE_, int PACKING_> struct Dim {
    static constexpr Long EXTENT = EXTENT_, STRIDE = STRIDE_, PLACE = PLACE_, PACKING = PACKING_;
};

template <int AXIS, class First, class... Rest> struct Nth : Nth<AXIS - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> : First {};

template <class Format_, class... Dims> struct Tensor {
    using Format = Format_;
    using Raw = typename Format::Raw;
    template <int AXIS> using Along = Nth<AXIS, Dims...>;
    static constexpr int RANK = sizeof...(Dims);
    static constexpr Long COUNT = (Dims::EXTENT * ...), SPAN = (1 + ... + ((Dims::EXTENT - 1) * Dims::STRIDE));
    static constexpr Long TO_HIGH_HALF = (((Dims::PACKING - 1) * Dims::PLACE) + ...);  // from its byte's low half

    Raw* data;

    template <int AXIS> static FUNCTION Long coordinate(Long element) {
        return Bits(element) / Along<AXIS>::PLACE % Along<AXIS>::EXTENT;
    }
    static FUNCTION Long offset(Long element) {
        return (Long(Bits(element) / Dims::PLACE % Dims::EXTENT / Dims::PACKING * Dims::STRIDE) + ...);
    }
    static FUNCTION int half(Long element) { return ((Bits(element) / Dims::PLACE % Dims::PACKING) + ...); }

    // The number that another tensor of the same rank gives to the coordinates of `element` here.
    template <class OtherFormat, class... Others>
    static FUNCTION Long renumbered(Long element, Tensor<OtherFormat, Others...>) {
        return (Long(Bits(element) / Dims::PLACE % Dims::EXTENT * Others::PLACE) + ...);
    }

    FUNCTION double at(Long offset, int half) const { return Format::decode(data[offset] >> 4 * half); }
    FUNCTION double element(Long number) const { return at(offset(number), half(number)); }
    template <class... Indices> FUNCTION double operator()(Indices... indices) const {
        return at(((indices / Dims::PACKING * Dims::STRIDE) + ...), ((indices % Dims::PACKING) + ...));
    }
};

// The first group that ends after the row, or the number of groups if none does.
template <class Offsets> FUNCTION Long group_of_row(Offsets offsets, Long row) {
    Long first = 0, end = Offsets::COUNT;
    while (first < end) {
        const Long middle = (first + end) / 2;
        if (offsets.element(middle) > row) end = middle;
        else first = middle + 1;
    }
    return first;
}

// Defined in verifier.hip.
template <class Tensor, Long START, int RULE, Long LOW, Long HIGH, int AXIS, Long PERIOD, bool NEGATED> struct Filled;
template <class... Items> struct FilledList {};

// An exact-enough sum, and the size of its terms, which sets how much rounding a kernel may show.
struct Sum {
    double value = 0, squares = 0;

    FUNCTION void add(double term) {
        value += term;
        squares += term * term;
    }
};

// A value, and how far from it a kernel's may lie.
struct Bounded { double value, error; };
