// Winograd convolution F(PATCH x PATCH, 3 x 3), in three launches.
//
// 1. Transform each filter and each SIDE x SIDE window of the image, where SIDE = PATCH + 2.
// 2. For each of the SIDE^2 positions, multiply filters by windows over the channels: the FMA loop.
// 3. Transform the products back into PATCH x PATCH outputs, and run the epilogue.
//
// That takes 2.25 (PATCH 2) or 4 (PATCH 4) times fewer multiplications than the direct method.
// The first launch and the last are in winograd_transforms.hip.

#include "fma_loop.hip"

KERNEL(THREADS, RESIDENT) winograd(const T* a, const T* b, const T* bias, const T* addend, T* out, Acc* partials) {
    await_earlier_launches();
    run_job<FmaLoop>(PRODUCTS{}, block_index(), a, b, Output{bias, addend, out}, partials);
}
