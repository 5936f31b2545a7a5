// out[batch][m][n] = sum over k of a[batch][m][k] * (b[batch][k][n] - its zero point), each times its scale.
//
// A gated product has a second sum for each element, from the second half of b's columns. The number of that one is
// Out::COUNT more. Constants: A_SCALED, B_SCALED and B_ZEROS, unless which `a` stands in for that input; USUAL_ZERO;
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

template <class Out, class A, class B, class ScalesA, class ScalesB, class ZerosB>
FUNCTION Sum reference(A a, B b, ScalesA a_scale, ScalesB b_scale, ZerosB b_zero, Long element) {
    constexpr Long DEPTH = A::template Along<2>::EXTENT;
    constexpr int UNROLLED = Run<B>::WIDE ? 1 : 8;
    const Long batch = Out::template coordinate<0>(element), m = Out::template coordinate<1>(element);
    const Long n = Out::template coordinate<2>(element) + element / Out::COUNT * Out::template Along<2>::EXTENT;
    Sum sum;
    for (Long first = 0; first < DEPTH; first += BLOCK) {
        const Long scale_k = place_in<ScalesB, 1>(first, BLOCK), scale_n = place_in<ScalesB, 2>(n, B_SCALE_WIDTH);
        const double zero = B_ZEROS ? b_zero(batch, scale_k, scale_n) : USUAL_ZERO;
        Sum block;
        const Long count = DEPTH % BLOCK == 0 || first + BLOCK <= DEPTH ? BLOCK : DEPTH % BLOCK;
#pragma unroll UNROLLED
        for (Long k = first; k < first + count; k += Run<B>::LENGTH) {
            const Run<B> run(b, batch, k, n);
#pragma unroll
            for (int e = 0; e < Run<B>::LENGTH; ++e) block.add(a(batch, m, k + e) * (run.values[e] - zero));
        }
        double scale = 1;
        if (A_SCALED) scale *= a_scale(batch, place_in<ScalesA, 1>(m, 1), place_in<ScalesA, 2>(first, BLOCK));
        if (B_SCALED) scale *= b_scale(batch, scale_k, scale_n);
        sum.value += scale * block.value;
        sum.squares += scale * scale * block.squares;
    }
    return sum;
}
