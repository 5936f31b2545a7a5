// GEMM and every convolution pass on warp-level matrix instructions.
// Constants: PRODUCTS, RESIDENT, CHIPLETS.

#include "loops/mma_loop.hip"

KERNEL(THREADS, RESIDENT)
warp_mma(const ElementA* a, const ElementB* b, const float* a_scale, const float* b_scale, const ElementOut* bias,
         const ElementOut* addend, ElementOut* out, Acc* partials WALK_PARAMETERS) {
    await_earlier_launches();
    BlockPerTile<MmaLoop, CHIPLETS>::run(WALK, PRODUCTS{}, Operands<ElementA, ElementB>{{a, a_scale}, {b, b_scale}},
                                         LinearEpilogue{{bias, addend, out}, partials});
}
