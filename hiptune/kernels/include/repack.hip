// A first launch that copies an operand into the workspace, in an order that the main loop reads faster.
// Constants: REPACKS, REPACK_ROWS, REPACK_COLUMNS, REPACK_THREADS.

#include "copy.hip"

template <class C> using Repack = TileCopy<C, REPACK_ROWS, REPACK_COLUMNS, REPACK_THREADS, WIDEST<T>>;

KERNEL(REPACK_THREADS, 1) repack(const T* from, T* to) {
    await_earlier_launches();
    run_job<Repack>(REPACKS{}, block_index(), thread_index<REPACK_THREADS>(), from, to);
}
