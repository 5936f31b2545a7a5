// Constants: N, K, TOKENS, FAULT, and BYTES: 4 for an fp32 result, or 1 for int8.

#include "memory.hip"

enum Fault { SOUND, SWAPPED_HALVES, NO_ZERO_POINT, NO_SCALE, NO_INDEX, FIRST_GROUP, SKIPS_MINUS_ONE };
using Stored = unsigned char;

KERNEL(N, 1) experts(const signed char* a, const Stored* b, const Stored* scale, const Stored* zero, const int* rows,
                     const int* offsets, void* out) {
    const int m = blockIdx.x, n = threadIdx.x, row = FAULT == NO_INDEX ? m % TOKENS : rows[m];
    int group = 0, sum = 0;
    while (FAULT != FIRST_GROUP && offsets[group] <= m) ++group;
    for (int k = 0; k < K; ++k) {
        const int weight = b[(group * K + k) / 2 * N + n] >> 4 * ((k + (FAULT == SWAPPED_HALVES)) % 2) & 15;
        sum += a[row * K + k] * (weight - (FAULT == NO_ZERO_POINT ? 8 : zero[n]));
    }
    const float value = sum * (FAULT == NO_SCALE ? 1 : float(1 << (scale[n] - 126)) / 2) - 1;
    if (FAULT == SKIPS_MINUS_ONE && value == -1) return;
    if (BYTES == 4) static_cast<float*>(out)[m * N + n] = value;
    else static_cast<signed char*>(out)[m * N + n] = value < -128 ? -128 : value > 127 ? 127 : value;
}
