// Kernels as users write them. Each thread writes a row of results, which the tests work out again in NumPy.
#include <hip/hip_runtime.h>
#include <hip/hip_bf16.h>
#include <cuda_fp16.h>
#include <cfloat>
#include <cmath>
#include "stdint.h"

template <class... T> __device__ void write_row(double* out, int row, T... values) {
  const double all[] = {static_cast<double>(values)...};
  for (int column = 0; column < sizeof...(T); ++column) out[row * sizeof...(T) + column] = all[column];
}

extern __shared__ float at_file_scope[];
__constant__ float weights[2];

namespace filters {
template <int Y, int X> __global__ void __launch_bounds__(X * Y) mirror(double* __restrict__ out) {
  extern __shared__ __align__(16) float rows[][X];
  static __shared__ float4 tile[Y][X];
  const int x = hipThreadIdx_x, y = hipThreadIdx_y;
  const int block = (hipBlockIdx_z * hipGridDim_y + hipBlockIdx_y) * hipGridDim_x + hipBlockIdx_x;
  const int row = (block * hipBlockDim_y + y) * hipBlockDim_x + x;
  tile[y][x] = 2 * make_float4(row, 1, 2, 3) + 1.0f;
  tile[y][x] -= make_float4(0, 0, 0, row);
#pragma unroll UNROLL
  for (int pass = 0; pass < 2; ++pass) rows[y][x] = row * weights[pass] + (pass ? rows[y][x] : 0);
  __syncthreads();
  const float4 other = tile[Y - 1 - y][X - 1 - x];
  write_row(out, row, other.x, other.w, at_file_scope[X * Y - 1 - (y * X + x)], other == tile[y][x]);
}
}  // namespace filters

extern "C" __global__ void warps(double* out) {
  const int t = threadIdx.x, lane = __lane_id();
  float sum = t;
  for (int step = warpSize / 2; step; step /= 2) sum += __shfl_xor(sum, step);
  int some = -1;
  unsigned long long present = 0;
  if (lane < 8) {
    some = __shfl_sync(0xFF, t, 7 - lane);
    present = __ballot(t % 2);
  }
  __syncwarp();
  const int voters = __syncthreads_count(t % 3 == 0);
  write_row(out, t, sum, some, present, voters, __shfl_up(t, 3), __shfl_down_sync(0xFFFFFFFF, 0.5 * t, 2, 8),
            __shfl(1LL << t % 40, 5, 16), __shfl_xor(t, 8, 8), __any(t == 70) != 0, __all_sync(~0U, t != 70) != 0,
            __popcll(__ballot(t % 4 == 0)));
}

static __global__ void atomics(double* out, int* counts) {
  __shared__ unsigned wrapped;
  if (threadIdx.x == 0) wrapped = 0;
  __syncthreads();
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(out, 0.5 * t);
  atomicSub(counts, 2);
  atomicMax(counts + 1, t);
  atomicMin(counts + 2, -t);
  atomicOr(counts + 3, 1 << t % 20);
  if (atomicCAS(counts + 4, 0, 1) == 0) atomicAdd(counts + 5, 1);
  atomicInc(&wrapped, 9);
  __syncthreads();
  atomicExch(counts + 6, wrapped);
}

__global__ void numbers(double* out, float x) {
  const __half2 pair = __hfma2(__floats2half2_rn(x, 2), __float2half2_rn(3), __float2half2_rn(1));
  const __nv_bfloat16 rounded = __float2bfloat16(x);
  float sine, cosine;
  sincosf(x, &sine, &cosine);
  write_row(out, 0, __low2float(pair), __half2float(__hmul(__float2half(x), __float2half(x))),
            __bfloat162float(__hadd(rounded, rounded)), sine, cosine, rsqrtf(x), std::pow(x, 2), __expf(x), log1p(x),
            atan2f(x, 2), fmaxf(x, -INFINITY), min(3, 4), std::max(x, 2.0f), std::abs(-x), __float_as_int(x) >> 23,
            __clz(1), __brev(6), std::isnan(NAN), std::numeric_limits<int16_t>::min(), FLT_EPSILON, M_PI);
}

// More of each kind than a host passes in registers.
__global__ void scalars(bool a, int8_t b, uint8_t c, __half d, float e, double f, float2 g, double2 h, short i,
                        uint16_t j, int k, float l, unsigned m, float n, int64_t o, float p, double q, uint64_t r,
                        float s, double* out) {
  write_row(out, 0, a, b, c, __half2float(d), e, f, g.x, g.y, h.x, h.y, i, j, k, l, m, n, o, p, q, r, s);
}
