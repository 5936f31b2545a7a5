// As repack.hip, for constant weights. It runs once, when they are bound, and its copy outlives the call.
// Constants: PACK_WEIGHTS_JOBS, REPACK_THREADS.

#include "tiles/copy.hip"

KERNEL(REPACK_THREADS, 1) pack_weights(const void* weights, void* packed) {
    await_earlier_launches();
    run_block<Itself>(PACK_WEIGHTS_JOBS{}, block_index(), weights, weights, packed);
}
