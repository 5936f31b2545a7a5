#ifdef HIPTUNE_CPU
#define DYNAMIC_SHARED(name) int* name = reinterpret_cast<int*>(hiptune_cpu::dynamic_shared())
// The drivers' doubles need the number of arguments.
#define KERNEL(name, args) extern "C" __global__ const int name##_args = args; extern "C" __global__ void name
#define __constant__ __global__
#else
#define DYNAMIC_SHARED(name) extern __shared__ int name[]
#define KERNEL(name, args) extern "C" __global__ void name
#endif

__device__ __forceinline__ int global_index() {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  return ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

KERNEL(add, 2)(long long* out, long long amount) { out[global_index()] += amount; }

__constant__ long long secret;
KERNEL(reveal, 1)(long long* out) { *out = secret; }

KERNEL(coordinates, 1)(long long* out) {
  long long digits = 0;
  const unsigned parts[] = {blockIdx.z, blockIdx.y, blockIdx.x, threadIdx.z, threadIdx.y, threadIdx.x};
  for (unsigned part : parts) digits = 10 * digits + part;
  out[global_index()] = digits;
}

KERNEL(echo, 11)(long long a, long long b, long long c, long long d, long long e, long long f, long long g,
                 long long h, long long i, long long* out, long long j) {
  const long long values[] = {a, b, c, d, e, f, g, h, i, j};
  for (int index = 0; index < 10; ++index) out[index] = values[index];
}

KERNEL(reverse_static, 1)(long long* out) {
  __shared__ int staged[1024];
  staged[threadIdx.x] = global_index();
  __syncthreads();
  out[global_index()] = staged[blockDim.x - 1 - threadIdx.x];
}

#ifdef HIPTUNE_CPU
KERNEL(bounded, 1)(long long* out) {
#else
extern "C" __global__ void __launch_bounds__(64) bounded(long long* out) {
#endif
  __shared__ int staged[64];
  staged[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = staged[63 - threadIdx.x];
}

// Goes through the last words of the block's dynamic shared memory.
KERNEL(reverse_dynamic, 2)(long long* out, long long words) {
  DYNAMIC_SHARED(staged);
  staged[words - 1 - threadIdx.x] = global_index();
  __syncthreads();
  out[global_index()] = staged[words - blockDim.x + threadIdx.x];
}
