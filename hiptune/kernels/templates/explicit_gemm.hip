// Explicit-GEMM convolution: the repack launch copies the image to columns in the workspace, and the FMA loop
// then multiplies plain matrices.

#include "fma_loop.hip"

KERNEL(THREADS, RESIDENT)
explicit_gemm(const T* a, const T* b, const T* bias, const T* addend, T* out, Acc* partials) {
    await_earlier_launches();
    run_job<FmaLoop>(PRODUCTS{}, block_index(), a, b, Output{bias, addend, out}, partials);
}
