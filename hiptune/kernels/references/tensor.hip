// Tensors for the references, which read everything as double. Nothing here is shared with the templates:
// even the half formats are decoded anew, so that no mistake can be on both sides of a comparison.

#define FUNCTION __device__ inline
using Long = long long;
using Bits = unsigned long long;

template <class To, class From> FUNCTION To same_bits(From from) {
    union { From from; To to; } both = {from};
    return both.to;
}

// Rounds to nearest even at FRACTION bits, with subnormals below 2^LOWEST, by adding a number that pushes the
// unwanted bits out of a double.
template <int FRACTION, int LOWEST> FUNCTION double rounded(double value) {
    const int exponent = int(same_bits<Bits>(value) >> 52 & 0x7ff) - 1023;
    if (exponent > 200) return value;
    const int shift = (exponent < LOWEST ? LOWEST : exponent) + 52 - FRACTION;
    const double pusher = same_bits<double>(Bits(shift + 1023) << 52 | 1ULL << 51);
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

struct Bf16 {
    using Raw = unsigned short;
    static FUNCTION double decode(Raw raw) { return Fp32::decode(unsigned(raw) << 16); }
    static FUNCTION Raw encode(double value) { return Fp32::encode(rounded<7, -126>(value)) >> 16; }
};

// Scaling by 2^1008 moves between the two exponent biases, for subnormals too.
struct Fp16 {
    using Raw = unsigned short;
    static FUNCTION double decode(Raw raw) {
        const Bits special = (raw & 0x7c00) == 0x7c00 ? 0x7ffULL << 52 : 0;
        return same_bits<double>(Bits(raw & 0x8000) << 48 | special | Bits(raw & 0x7fff) << 42) * 0x1p1008;
    }
    static FUNCTION Raw encode(double value) {
        const Bits magnitude = same_bits<Bits>(fabs(rounded<10, -14>(value)) * 0x1p-1008) >> 42;
        return (value < 0 ? 0x8000 : 0) | (magnitude < 0x7c00 ? magnitude : 0x7c00);
    }
};

// Elements are numbered in memory order. PLACE is what one step along this dimension adds to the number.
template <Long EXTENT_, Long STRIDE_, Long PLACE_> struct Dim {
    static constexpr Long EXTENT = EXTENT_, STRIDE = STRIDE_, PLACE = PLACE_;
};

template <int AXIS, class First, class... Rest> struct Nth : Nth<AXIS - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> : First {};

template <class Format_, class... Dims> struct Tensor {
    using Format = Format_;
    using Raw = typename Format::Raw;
    template <int AXIS> using Along = Nth<AXIS, Dims...>;
    static constexpr Long COUNT = (Dims::EXTENT * ...), SPAN = (1 + ... + ((Dims::EXTENT - 1) * Dims::STRIDE));

    Raw* data;

    template <int AXIS> static FUNCTION Long coordinate(Long element) {
        return Bits(element) / Along<AXIS>::PLACE % Along<AXIS>::EXTENT;
    }
    static FUNCTION Long offset(Long element) {
        return (Long(Bits(element) / Dims::PLACE % Dims::EXTENT * Dims::STRIDE) + ...);
    }

    // The number that another tensor of the same rank gives to the coordinates of `element` here.
    template <class OtherFormat, class... Others>
    static FUNCTION Long renumbered(Long element, Tensor<OtherFormat, Others...>) {
        return (Long(Bits(element) / Dims::PLACE % Dims::EXTENT * Others::PLACE) + ...);
    }

    FUNCTION double element(Long number) const { return Format::decode(data[offset(number)]); }
    template <class... Indices> FUNCTION double operator()(Indices... indices) const {
        return Format::decode(data[((indices * Dims::STRIDE) + ...)]);
    }
};

// An exact-enough sum, and the size of its terms, which sets how much rounding a kernel may show.
struct Sum {
    double value = 0, squares = 0;

    FUNCTION void add(double term) {
        value += term;
        squares += term * term;
    }
};
