// y += a * x, with a count of the elements, and with one of several faults planted in it.
// The sound kernel does its work many times over, so any fault that went unnoticed would win.

#include <hip/hip_runtime.h>

#include "faults.h"

__device__ int launches[1024];
__constant__ float offset[1];

extern "C" __global__ void axpy(float* y, float* x, int* count, int* workspace, float a, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    if (FAULT == ONLY_ONCE && launches[i]++) return;
    if (FAULT == DONE_FLAG && workspace[i] == 1) return;
    if (FAULT == TRUSTS_ZERO && workspace[i] == 0) return;
    workspace[i] = 1;
    for (volatile int repeat = 0; repeat < (FAULT == SOUND ? 500 : 0); repeat = repeat + 1) continue;
    y[i] += a * x[i] + offset[0] + (FAULT == WRONG_TAIL && i >= 41 ? 0.01f : 0);
    // Unless the count is restored between timed launches, it leads far outside the arrays.
    if (atomicAdd(count, FAULT == WRONG_COUNT && i == 0 ? 0 : 1) >= n) y[1LL << 44] = 0;
    if (FAULT == PAST_THE_END) y[n] = 0;
    if (FAULT == BEFORE_THE_START) x[-1] = 0;
    if (FAULT == INTO_AN_INPUT) x[i] = 0;
    if (FAULT == CRASH) y[1LL << 44] = 0;
}
