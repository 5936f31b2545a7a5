// Register-tiled GEMM: the FMA loop over plain matrix views.

#include "fma_loop.hip"

KERNEL(THREADS, RESIDENT)
tiled_gemm(const T* a, const T* b, const T* bias, const T* addend, T* out, Acc* partials) {
    await_earlier_launches();
    run_job<FmaLoop>(PRODUCTS{}, block_index(), a, b, Output{bias, addend, out}, partials);
}
