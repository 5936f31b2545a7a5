// out[f][p][q][r] = sum over i, j and l of t[f][i][j][l] * c[i][p] * c[j][q] * c[l][r].

template <class Out, class T, class C> FUNCTION Sum reference(T t, C c, Long element) {
    constexpr int K = C::template Along<0>::EXTENT;
    const Long f = Out::template coordinate<0>(element), p = Out::template coordinate<1>(element);
    const Long q = Out::template coordinate<2>(element), r = Out::template coordinate<3>(element);
    Sum sum;
    for (int i = 0; i < K; ++i)
#pragma unroll 1
        for (int j = 0; j < K; ++j) {
            const double outer = c(i, p) * c(j, q);
            for (int l = 0; l < K; ++l) sum.add(t(f, i, j, l) * (outer * c(l, r)));
        }
    return sum;
}
