// Half-precision tokens times quantized weights, which are converted in registers on their way to wgmma.
// `gathered` is A where no map can read it.

#include "loops/converting_loop.hip"

KERNEL(THREADS, RESIDENT)
weight_only_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const float* gathered,
                  const void* b_zero, const float* b_scale, const ElementOut* bias, const ElementOut* addend,
                  ElementOut* out, Acc* partials, long long product WALK_PARAMETERS) {
    prepare_pipeline(a, b, a);
    await_earlier_launches();
    const PersistentScheduler<CLUSTER, (CLUSTER_K > 1), KernelWalk> scheduler = {WALK};
    const WeightMaps operands = {{a, b, a, gathered, b_scale}, b_zero};
    wgmma_loop(product, scheduler, operands, LinearEpilogue{{bias, addend, out}, partials});
}
