// out[batch][m][n] = sum over k of a[batch][m][k] * (b[batch][k][n] - its zero point), each times its scale.
//
// A gated product has a second sum for each element, from the second half of b's columns. The number of that one is
// Out::COUNT more. A grouped product has `offsets`, and takes the b of the row's group.
// Constants: GROUPED and A_SCALED, unless which `a` stands in for the offsets or the scales.

#include "column.hip"

template <class Out, class A, class B, class ScalesA, class ScalesB, class ZerosB, class Offsets>
FUNCTION Sum reference(A a, B b, ScalesA a_scale, ScalesB b_scale, ZerosB b_zero, Offsets offsets, Long element) {
    const Long batch = Out::template coordinate<0>(element), m = Out::template coordinate<1>(element);
    const Long n = Out::template coordinate<2>(element) + element / Out::COUNT * Out::template Along<2>::EXTENT;
    const Long matrix = GROUPED ? group_of_row(offsets, m) : batch;
    if (matrix == B::template Along<0>::EXTENT) return {};  // the row is in no group
    const auto row_scale = [&](Long k) {
        return A_SCALED ? a_scale(batch, place_in<ScalesA, 1>(m, 1), place_in<ScalesA, 2>(k, BLOCK)) : 1;
    };
    return times_column([&](Long k) { return a(batch, m, k); }, row_scale, b, b_scale, b_zero, matrix, n);
}
