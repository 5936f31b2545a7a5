template <class Out, class A, class B, class Scale, class Zero, class Rows, class Offsets>
FUNCTION Sum reference(A a, B b, Scale scale, Zero zero, Rows rows, Offsets offsets, Long element) {
    const Long m = Out::template coordinate<0>(element), n = Out::template coordinate<1>(element);
    Long group = 0;
    while (offsets(group) <= m) ++group;
    Sum sum = {-1, 1};
    for (Long k = 0; k < A::template Along<1>::EXTENT; ++k)
        sum.add(a(Long(rows(m)), k) * (b(group, k, n) - zero(n)) * scale(n));
    return sum;
}
