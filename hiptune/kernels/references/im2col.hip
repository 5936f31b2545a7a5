// out[n][z][p][q][group][t][r][s][c] is the element of x under the tap (t, r, s) of the window at (z, p, q).
// Constants: STRIDE, PAD and DILATION for each of D, H and W.

template <class Out, class X, class Unused> FUNCTION Sum reference(X x, Unused, Long element) {
    const Long d =
        Out::template coordinate<1>(element) * STRIDE_D + Out::template coordinate<5>(element) * DILATION_D - PAD_D;
    const Long h =
        Out::template coordinate<2>(element) * STRIDE_H + Out::template coordinate<6>(element) * DILATION_H - PAD_H;
    const Long w =
        Out::template coordinate<3>(element) * STRIDE_W + Out::template coordinate<7>(element) * DILATION_W - PAD_W;
    const Long c =
        Out::template coordinate<4>(element) * Out::template Along<8>::EXTENT + Out::template coordinate<8>(element);
    const bool inside = d >= 0 && d < X::template Along<2>::EXTENT && h >= 0 && h < X::template Along<3>::EXTENT &&
                        w >= 0 && w < X::template Along<4>::EXTENT;
    return {inside ? x(Out::template coordinate<0>(element), c, d, h, w) : 0, 0};  // a copy may not round
}
