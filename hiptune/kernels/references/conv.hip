// A convolution and its two gradients, from the definition. Tensors have five dimensions.
// Constants: DIRECTION (0 forward, 1 backward_data, 2 backward_weight), GROUPS, FLIPPED, and STRIDE, PAD and
// DILATION for each of D, H and W.

template <class T, int AXIS> constexpr Long EXTENT = T::template Along<AXIS>::EXTENT;

// How far from a window's corner the filter's tap reads, less the padding.
template <class W, int AXIS> FUNCTION Long shift(Long tap) {
    const Long place = FLIPPED ? EXTENT<W, AXIS> - 1 - tap : tap;
    return AXIS == 2 ? place * DILATION_D - PAD_D : AXIS == 3 ? place * DILATION_H - PAD_H : place * DILATION_W - PAD_W;
}

template <class T> FUNCTION bool within(Long d, Long h, Long w) {
    return d >= 0 && d < EXTENT<T, 2> && h >= 0 && h < EXTENT<T, 3> && w >= 0 && w < EXTENT<T, 4>;
}

template <class Y, class X, class W> FUNCTION Sum forward(X x, W w, Long n, Long k, Long z, Long p, Long q) {
    const Long first_c = k / (EXTENT<Y, 1> / GROUPS) * EXTENT<W, 1>;
    Sum sum;
    for (Long t = 0; t < EXTENT<W, 2>; ++t)
        for (Long r = 0; r < EXTENT<W, 3>; ++r)
#pragma unroll 1
            for (Long s = 0; s < EXTENT<W, 4>; ++s) {
                const Long d = z * STRIDE_D + shift<W, 2>(t), h = p * STRIDE_H + shift<W, 3>(r);
                const Long v = q * STRIDE_W + shift<W, 4>(s);
                if (!within<X>(d, h, v)) continue;
#pragma unroll 4
                for (Long c = 0; c < EXTENT<W, 1>; ++c) sum.add(x(n, first_c + c, d, h, v) * w(k, c, t, r, s));
            }
    return sum;
}

template <class X, class Y, class W> FUNCTION Sum backward_data(Y dy, W w, Long n, Long c, Long d, Long h, Long v) {
    constexpr Long GROUP_K = EXTENT<Y, 1> / GROUPS;
    const Long first_k = c / EXTENT<W, 1> * GROUP_K;
    Sum sum;
    for (Long t = 0; t < EXTENT<W, 2>; ++t)
        for (Long r = 0; r < EXTENT<W, 3>; ++r)
#pragma unroll 1
            for (Long s = 0; s < EXTENT<W, 4>; ++s) {
                const Long z = d - shift<W, 2>(t), p = h - shift<W, 3>(r), q = v - shift<W, 4>(s);
                if (z % STRIDE_D || p % STRIDE_H || q % STRIDE_W ||
                    !within<Y>(z / STRIDE_D, p / STRIDE_H, q / STRIDE_W))
                    continue;
#pragma unroll 4
                for (Long k = first_k; k < first_k + GROUP_K; ++k)
                    sum.add(dy(n, k, z / STRIDE_D, p / STRIDE_H, q / STRIDE_W) * w(k, c % EXTENT<W, 1>, t, r, s));
            }
    return sum;
}

template <class W, class X, class Y> FUNCTION Sum backward_weight(X x, Y dy, Long k, Long c, Long t, Long r, Long s) {
    const Long channel = k / (EXTENT<Y, 1> / GROUPS) * EXTENT<W, 1> + c;
    Sum sum;
    for (Long z = 0; z < EXTENT<Y, 2>; ++z)
        for (Long p = 0; p < EXTENT<Y, 3>; ++p)
#pragma unroll 1
            for (Long q = 0; q < EXTENT<Y, 4>; ++q) {
                const Long d = z * STRIDE_D + shift<W, 2>(t), h = p * STRIDE_H + shift<W, 3>(r);
                const Long v = q * STRIDE_W + shift<W, 4>(s);
                if (!within<X>(d, h, v)) continue;
#pragma unroll 8
                for (Long n = 0; n < EXTENT<Y, 0>; ++n) sum.add(x(n, channel, d, h, v) * dy(n, k, z, p, q));
            }
    return sum;
}

template <class Out, class A, class B> FUNCTION Sum reference(A a, B b, Long element) {
    const Long i = Out::template coordinate<0>(element), j = Out::template coordinate<1>(element);
    const Long d = Out::template coordinate<2>(element), h = Out::template coordinate<3>(element);
    const Long w = Out::template coordinate<4>(element);
    if constexpr (DIRECTION == 0) return forward<Out>(a, b, i, j, d, h, w);
    else if constexpr (DIRECTION == 1) return backward_data<Out>(a, b, i, j, d, h, w);
    else return backward_weight<Out>(a, b, i, j, d, h, w);
}
