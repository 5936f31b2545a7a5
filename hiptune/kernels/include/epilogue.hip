// out = activation(ALPHA * sum + BETA * addend + bias), rounded once.
// Constants: ALPHA, BETA, HAS_BIAS, ACTIVATION.

#include "memory.hip"

DEVICE Acc activate(Acc x) {
    constexpr Acc HALF = 0.5, SQRT_HALF = 0.70710678118654752, SQRT_2_OVER_PI = 0.79788456080286536;
    constexpr bool SINGLE = sizeof(Acc) == 4;
    if constexpr (ACTIVATION == RELU) return x < 0 ? 0 : x;  // written so that a NaN stays one
    else if constexpr (ACTIVATION == RELU6) return x < 0 ? 0 : x > 6 ? 6 : x;
    else if constexpr (ACTIVATION == SILU) return x / (1 + Acc(SINGLE ? expf(-x) : exp(-double(x))));
    else if constexpr (ACTIVATION == GELU)
        return HALF * x * (1 + Acc(SINGLE ? erff(x * SQRT_HALF) : erf(double(x) * SQRT_HALF)));
    else if constexpr (ACTIVATION == GELU_TANH) {
        const Acc inner = SQRT_2_OVER_PI * x * (1 + Acc(0.044715) * x * x);
        return HALF * x * (1 + Acc(SINGLE ? tanhf(inner) : tanh(double(inner))));
    } else return x;
}

// `addend` may be `out`: each element is read and then written by the same thread.
struct Output {
    const T* bias;
    const T* addend;
    T* out;

    DEVICE Output moved(Index offset) const { return {bias, pinned(addend + offset), pinned(out + offset)}; }

    // Finishes N sums that lie side by side at `offset`. Their channels are CHANNEL_STEP (0 or 1) apart.
    template <int CHANNEL_STEP, int N>
    DEVICE void finish(Index offset, Index channel, const Vector<Acc, N>& sums) const {
        store(out + offset, finished<CHANNEL_STEP>(offset, channel, sums, true));
    }

    template <int CHANNEL_STEP, int N>
    DEVICE Vector<T, N> finished(Index offset, Index channel, Vector<Acc, N> sums, bool valid) const {
        Vector<Acc, N> added = {};
        if constexpr (BETA != 0) added = widen(load<N>(addend + offset, valid));
#pragma unroll
        for (int e = 0; e < N; ++e) {
            Acc value = ALPHA * sums.at[e];
            if constexpr (BETA != 0) value += BETA * added.at[e];
            if constexpr (HAS_BIAS) value += widen(load<1, true>(bias + channel + e * CHANNEL_STEP, valid).at[0]);
            sums.at[e] = activate(value);
        }
        return narrow<T>(sums);
    }
};
