// Implicit-GEMM convolution, in all three directions: the FMA loop over views that gather from the image and
// mask its padding, with no column buffer. A strided backward_data is several products, one for each class of
// input positions that the same filter taps reach, so no multiply-add is spent on the stride's zeros.

#include "fma_loop.hip"

KERNEL(THREADS, RESIDENT)
implicit_gemm(const T* a, const T* b, const T* bias, const T* addend, T* out, Acc* partials) {
    await_earlier_launches();
    run_job<FmaLoop>(PRODUCTS{}, block_index(), a, b, Output{bias, addend, out}, partials);
}
