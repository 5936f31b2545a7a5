// GEMM and every convolution pass on the Hopper loop. A plan with several products launches this once for each.

#include "wgmma_loop.hip"

KERNEL(THREADS, RESIDENT)
hopper_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
             const __grid_constant__ TensorMap c, const T* bias, const T* addend, T* out, Acc* partials,
             long long product) {
    prepare_ring(a, b, c);
    await_earlier_launches();
    wgmma_loop(product, a, b, c, Output{bias, addend, out}, partials);
}
