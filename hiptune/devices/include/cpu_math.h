// The math library and the integer intrinsics on the CPU. The fast forms, such as __expf, are as exact as the others.

inline namespace hiptune_math {

// An integer argument counts as a double, unless the other argument is a float.
#define HIPTUNE_OF_INTEGER(name) template <class T> double name(T x) { return name(double(x)); }
#define HIPTUNE_DEFINE(name, formula)                    \
  inline double name(double x) { return formula; }       \
  inline float name(float x) { return name(double(x)); } \
  inline float name##f(float x) { return name(x); }      \
  HIPTUNE_OF_INTEGER(name)
#define HIPTUNE_UNARY(name)                                     \
  inline double name(double x) { return __builtin_##name(x); }  \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline float name##f(float x) { return name(x); }             \
  HIPTUNE_OF_INTEGER(name)
#define HIPTUNE_BINARY(name)                                                             \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); }           \
  template <class X, class Y> auto name(X x, Y y) {                                      \
    if constexpr (sizeof(x + y) == 4 && decltype(x + y)(0.5) != 0) return name##f(x, y); \
    else return __builtin_##name(x, y);                                                  \
  }

HIPTUNE_OF_INTEGER(erf) HIPTUNE_OF_INTEGER(exp) HIPTUNE_OF_INTEGER(fabs) HIPTUNE_OF_INTEGER(sqrt)
HIPTUNE_OF_INTEGER(tanh)
HIPTUNE_UNARY(sin) HIPTUNE_UNARY(cos) HIPTUNE_UNARY(tan) HIPTUNE_UNARY(asin) HIPTUNE_UNARY(acos) HIPTUNE_UNARY(atan)
HIPTUNE_UNARY(sinh) HIPTUNE_UNARY(cosh) HIPTUNE_UNARY(asinh) HIPTUNE_UNARY(acosh) HIPTUNE_UNARY(atanh)
HIPTUNE_UNARY(exp2) HIPTUNE_UNARY(expm1) HIPTUNE_UNARY(log) HIPTUNE_UNARY(log2) HIPTUNE_UNARY(log10)
HIPTUNE_UNARY(log1p) HIPTUNE_UNARY(logb) HIPTUNE_UNARY(cbrt) HIPTUNE_UNARY(erfc) HIPTUNE_UNARY(lgamma)
HIPTUNE_UNARY(tgamma) HIPTUNE_UNARY(ceil) HIPTUNE_UNARY(floor) HIPTUNE_UNARY(trunc) HIPTUNE_UNARY(round)
HIPTUNE_UNARY(rint) HIPTUNE_UNARY(nearbyint)
HIPTUNE_BINARY(pow) HIPTUNE_BINARY(atan2) HIPTUNE_BINARY(hypot) HIPTUNE_BINARY(fmod) HIPTUNE_BINARY(remainder)
HIPTUNE_BINARY(fmin) HIPTUNE_BINARY(fmax) HIPTUNE_BINARY(fdim) HIPTUNE_BINARY(copysign) HIPTUNE_BINARY(nextafter)
HIPTUNE_BINARY(ldexp) HIPTUNE_BINARY(scalbn)
HIPTUNE_DEFINE(rsqrt, 1 / sqrt(x))
HIPTUNE_DEFINE(rcbrt, 1 / cbrt(x))
HIPTUNE_DEFINE(exp10, pow(10, x))
HIPTUNE_DEFINE(normcdf, erfc(-x / sqrt(2)) / 2)
HIPTUNE_DEFINE(sinpi, sin(remainder(x, 2) * acos(-1)))
HIPTUNE_DEFINE(cospi, cos(remainder(x, 2) * acos(-1)))

template <class X, class Y, class Z> auto fma(X x, Y y, Z z) {
  using T = decltype(x * y + z + 0.0f);
  return fma(T(x), T(y), T(z));
}
template <class T> void sincos(hiptune::Like<T> x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); }
inline void sincosf(float x, float* sine, float* cosine) { sincos(x, sine, cosine); }
inline double frexp(double x, int* exponent) { return __builtin_frexp(x, exponent); }
inline float frexpf(float x, int* exponent) { return __builtin_frexpf(x, exponent); }
inline double modf(double x, double* whole) { return __builtin_modf(x, whole); }
inline float modff(float x, float* whole) { return __builtin_modff(x, whole); }
inline long lrint(double x) { return rint(x); }
inline long lrintf(float x) { return rint(x); }
inline long lround(double x) { return round(x); }
inline long lroundf(float x) { return round(x); }
inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }

// A NaN gives way to the other argument, as in fmin and fmax.
template <class X, class Y> constexpr auto min(X x, Y y) { return y < x || x != x ? y : x; }
template <class X, class Y> constexpr auto max(X x, Y y) { return y > x || x != x ? y : x; }
template <class T> constexpr T abs(T x) { return x <= T(0) ? T(0) - x : x; }
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }

#define HIPTUNE_FAST(name) inline float __##name(float x) { return name(x); }
HIPTUNE_FAST(expf) HIPTUNE_FAST(exp10f) HIPTUNE_FAST(logf) HIPTUNE_FAST(log2f) HIPTUNE_FAST(log10f)
HIPTUNE_FAST(sinf) HIPTUNE_FAST(cosf) HIPTUNE_FAST(tanf)
inline void __sincosf(float x, float* sine, float* cosine) { sincos(x, sine, cosine); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return min(max(x, 0.0f), 1.0f); }
inline float __frsqrt_rn(float x) { return rsqrt(x); }
inline float __fmaf_rn(float x, float y, float z) { return fma(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
#define HIPTUNE_TO_NEAREST(prefix, T)                                               \
  inline T prefix##add_rn(T x, T y) { return x + y; }                               \
  inline T prefix##sub_rn(T x, T y) { return x - y; }                               \
  inline T prefix##mul_rn(T x, T y) { volatile T unfused = x * y; return unfused; } \
  inline T prefix##div_rn(T x, T y) { return x / y; }                               \
  inline T prefix##rcp_rn(T x) { return 1 / x; }                                    \
  inline T prefix##sqrt_rn(T x) { return sqrt(x); }                                 \
  inline int __##T##2int_rn(T x) { return rint(x); }                                \
  inline int __##T##2int_rz(T x) { return x; }                                      \
  inline int __##T##2int_rd(T x) { return floor(x); }                               \
  inline int __##T##2int_ru(T x) { return ceil(x); }                                \
  inline T __int2##T##_rn(int x) { return x; }                                      \
  inline T __uint2##T##_rn(unsigned x) { return x; }
HIPTUNE_TO_NEAREST(__f, float)
HIPTUNE_TO_NEAREST(__d, double)

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __mul24(int x, int y) { return unsigned(x << 8 >> 8) * unsigned(y << 8 >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xFFFFFF) * (y & 0xFFFFFF); }
inline int __mulhi(int x, int y) { return 1LL * x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ULL * x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return __uint128_t{x} * y >> 64; }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

}  // namespace hiptune_math
