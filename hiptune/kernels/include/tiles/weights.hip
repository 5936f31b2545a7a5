// Quantized weights under half-precision tokens. A stored value q means (q - zero point) * scale.
//
// The view's depth counts values, so that of a 4-bit type ends in a digit of 2 with no stride. Scales are a view as in
// scales.hip, whose columns are groups of GROUP values, or void. Zero points lie as the scales do, unless Zero is void.

#include "tiles/scales.hip"

template <class Stored> constexpr int VALUES_PER_BYTE = SAME<Stored, Int4x2> || SAME<Stored, Fp4x2> ? 2 : 1;

// The value at depth k, from the byte that holds it.
template <class Stored> DEVICE float stored_value(Stored byte, Unsigned k) {
    const unsigned nibble = (unsigned(byte) >> (k % 2 * 4)) & 15;
    if constexpr (SAME<Stored, Int4x2>) return nibble;
    else if constexpr (SAME<Stored, Fp4x2>) return widen_fp8<1>(((nibble & 8) << 4) | (nibble & 7), 0x1p126f, false);
    else return widen(byte);
}

// What the weights of one row share over some depth.
template <class Scale> struct WeightGroup {
    Scale scale;
    int zero;

    template <class Stored> DEVICE float weight(Stored byte, Unsigned k) const {
        return (stored_value(byte, k) - zero) * widen(scale);
    }
};

template <class Scales> struct ScaleType { using Type = typename Scales::Element; };
template <> struct ScaleType<void> { using Type = float; };

template <class Values, class Scales_, class Zero, int GROUP_> struct Quantized : Values {
    using Scales = Scales_;
    using Scale = typename ScaleType<Scales>::Type;
    using Group = WeightGroup<Scale>;
    using Stored = typename Values::Element;
    static constexpr int GROUP = GROUP_;
    static constexpr bool HAS_ZEROS = !SAME<Zero, void>;

    // What lies past an end gets some group that exists.
    static DEVICE Group group(const Operand<Stored>& operand, Unsigned batch, Unsigned row, Unsigned k) {
        Group found = {{}, SAME<Stored, Int4x2> ? 8 : 0};
        if constexpr (SAME<Scales, void>) {
            found.scale = 1;
        } else {
            constexpr Unsigned ROWS = Values::Rows::EXTENT, GROUPS = Scales::Columns::EXTENT;
            const Place place = Scales::matrix(batch) + Scales::Rows::at(smaller(row, ROWS - 1)) +
                                Scales::Columns::at(smaller(k / GROUP, GROUPS - 1));
            found.scale = reinterpret_cast<const Scale*>(operand.scales)[place.offset];
            if constexpr (HAS_ZEROS) found.zero = static_cast<const Zero*>(operand.zeros)[place.offset];
        }
        return found;
    }
};

template <class Source> constexpr bool IS_QUANTIZED = false;
template <class Values, class Scales, class Zero, int GROUP>
constexpr bool IS_QUANTIZED<Quantized<Values, Scales, Zero, GROUP>> = true;
