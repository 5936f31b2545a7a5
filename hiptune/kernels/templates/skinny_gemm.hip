// GEMM with few rows, whose weights stream once into matrix instructions.
// Constants: PRODUCTS, RESIDENT.

#include "loops/skinny_loop.hip"
#include "tiles/weight_prefetch.hip"

KERNEL(THREADS, RESIDENT)
skinny_gemm(const ElementA* a, const ElementB* b, const float* a_scale, const float* b_scale, const ElementOut* bias,
            const ElementOut* addend, ElementOut* out, Acc* partials WALK_PARAMETERS) {
    if constexpr (PREFETCH_K > 0) BlockPerTile<WeightPrefetch>::run(WALK, PRODUCTS{}, b);
    await_earlier_launches();
    BlockPerTile<Skinny>::run(WALK, PRODUCTS{}, Operands<ElementA, ElementB>{{a, a_scale}, {b, b_scale}},
                              LinearEpilogue{{bias, addend, out}, partials});
}
