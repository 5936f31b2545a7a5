// The activations. In fp32 each is within a few roundoffs of x, which allows NVIDIA's approximate instructions and
// formulas far shorter than the math library's. Those would take a quarter of the time of a shallow product.
// Constants: ACTIVATION.

#include "memory.hip"

namespace activations {

// Limits x from above or below. A NaN stays one.
template <bool ABOVE> DEVICE Acc limited(Acc x, Acc limit) {
#if HIPTUNE_NVIDIA && __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Acc) == 4) {
        float value = x;
        if constexpr (ABOVE) asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(float(limit)));
        else asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(float(limit)));
        return value;
    }
#endif
    return (ABOVE ? x > limit : x < limit) ? limit : x;
}

DEVICE Acc power_of_two(Acc x) {
#if HIPTUNE_NVIDIA
    if constexpr (SAME<Acc, float>) {
        float value = x;
        asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
        return value;
    }
#endif
    constexpr Acc LN_2 = 0.69314718055994531;
    return sizeof(Acc) == 4 ? expf(x * LN_2) : exp(double(x) * LN_2);
}

// x / (1 + e^-y).
DEVICE Acc times_sigmoid(Acc x, Acc y) {
    constexpr Acc LOG2_E = 1.4426950408889634;
    const Acc divisor = 1 + power_of_two(-LOG2_E * y);
#if HIPTUNE_NVIDIA
    if constexpr (SAME<Acc, float>) {
        float factor = divisor;
        asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(factor));
        return x * factor;
    }
#endif
    return x / divisor;
}

// The chance that a standard normal value lies below x. In fp32, the tail beyond |x| is 2 to the power of a polynomial,
// which is a minimax fit to within one roundoff of 1, and falls for ever.
DEVICE Acc normal_cdf(Acc x) {
    if constexpr (sizeof(Acc) > 4) return (1 + erf(double(x) * 0.70710678118654752)) / 2;
    constexpr float COEFFICIENTS[] = {-2.83491795e-6f, 3.93777518e-5f, -1.86180536e-4f, -1.36935647e-4f, 7.06341909e-3f,
                                      -5.24961762e-2f, -0.45920819f,   -1.15110517f,    -1};
    float exponent = COEFFICIENTS[0];
#pragma unroll
    for (int i = 1; i < 9; ++i) exponent = exponent * fabs(float(x)) + COEFFICIENTS[i];
    const Acc tail = power_of_two(exponent);
    return x > 0 ? 1 - tail : tail;
}

}  // namespace activations

template <Activation KIND = ACTIVATION> DEVICE Acc activate(Acc x) {
    using namespace activations;
    constexpr Acc SQRT_8_OVER_PI = 1.5957691216057307;
    if constexpr (KIND == RELU) return limited<false>(x, 0);
    else if constexpr (KIND == RELU6) return limited<false>(limited<true>(x, 6), 0);
    else if constexpr (KIND == SILU) return times_sigmoid(x, x);
    else if constexpr (KIND == GELU) return x * normal_cdf(x);
    else if constexpr (KIND == GELU_TANH) return times_sigmoid(x, SQRT_8_OVER_PI * x * (1 + Acc(0.044715) * x * x));
    else {
        static_assert(KIND == NONE, "this activation has no formula");
        return x;
    }
}
