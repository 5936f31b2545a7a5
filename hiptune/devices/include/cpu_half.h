// Half precision on the CPU, where it is the host compiler's own type.

using __half = _Float16;
using half = __half;
struct alignas(4) __half2 {
  __half x, y;
  __half2() = default;
  constexpr __half2(__half x, __half y) : x(x), y(y) {}
};
using half2 = __half2;
template <> constexpr bool hiptune::IS_VECTOR<half2> = true;

inline float __half2float(half a) { return a; }
inline half __float2half(float a) { return half(a); }
inline half __float2half_rn(float a) { return half(a); }
inline half __int2half_rn(int a) { return half(a); }
inline int __half2int_rn(half a) { return rintf(a); }
inline unsigned short __half_as_ushort(half a) { return __builtin_bit_cast(unsigned short, a); }
inline half __ushort_as_half(unsigned short a) { return __builtin_bit_cast(half, a); }

inline half2 make_half2(half x, half y) { return {x, y}; }
inline half2 __halves2half2(half x, half y) { return {x, y}; }
inline half2 __half2half2(half a) { return {a, a}; }
inline half2 __floats2half2_rn(float x, float y) { return {half(x), half(y)}; }
inline half2 __float2half2_rn(float a) { return __floats2half2_rn(a, a); }
inline half2 __float22half2_rn(float2 a) { return __floats2half2_rn(a.x, a.y); }
inline float2 __half22float2(half2 a) { return {a.x, a.y}; }
inline half __low2half(half2 a) { return a.x; }
inline half __high2half(half2 a) { return a.y; }
inline float __low2float(half2 a) { return a.x; }
inline float __high2float(half2 a) { return a.y; }

#define HIPTUNE_HALF_ARITHMETIC(name, pair_name, formula) \
  inline half name(half a, half b) { return formula; }    \
  inline half2 pair_name(half2 a, half2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
HIPTUNE_HALF_ARITHMETIC(__hadd, __hadd2, a + b) HIPTUNE_HALF_ARITHMETIC(__hsub, __hsub2, a - b)
HIPTUNE_HALF_ARITHMETIC(__hmul, __hmul2, a * b) HIPTUNE_HALF_ARITHMETIC(__hdiv, __h2div, a / b)
HIPTUNE_HALF_ARITHMETIC(__hmin, __hmin2, min(a, b)) HIPTUNE_HALF_ARITHMETIC(__hmax, __hmax2, max(a, b))
inline half __hfma(half a, half b, half c) { return half(fma(double(a), double(b), double(c))); }
inline half2 __hfma2(half2 a, half2 b, half2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }

#define HIPTUNE_HALF_TEST(name, op) inline bool name(half a, half b) { return a op b; }
HIPTUNE_HALF_TEST(__heq, ==) HIPTUNE_HALF_TEST(__hlt, <) HIPTUNE_HALF_TEST(__hle, <=)
HIPTUNE_HALF_TEST(__hgt, >) HIPTUNE_HALF_TEST(__hge, >=)
inline bool __hne(half a, half b) { return a < b || a > b; }
inline bool __hisnan(half a) { return a != a; }

#define HIPTUNE_HALF_MATH(name, pair_name, function)            \
  inline half name(half a) { return half(function(float(a))); } \
  inline half2 pair_name(half2 a) { return {name(a.x), name(a.y)}; }
HIPTUNE_HALF_MATH(__hneg, __hneg2, -) HIPTUNE_HALF_MATH(__habs, __habs2, fabs) HIPTUNE_HALF_MATH(hrcp, h2rcp, 1 /)
HIPTUNE_HALF_MATH(hsqrt, h2sqrt, sqrt) HIPTUNE_HALF_MATH(hrsqrt, h2rsqrt, rsqrt) HIPTUNE_HALF_MATH(hexp, h2exp, exp)
HIPTUNE_HALF_MATH(hexp2, h2exp2, exp2) HIPTUNE_HALF_MATH(hlog, h2log, log) HIPTUNE_HALF_MATH(hlog2, h2log2, log2)
HIPTUNE_HALF_MATH(hsin, h2sin, sin) HIPTUNE_HALF_MATH(hcos, h2cos, cos) HIPTUNE_HALF_MATH(hfloor, h2floor, floor)
HIPTUNE_HALF_MATH(hceil, h2ceil, ceil) HIPTUNE_HALF_MATH(hrint, h2rint, rint)
