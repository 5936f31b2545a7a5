// A row of values times one column of b[batch][k][n], which may be quantized.
// Constants: B_SCALED and B_ZEROS, unless which another input stands in for the scales or the zero points; USUAL_ZERO;
// BLOCK, the depth that shares a scale; B_SCALE_WIDTH.

template <class Scales, int AXIS> FUNCTION Long place_in(Long index, Long width) {
    return Scales::template Along<AXIS>::EXTENT > 1 ? index / width : 0;
}

// Neighbouring threads read different columns of b. Where those lie apart, each read takes 16 bytes of depth.
template <class B> struct Run {
    using Depth = typename B::template Along<1>;
    static constexpr Long STORED = 16 / sizeof(typename B::Raw), WIDEST = STORED * Depth::PACKING;
    static constexpr Long MATRIX = B::template Along<0>::STRIDE, COLUMN = B::template Along<2>::STRIDE;
    static constexpr bool WIDE =
        Depth::STRIDE == 1 && (Depth::EXTENT | BLOCK) % WIDEST == 0 && (MATRIX | COLUMN) % STORED == 0;
    static constexpr Long LENGTH = WIDE ? WIDEST : 1;
    struct alignas(16) Chunk { Bits halves[2]; };

    double values[LENGTH];

    FUNCTION Run(B b, Long batch, Long k, Long n) {
        if constexpr (WIDE) {
            const Long offset = batch * MATRIX + k / Depth::PACKING + n * COLUMN;
            const Chunk chunk = *reinterpret_cast<const Chunk*>(b.data + offset);
#pragma unroll
            for (int e = 0; e < LENGTH; ++e)
                values[e] = B::Format::decode(chunk.halves[2 * e / LENGTH] >> (128 / LENGTH * e % 64));
        } else {
            values[0] = b(batch, k, n);
        }
    }
};

// row(k) is a value, and row_scale(k) the scale of the block that starts there.
template <class Row, class RowScale, class B, class Scales, class Zeros>
FUNCTION Sum times_column(Row row, RowScale row_scale, B b, Scales b_scale, Zeros b_zero, Long batch, Long n) {
    constexpr Long DEPTH = B::template Along<1>::EXTENT;
    constexpr int UNROLLED = Run<B>::WIDE ? 1 : 8;
    Sum sum;
    for (Long first = 0; first < DEPTH; first += BLOCK) {
        const Long scale_k = place_in<Scales, 1>(first, BLOCK), scale_n = place_in<Scales, 2>(n, B_SCALE_WIDTH);
        const double zero = B_ZEROS ? b_zero(batch, scale_k, scale_n) : USUAL_ZERO;
        Sum block;
        const Long count = DEPTH % BLOCK == 0 || first + BLOCK <= DEPTH ? BLOCK : DEPTH % BLOCK;
#pragma unroll UNROLLED
        for (Long k = first; k < first + count; k += Run<B>::LENGTH) {
            const Run<B> run(b, batch, k, n);
#pragma unroll
            for (int e = 0; e < Run<B>::LENGTH; ++e) block.add(row(k + e) * (run.values[e] - zero));
        }
        const double scale = row_scale(first) * (B_SCALED ? b_scale(batch, scale_k, scale_n) : 1);
        sum.value += scale * block.value;
        sum.squares += scale * scale * block.squares;
    }
    return sum;
}
