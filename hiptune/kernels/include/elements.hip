// The types in which values are stored, and their conversions to and from the type of sums.

#include "prelude.hip"

template <class To, class From> DEVICE To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    union { From from; To to; } both = {from};
    return both.to;
}

DEVICE double widen(double value) { return value; }
DEVICE int widen(int value) { return value; }
DEVICE float widen(float value) { return value; }
DEVICE float widen(BFloat16 value) { return bit_cast<float>(unsigned(value.bits) << 16); }
DEVICE float widen(Half value) {
#if HIPTUNE_NVIDIA
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
#else
    return bit_cast<_Float16>(value);
#endif
}

DEVICE Acc widen(signed char value) { return value; }

// An 8-bit float's exponent and FRACTION bits go to their places in an fp32. A multiplication by `rebias` then moves
// between the two exponent biases, for subnormals too.
template <int FRACTION> DEVICE float widen_fp8(unsigned bits, float rebias, bool is_nan) {
    const unsigned moved = ((bits & 0x80) << 24) | ((bits & 0x7f) << (23 - FRACTION));
    return bit_cast<float>(is_nan ? 0x7fffffff : moved) * rebias;
}
DEVICE float widen(Fp8E4M3 value) { return widen_fp8<3>(unsigned(value), 0x1p120f, (unsigned(value) & 0x7f) == 0x7f); }
DEVICE float widen(Fp8E5M2 value) { return widen(Half{(unsigned short)(unsigned(value) << 8)}); }
DEVICE float widen(Fp8E4M3Fnuz value) { return widen_fp8<3>(unsigned(value), 0x1p119f, unsigned(value) == 0x80); }
DEVICE float widen(Fp8E5M2Fnuz value) { return widen_fp8<2>(unsigned(value), 0x1p111f, unsigned(value) == 0x80); }

// A power of two. The smallest is subnormal in fp32, and all ones are a NaN.
DEVICE float widen(E8M0 value) {
    const unsigned exponent = unsigned(value);
    return bit_cast<float>((exponent << 23) | (exponent == 0 || exponent == 0xff ? 1 << 22 : 0));
}

// Rounds to nearest, ties to even.
DEVICE void narrow(double value, double& to) { to = value; }
DEVICE void narrow(int value, int& to) { to = value; }
DEVICE void narrow(float value, float& to) { to = value; }
DEVICE void narrow(float value, Half& to) {
#if HIPTUNE_NVIDIA
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(value));
#else
    to = bit_cast<Half>(_Float16(value));
#endif
}
DEVICE void narrow(float value, BFloat16& to) {
#if HIPTUNE_NVIDIA && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(value));
#else
    const unsigned bits = bit_cast<unsigned>(value);
    to.bits = value != value ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
#endif
}
