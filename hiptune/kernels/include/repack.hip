// A first launch that copies one or both operands into the workspace, in an order that the main loop reads faster.
// Constants: REPACKS, REPACK_THREADS.

#include "copy.hip"

template <class Copied, bool OF_SECOND, int ROWS, int COLUMNS> struct Repack {
    using Tiles = TileCopy<Copied, ROWS, COLUMNS, REPACK_THREADS, WIDEST<T>>;
    static constexpr long long BLOCKS = Tiles::BLOCKS;

    static DEVICE void run(Unsigned block, const T* first, const T* second, T* workspace) {
        Tiles::run(block, thread_index<REPACK_THREADS>(), OF_SECOND ? second : first, workspace);
    }
};

template <class Job> using Itself = Job;

KERNEL(REPACK_THREADS, 1) repack(const T* first, const T* second, T* workspace) {
    await_earlier_launches();
    run_job<Itself>(REPACKS{}, block_index(), first, second, workspace);
}
