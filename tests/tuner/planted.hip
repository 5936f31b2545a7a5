// A plain GEMM with one of several faults planted in it.
// Constants: M, N, K, LDC, FAULT, REPEATS (which makes it slow).

#include "memory.hip"

enum Fault {
    SOUND, WRONG_EDGE, UNWRITTEN, DROPPED_TERM, PAST_THE_END, BEFORE_THE_START, PAST_THE_WORKSPACE, INTO_AN_INPUT,
    INTO_A_GAP, STALE_WORKSPACE, CRASH, HANG, NO_COMPILE, TF32, TOO_MANY_THREADS, COUNTS_LAUNCHES, DONE_FLAG,
    HIDES_THE_POISON, TRUSTS_ZERO, CLEARS_OUT
};
static_assert(FAULT != NO_COMPILE, "planted");

DEVICE Acc operand(T value) {
    if constexpr (FAULT == TF32) return bit_cast<float>((bit_cast<unsigned>(value) + 0x1000) & 0xffffe000);
    else return widen(value);
}

__device__ int launches[M * N];

KERNEL(64, 1) planted(T* a, const T* b, const T* addend, T* out, volatile Acc* workspace) {
    const int index = blockIdx.x * 64 + threadIdx.x, m = index / N, n = index % N;
    if (index >= M * N) return;
    const bool last = index == M * N - 1;
    if (FAULT == COUNTS_LAUNCHES && launches[index]++) return;
    if (FAULT == DONE_FLAG && workspace[index] == 1) return;
    if (FAULT == DONE_FLAG) workspace[index] = 1;
    Acc sum = 0;
    for (int repeat = 0; repeat < REPEATS; ++repeat) {
        sum = FAULT == STALE_WORKSPACE && last ? 0 * workspace[0] : 0 * sum;
        for (int k = 0; k < K; ++k)
            if (FAULT != DROPPED_TERM || !last || k != K / 3) sum += operand(a[m * K + k]) * operand(b[k * N + n]);
    }
    T* const element = out + m * LDC + n;
    if (FAULT == HIDES_THE_POISON && workspace[index] > 0) sum = workspace[index];
    if (FAULT == TRUSTS_ZERO && workspace[index] == 0) sum = 0;
    if (FAULT == CLEARS_OUT) *element = T{};
    if (BETA != 0) sum += widen(addend[m * LDC + n]);
    if (FAULT != UNWRITTEN || !last) narrow(FAULT == WRONG_EDGE && last ? sum + 1 : sum, *element);
    if (!last) return;
    if (FAULT == PAST_THE_END) element[1] = T{};
    if (FAULT == BEFORE_THE_START) out[-1] = T{};
    if (FAULT == PAST_THE_WORKSPACE) workspace[M * N] = 0;
    if (FAULT == INTO_AN_INPUT) a[M * K] = T{};
    if (FAULT == INTO_A_GAP) out[N] = T{};
    if (FAULT == CRASH) workspace[1LL << 44] = 0;
    while (FAULT == HANG) workspace[0] = 0;
}
