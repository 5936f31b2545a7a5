// A first launch that copies one or both operands into the workspace, in an order that the main loop reads faster.
// Constants: REPACK_JOBS, REPACK_THREADS.

#include "tiles/copy.hip"

KERNEL(REPACK_THREADS, 1) repack(const void* first, const void* second, void* workspace) {
    await_earlier_launches();
    run_block<Itself>(REPACK_JOBS{}, block_index(), first, second, workspace);
}
