// The keywords, types and atomics that users' kernels need on the CPU, beyond those of cpu/kernel.h.

#undef __global__
#define __global__
#undef __shared__
#define __shared__ thread_local  // may follow `static`, and implies it
#define __constant__ __attribute__((visibility("protected")))  // so that the host can fill it
#define __noinline__ __attribute__((noinline))
#define __grid_constant__
#define __restrict

// `user_source.py` rewrites each `extern __shared__` array as a reference that this binds.
#define HIPTUNE_BIND_SHARED(name) = reinterpret_cast<decltype(name)>(*hiptune_cpu::fixed_shared())
#define HIP_DYNAMIC_SHARED(type, name) thread_local type(&name)[] HIPTUNE_BIND_SHARED(name);

extern "C" {
int printf(const char* format, ...);
void* memcpy(void* to, const void* from, size_t bytes);
void* memset(void* to, int byte, size_t bytes);
}

#define HIPTUNE_VECTOR_TYPES(name, T)                                           \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  constexpr name##1 make_##name##1(T x) { return {x}; }                         \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }         \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
HIPTUNE_VECTOR_TYPES(char, signed char) HIPTUNE_VECTOR_TYPES(uchar, unsigned char)
HIPTUNE_VECTOR_TYPES(short, short) HIPTUNE_VECTOR_TYPES(ushort, unsigned short)
HIPTUNE_VECTOR_TYPES(int, int) HIPTUNE_VECTOR_TYPES(uint, unsigned)
HIPTUNE_VECTOR_TYPES(long, long) HIPTUNE_VECTOR_TYPES(ulong, unsigned long)
HIPTUNE_VECTOR_TYPES(longlong, long long) HIPTUNE_VECTOR_TYPES(ulonglong, unsigned long long)
HIPTUNE_VECTOR_TYPES(float, float) HIPTUNE_VECTOR_TYPES(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(hiptune_cpu::Dim3 other) : dim3(other.x, other.y, other.z) {}
};

template <class T> T __ldg(const T* address) { return *address; }

inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

inline int __syncthreads_count(int predicate) {
  static __shared__ int votes;
  votes += predicate != 0;
  __syncthreads();
  const int count = votes;
  __syncthreads();
  votes = 0;
  __syncthreads();
  return count;
}
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }

namespace hiptune {

// A parameter that converts to the type of an earlier one.
template <class T> struct Same { using Type = T; };
template <class T> using Like = typename Same<T>::Type;

// Blocks run on several cores at once. Gives the old value.
template <class T, class Change> T change_atomically(T* address, Change change) {
  T old, changed;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do {
    changed = change(old);
  } while (!__atomic_compare_exchange(address, &old, &changed, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
  return old;
}

}  // namespace hiptune

#define HIPTUNE_ATOMIC(name, result)                                           \
  template <class T> T name(T* address, hiptune::Like<T> value) {              \
    return hiptune::change_atomically(address, [=](T old) { return result; }); \
  }
HIPTUNE_ATOMIC(atomicAdd, old + value)
HIPTUNE_ATOMIC(atomicSub, old - value)
HIPTUNE_ATOMIC(atomicExch, value)
HIPTUNE_ATOMIC(atomicMin, value < old ? value : old)
HIPTUNE_ATOMIC(atomicMax, value > old ? value : old)
HIPTUNE_ATOMIC(atomicAnd, old & value)
HIPTUNE_ATOMIC(atomicOr, old | value)
HIPTUNE_ATOMIC(atomicXor, old ^ value)
HIPTUNE_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
HIPTUNE_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <class T> T atomicCAS(T* address, hiptune::Like<T> expected, hiptune::Like<T> value) {
  __atomic_compare_exchange(address, &expected, &value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return expected;
}
