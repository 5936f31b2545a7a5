// The HIP language for a host compiler. This goes before every kernel source; runtime.cpp is its other half.
// It includes nothing: system headers would take longer to compile than most kernels.

#define __global__ __attribute__((visibility("default")))
#define __device__
#define __host__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A block stays on one core from start to end, and a core runs one block at a time.
#define __shared__ static __thread
// Other fibers write during a barrier, which a host compiler would rule out for a restricted pointer.
#define __restrict__

using size_t = decltype(sizeof 0);

extern "C" __global__ const int hiptune_warp_size = HIPTUNE_CPU_WARP_SIZE;

#pragma GCC visibility push(default)

namespace hiptune_cpu {

struct Dim3 {
  unsigned x, y, z;
};
// The runtime swaps these with the fiber, so they are constant to the kernel.
extern const __thread Dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr int WARP_SIZE = HIPTUNE_CPU_WARP_SIZE;

// Waits for all of the block's threads that have not returned.
void block_barrier();
// Waits for the warp, then fills `all` with each lane's bytes in lane order. Absent lanes give 0xFF.
void warp_gather(const void* mine, void* all, int bytes);
// Waits for the lanes of `mask` that give the same `mask` and `line`, unless they return or wait elsewhere. Lanes that
// wait for each other in vain go on by line, lowest first. The values last until the next wait; absent lanes give 0xFF.
struct Exchange {
  unsigned long long values[64];
};
const Exchange& warp_exchange(unsigned long long value, unsigned long long mask, int line);
// Aligned to 1024 bytes, and 0xFF when a block starts.
unsigned char* dynamic_shared() __attribute__((const));
// The same for a user's kernel. It stays at one address, so that an array at file scope can refer to it.
unsigned char* fixed_shared();

// `to` holds 0xFF until the wait that covers this copy. If not `valid`, it gets zeros and nothing is read.
void copy_async(void* to, const void* from, int bytes, bool valid);
void commit_async();
void wait_async(int groups_left_pending);

}  // namespace hiptune_cpu

#pragma GCC visibility pop

using hiptune_cpu::blockDim, hiptune_cpu::blockIdx, hiptune_cpu::gridDim, hiptune_cpu::threadIdx;

__forceinline__ void __syncthreads() { hiptune_cpu::block_barrier(); }

// The inner namespace keeps these from standing in for the C library's functions, which the builtins call.
inline namespace hiptune_math {

#define HIPTUNE_MATH(name)                                                \
  __forceinline__ double name(double x) { return __builtin_##name(x); }   \
  __forceinline__ float name(float x) { return __builtin_##name##f(x); }  \
  __forceinline__ float name##f(float x) { return __builtin_##name##f(x); }
HIPTUNE_MATH(erf)
HIPTUNE_MATH(exp)
HIPTUNE_MATH(fabs)
HIPTUNE_MATH(sqrt)
HIPTUNE_MATH(tanh)
#undef HIPTUNE_MATH

__forceinline__ double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
__forceinline__ float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
__forceinline__ float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

}  // namespace hiptune_math
