// RMSNorm, one row to a block. Each warp adds up its squares with shuffles, and the warps meet in shared memory.
// A thread moves LENGTH floats at a time, which must divide the width. BLOCK is a multiple of the warp size.

#include <hip/hip_runtime.h>

template <int LENGTH> struct alignas(4 * LENGTH) Floats { float at[LENGTH]; };

__device__ float warp_sum(float value) {
    for (int distance = warpSize / 2; distance > 0; distance /= 2) value += __shfl_xor(value, distance);
    return value;
}

template <int BLOCK, int LENGTH>
__global__ void __launch_bounds__(BLOCK)
rms_norm(float* out, const float* x, const float* weight, int width, float eps) {
    using Run = Floats<LENGTH>;
    const Run* row = reinterpret_cast<const Run*>(x + size_t(blockIdx.x) * width);

    float squares = 0;
    for (int i = threadIdx.x; i < width / LENGTH; i += BLOCK) {
        const Run run = row[i];
        for (float value : run.at) squares += value * value;
    }

    __shared__ float warp_sums[BLOCK / 32];
    squares = warp_sum(squares);
    if (threadIdx.x % warpSize == 0) warp_sums[threadIdx.x / warpSize] = squares;
    __syncthreads();
    float total = 0;
    for (int warp = 0; warp < BLOCK / warpSize; ++warp) total += warp_sums[warp];
    const float scale = rsqrtf(total / width + eps);

    for (int i = threadIdx.x; i < width / LENGTH; i += BLOCK) {
        Run run = row[i];
        const Run weights = reinterpret_cast<const Run*>(weight)[i];
        for (int e = 0; e < LENGTH; ++e) run.at[e] *= scale * weights.at[e];
        reinterpret_cast<Run*>(out + size_t(blockIdx.x) * width)[i] = run;
    }
}
