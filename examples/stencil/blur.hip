// A 3x3 box blur that repeats the image's edges. A block stages its tile in shared memory.
// Parameters: BX and BY (threads in a block), ROWS (rows that a thread owns).

#include <hip/hip_runtime.h>

__global__ void __launch_bounds__(BX * BY)
blur(float* __restrict__ out, const float* __restrict__ image, int width, int height) {
    __shared__ float tile[BY * ROWS + 2][BX + 2];
    const int left = blockIdx.x * BX, top = blockIdx.y * BY * ROWS;

    for (int i = threadIdx.y; i < BY * ROWS + 2; i += BY)
        for (int j = threadIdx.x; j < BX + 2; j += BX) {
            const int y = min(max(top + i - 1, 0), height - 1), x = min(max(left + j - 1, 0), width - 1);
            tile[i][j] = image[y * width + x];
        }
    __syncthreads();

#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        const int i = threadIdx.y * ROWS + row, j = threadIdx.x;
        float sum = 0;
        for (int dy = 0; dy < 3; ++dy)
            for (int dx = 0; dx < 3; ++dx) sum += tile[i + dy][j + dx];
        if (top + i < height && left + j < width) out[(top + i) * width + left + j] = sum / 9;
    }
}
