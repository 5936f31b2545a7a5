// GEMM and every convolution pass on warp-level matrix instructions.

#include "mma_loop.hip"

KERNEL(THREADS, RESIDENT) warp_mma(const T* a, const T* b, const T* bias, const T* addend, T* out, Acc* partials) {
    await_earlier_launches();
    run_job<MmaLoop>(PRODUCTS{}, block_index(), a, b, Output{bias, addend, out}, partials);
}
