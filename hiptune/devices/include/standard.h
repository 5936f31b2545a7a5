// What kernels take from the C and C++ libraries. No runtime compiler can read the system's own headers.

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t, uchar;
typedef unsigned short uint16_t, ushort;
typedef unsigned uint32_t, uint;
typedef unsigned long long uint64_t;
typedef unsigned long uintptr_t, ulong;
typedef long intptr_t, ptrdiff_t;

#ifndef NULL
#define NULL nullptr
#endif
#if !defined(assert) && !defined(__CUDACC_RTC__)
#define assert(condition) ((condition) ? void() : __builtin_trap())
#endif

#define CHAR_BIT 8
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define LLONG_MAX 9223372036854775807LL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ULL
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LLONG_MAX
#define INT64_MIN LLONG_MIN
#define UINT64_MAX ULLONG_MAX
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define FLT_EPSILON 0x1p-23f
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52
#define INFINITY __builtin_bit_cast(float, 0x7F800000)
#define NAN __builtin_bit_cast(float, 0x7FC00000)
#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_PI_2 (M_PI / 2)
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 (M_SQRT2 / 2)

namespace hiptune_std {

using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::intptr_t, ::ptrdiff_t, ::size_t, ::uintptr_t;
using ::abs, ::ceil, ::copysign, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::max, ::min, ::rint, ::round, ::trunc;
using ::cbrt, ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::hypot, ::log, ::log10, ::log1p, ::log2, ::pow, ::sqrt;
using ::acos, ::asin, ::atan, ::atan2, ::cos, ::cosh, ::sin, ::sinh, ::tan, ::tanh;

template <class A, class B> struct is_same { static constexpr bool value = false; };
template <class A> struct is_same<A, A> { static constexpr bool value = true; };
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;
template <bool FIRST, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool FIRST, class A, class B> using conditional_t = typename conditional<FIRST, A, B>::type;
template <bool ENABLED, class A = void> struct enable_if {};
template <class A> struct enable_if<true, A> { using type = A; };
template <bool ENABLED, class A = void> using enable_if_t = typename enable_if<ENABLED, A>::type;

template <class T> struct numeric_limits {
  static constexpr T max() { return T(~0ULL >> (64 - 8 * sizeof(T) + (T(-1) < T(1)))); }
  static constexpr T min() { return T(~max()); }
  static constexpr T lowest() { return min(); }
};
#define HIPTUNE_LIMITS(T, PREFIX)                             \
  template <> struct numeric_limits<T> {                      \
    static constexpr T max() { return PREFIX##_MAX; }         \
    static constexpr T min() { return PREFIX##_MIN; }         \
    static constexpr T lowest() { return -PREFIX##_MAX; }     \
    static constexpr T epsilon() { return PREFIX##_EPSILON; } \
    static constexpr T infinity() { return INFINITY; }        \
  };
HIPTUNE_LIMITS(float, FLT)
HIPTUNE_LIMITS(double, DBL)

}  // namespace hiptune_std

namespace std {
using namespace hiptune_std;  // gives way to whatever the compiler has in `std` already
using ::isfinite, ::isinf, ::isnan;
}  // namespace std
