// out[n][d][y][x] = sum over c of left[n][c][y][x] * right[n][c][y][x - d].

template <class Out, class A, class B> FUNCTION Sum reference(A left, B right, Long element) {
    const Long n = Out::template coordinate<0>(element), d = Out::template coordinate<1>(element);
    const Long y = Out::template coordinate<2>(element), x = Out::template coordinate<3>(element);
    Sum sum;
    if (x >= d)
        for (Long c = 0; c < OP_CHANNELS; ++c) sum.add(left(n, c, y, x) * right(n, c, y, x - d));
    return sum;
}
