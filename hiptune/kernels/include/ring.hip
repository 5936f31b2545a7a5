// Brings the tiles of a block's reduction through a ring of buffers in shared memory, ahead of their use.
//
// A loader has SIZE, fetch(), which starts reading a tile, and deposit(), which stores what fetch() left in
// registers. A loader that is DIRECT copies asynchronously instead.
// Constants: TILE_K, STAGES, SHARED_BYTES.

#include "product.hip"

template <class P, class Element, class LoaderA, class LoaderB> struct Ring {
    static constexpr int STAGE_SIZE = LoaderA::SIZE + LoaderB::SIZE;
    static constexpr long long DEPTH_TILES = ceil_div(P::K, TILE_K), TILES_PER_SPLIT = ceil_div(DEPTH_TILES, P::SPLITS);
    static constexpr int USED_STAGES = smaller(STAGES, TILES_PER_SPLIT);
    static constexpr bool TURNS = TILES_PER_SPLIT > 1;
    static_assert(USED_STAGES * STAGE_SIZE * sizeof(Element) <= SHARED_BYTES);

    LoaderA loader_a;
    LoaderB loader_b;
    const Unsigned first;
    const Index count;  // of tiles
    int reading = 0, writing = (STAGES - 1) * STAGE_SIZE;  // offsets of stages, in which B follows A

    // Returns once the first tile can be read.
    template <class Part>
    DEVICE Ring(const Part& tile, unsigned thread, const T* a, const T* b)
        : loader_a(a, tile.batch, tile.m, thread), loader_b(b, tile.batch, tile.n, thread),
          first(tile.split * Unsigned(TILES_PER_SPLIT)),
          count(DEPTH_TILES % TILES_PER_SPLIT == 0 ? TILES_PER_SPLIT : smaller(TILES_PER_SPLIT, DEPTH_TILES - first)) {
#pragma unroll
        for (int index = 0; index < STAGES - 1; ++index) {
            fetch(index, index * STAGE_SIZE);
            deposit(index, index * STAGE_SIZE);
        }
        meet();
    }

    // Call this before the arithmetic on tile `index`.
    DEVICE void fetch_ahead(Index index) { fetch(index + STAGES - 1, writing); }

    // Call this after the last read of tile `index`. The next one is then at `reading`.
    DEVICE void turn(Index index) {
        deposit(index + STAGES - 1, writing);
        meet();
        writing = reading;
        reading = reading == (USED_STAGES - 1) * STAGE_SIZE ? 0 : reading + STAGE_SIZE;
    }

  private:
    DEVICE void fetch(Index index, int stage) {
        if (index < count) {
            loader_a.fetch((first + index) * TILE_K, shared_memory<Element>() + stage);
            loader_b.fetch((first + index) * TILE_K, shared_memory<Element>() + stage + LoaderA::SIZE);
        }
        end_copy_group();
    }

    DEVICE void deposit(Index index, int stage) const {
        if (index < count) {
            loader_a.deposit(shared_memory<Element>() + stage);
            loader_b.deposit(shared_memory<Element>() + stage + LoaderA::SIZE);
        }
    }

    static DEVICE void meet() {
        if constexpr (LoaderA::DIRECT || LoaderB::DIRECT) wait_for_copies<STAGES - 2>();
        __syncthreads();
    }
};
