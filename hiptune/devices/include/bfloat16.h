// bfloat16 under HIP's and CUDA's names. Where the compiler has none, arithmetic is done in float and then rounded.

#ifdef __CUDACC_RTC__

#include <cuda_bf16.h>
using __hip_bfloat16 = __nv_bfloat16;
using __hip_bfloat162 = __nv_bfloat162;

#else

#ifndef _HIP_INCLUDE_HIP_AMD_DETAIL_HIP_BF16_H_  // a hipRTC that brings its own
struct __hip_bfloat16 {
  unsigned short data;

  __hip_bfloat16() = default;
  __device__ __hip_bfloat16(float value) {
    const unsigned bits = __builtin_bit_cast(unsigned, value);
    data = value == value ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : 0x7FC0;  // to nearest, and ties to even
  }
  __device__ operator float() const { return __builtin_bit_cast(float, unsigned(data) << 16); }
};

struct alignas(4) __hip_bfloat162 {
  __hip_bfloat16 x, y;
};

#define HIPTUNE_INLINE __device__ __forceinline__
#define HIPTUNE_BFLOAT16(op, name)                                                                 \
  HIPTUNE_INLINE __hip_bfloat16& operator op##=(__hip_bfloat16& a, float b) { return a = a op b; } \
  HIPTUNE_INLINE __hip_bfloat16 name(__hip_bfloat16 a, __hip_bfloat16 b) { return a op b; }        \
  HIPTUNE_INLINE __hip_bfloat162 name##2(__hip_bfloat162 a, __hip_bfloat162 b) {                   \
    return {a.x op b.x, a.y op b.y};                                                               \
  }                                                                                                \
  HIPTUNE_INLINE __hip_bfloat162 operator op(__hip_bfloat162 a, __hip_bfloat162 b) { return name##2(a, b); }
HIPTUNE_BFLOAT16(+, __hadd) HIPTUNE_BFLOAT16(-, __hsub) HIPTUNE_BFLOAT16(*, __hmul) HIPTUNE_BFLOAT16(/, __hdiv)

HIPTUNE_INLINE __hip_bfloat16 __hfma(__hip_bfloat16 a, __hip_bfloat16 b, __hip_bfloat16 c) { return fmaf(a, b, c); }
HIPTUNE_INLINE __hip_bfloat162 __hfma2(__hip_bfloat162 a, __hip_bfloat162 b, __hip_bfloat162 c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
HIPTUNE_INLINE float __bfloat162float(__hip_bfloat16 a) { return a; }
HIPTUNE_INLINE __hip_bfloat16 __float2bfloat16(float a) { return a; }
HIPTUNE_INLINE float2 __bfloat1622float2(__hip_bfloat162 a) { return make_float2(a.x, a.y); }
HIPTUNE_INLINE __hip_bfloat162 __float22bfloat162_rn(float2 a) { return {a.x, a.y}; }
HIPTUNE_INLINE __hip_bfloat162 __floats2bfloat162_rn(float x, float y) { return {x, y}; }
#endif

#define __float2bfloat16_rn __float2bfloat16
using __nv_bfloat16 = __hip_bfloat16;
using __nv_bfloat162 = __hip_bfloat162;
using nv_bfloat16 = __hip_bfloat16;
using nv_bfloat162 = __hip_bfloat162;

#endif

#ifndef __HIPCC_RTC__
using hip_bfloat16 = __hip_bfloat16;
#endif
