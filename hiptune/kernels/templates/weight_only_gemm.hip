// Half-precision tokens times quantized weights, which are converted in registers.
// Constants: PRODUCTS, RESIDENT.

#include "loops/weight_only_loop.hip"
#include "tiles/weight_prefetch.hip"

KERNEL(THREADS, RESIDENT)
weight_only_gemm(const ElementA* a, const ElementB* b, const void* b_zero, const float* b_scale, const ElementOut* bias,
                 const ElementOut* addend, ElementOut* out, Acc* partials WALK_PARAMETERS) {
    if constexpr (PREFETCH_K > 0) BlockPerTile<WeightPrefetch>::run(WALK, PRODUCTS{}, b);
    await_earlier_launches();
    BlockPerTile<WeightOnly>::run(WALK, PRODUCTS{}, Operands<ElementA, ElementB>{a, {b, b_scale, b_zero}},
                                  LinearEpilogue{{bias, addend, out}, partials});
}
