// A first launch that copies one or both operands into the workspace, in an order that the main loop reads faster.
// Constants: REPACKS, REPACK_THREADS.

#include "tiles/copy.hip"

template <class Copied, bool OF_SECOND, int ROWS, int COLUMNS> struct Repack {
    using Element = typename Copied::To::Element;
    using Tiles = TileCopy<Copied, ROWS, COLUMNS, REPACK_THREADS, WIDEST<Element>>;
    static constexpr long long BLOCKS = Tiles::BLOCKS;

    static DEVICE void run(Unsigned block, const void* first, const void* second, void* workspace) {
        Tiles::run(block, thread_index<REPACK_THREADS>(), static_cast<const Element*>(OF_SECOND ? second : first),
                   static_cast<Element*>(workspace));
    }
};

template <class Job> using Itself = Job;

KERNEL(REPACK_THREADS, 1) repack(const void* first, const void* second, void* workspace) {
    await_earlier_launches();
    run_block<Itself>(REPACKS{}, block_index(), first, second, workspace);
}
