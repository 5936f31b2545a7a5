// The FMA loop as a kernel. Four templates share it, and differ only in the views that their planners give it:
//   tiled_gemm     plain matrices
//   implicit_gemm  views that gather from an image and mask its padding, with no column buffer
//   explicit_gemm  columns that an earlier launch copied to the workspace
//   winograd       the planes of passes/winograd_transforms.hip
// With quantized weights `a` has no scales, and the argument a_scale brings the weights' zero points.
// Constants: the macro TEMPLATE_NAME, ElementA, ElementB, PRODUCTS, RESIDENT.

#include "loops/fma_loop.hip"

KERNEL(THREADS, RESIDENT)
TEMPLATE_NAME(const ElementA* a, const ElementB* b, const float* a_scale, const float* b_scale, const ElementOut* bias,
              const ElementOut* addend, ElementOut* out, Acc* partials WALK_PARAMETERS) {
    await_earlier_launches();
    BlockPerTile<FmaLoop>::run(WALK, PRODUCTS{}, Operands<ElementA, ElementB>{{a, a_scale}, {b, b_scale, a_scale}},
                               LinearEpilogue{{bias, addend, out}, partials});
}
