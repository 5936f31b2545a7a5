// Image to column: a tiled, vectorised copy from the view of an image's windows to a packed matrix.
// Constants: COPIES, BX, BY, TILE_M (output pixels), TILE_N (window elements), VECTOR.

#include "tiles/copy.hip"

template <class C> using WindowCopy = TileCopy<C, TILE_M, TILE_N, BX * BY, VECTOR, BX>;

KERNEL(BX * BY, 1) im2col(const ElementOut* x, ElementOut* out) {
    await_earlier_launches();
    run_block<WindowCopy>(COPIES{}, block_index(), thread_index<BX, BY>(), x, out);
}
