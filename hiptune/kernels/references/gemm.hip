// out[batch][m][n] = sum over k of a[batch][m][k] * b[batch][k][n].

template <class Out, class A, class B> FUNCTION Sum reference(A a, B b, Long element) {
    const Long batch = Out::template coordinate<0>(element);
    const Long m = Out::template coordinate<1>(element), n = Out::template coordinate<2>(element);
    Sum sum;
#pragma unroll 8
    for (Long k = 0; k < A::template Along<2>::EXTENT; ++k) sum.add(a(batch, m, k) * b(batch, k, n));
    return sum;
}
