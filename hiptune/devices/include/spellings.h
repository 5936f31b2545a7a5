// HIP's names where the compiler has only CUDA's, and CUDA's where it has only HIP's.

#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

#ifndef __HIP_DEVICE_COMPILE__
#define __HIP_DEVICE_COMPILE__ 1
#define __HIPCC__
#define unsafeAtomicAdd atomicAdd
#define __lane_id() ((threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize)
#endif

#ifdef __CUDACC_RTC__

#define __HIP_PLATFORM_NVIDIA__
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
// A shuffle waits for the whole warp, which need not have come together after a loop. A vote counts who is there.
#define __shfl(...) __shfl_sync(~0U, __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(~0U, __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(~0U, __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(~0U, __VA_ARGS__)
#define __ballot(...) static_cast<unsigned long long>(__ballot_sync(__activemask(), __VA_ARGS__))
#define __any(...) __any_sync(__activemask(), __VA_ARGS__)
#define __all(...) __all_sync(__activemask(), __VA_ARGS__)

#elif HIPTUNE_CPU_WARP_SIZE != 32

// AMD's lanes run in step, so a mask only chooses whose votes count. One of 32 bits stands for both halves of a wave.
namespace hiptune {
template <class Mask> __device__ unsigned long long lanes_of(Mask mask) {
  return sizeof mask == 8 ? mask : unsigned(mask) * 0x100000001ULL;
}
}  // namespace hiptune
#define __shfl_sync(mask, ...) __shfl(__VA_ARGS__)
#define __shfl_up_sync(mask, ...) __shfl_up(__VA_ARGS__)
#define __shfl_down_sync(mask, ...) __shfl_down(__VA_ARGS__)
#define __shfl_xor_sync(mask, ...) __shfl_xor(__VA_ARGS__)
#define __ballot_sync(mask, ...) (__ballot(__VA_ARGS__) & hiptune::lanes_of(mask))
#define __any_sync(mask, ...) (__ballot_sync(mask, __VA_ARGS__) != 0)
#define __all_sync(mask, ...) (__ballot_sync(mask, !(__VA_ARGS__)) == 0)
#define __activemask() __ballot(1)
#ifdef HIPTUNE_CPU
#define __syncwarp(...) void(__ballot(1))
#else
#define __syncwarp(...)                                                                    \
  (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront"), __builtin_amdgcn_wave_barrier(), \
   __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront"))
#endif

#endif
