// GEMM and every convolution pass on the Hopper loop. A plan with several products launches this once for each.

#include "loops/wgmma_loop.hip"

KERNEL(THREADS, RESIDENT)
hopper_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
             const __grid_constant__ TensorMap c, const float* a_scale, const float* b_scale, const ElementOut* bias,
             const ElementOut* addend, ElementOut* out, Acc* partials, long long product WALK_PARAMETERS) {
    prepare_pipeline(a, b, c);
    await_earlier_launches();
    const PersistentScheduler<CLUSTER, (CLUSTER_K > 1), KernelWalk> scheduler = {WALK};
    wgmma_loop(product, scheduler, {a, b, c, a_scale, b_scale}, LinearEpilogue{{bias, addend, out}, partials});
}
