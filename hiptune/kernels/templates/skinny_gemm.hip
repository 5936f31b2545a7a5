// GEMM with few rows, whose weights stream once into matrix instructions.
// Constants: PRODUCTS, RESIDENT.

#include "loops/skinny_loop.hip"

KERNEL(THREADS, RESIDENT)
skinny_gemm(const ElementA* a, const ElementB* b, const float* a_scale, const float* b_scale, const ElementOut* bias,
            const ElementOut* addend, ElementOut* out, Acc* partials WALK_PARAMETERS) {
    await_earlier_launches();
    BlockPerTile<Skinny>::run(WALK, PRODUCTS{}, Operands<ElementA, ElementB>{{a, a_scale}, {b, b_scale}},
                              LinearEpilogue{{bias, addend, out}, partials});
}
