// The software pipeline: brings a block's tiles of depth through a ring of stages in shared memory, ahead of their use.
//
// A loader keeps a tile as SIZE values of the type Stored. load_global() starts reading one, and store_shared() stores
// what that left in registers. A loader that is DIRECT copies asynchronously instead.
// Constants: TILE_K, STAGES, SHARED_BYTES.

#include "tiles/product.hip"

template <class P, class LoaderA, class LoaderB> struct Pipeline {
    using StoredA = typename LoaderA::Stored;
    using StoredB = typename LoaderB::Stored;
    // Offsets count values of A. In each stage, B follows A, and its values may be narrower.
    static constexpr int B_PER_A = sizeof(StoredA) / sizeof(StoredB);
    static constexpr int STAGE_SIZE = LoaderA::SIZE + LoaderB::SIZE / B_PER_A;
    static constexpr long long DEPTH_TILES = ceil_div(P::K, TILE_K), TILES_PER_SPLIT = ceil_div(DEPTH_TILES, P::SPLITS);
    static constexpr int USED_STAGES = smaller(STAGES, TILES_PER_SPLIT);
    static constexpr bool ADVANCES = TILES_PER_SPLIT > 1;
    static_assert(USED_STAGES * STAGE_SIZE * sizeof(StoredA) <= SHARED_BYTES);

    LoaderA loader_a;
    LoaderB loader_b;
    const Unsigned first;
    const Index count;  // of tiles
    int read_stage = 0, write_stage = (STAGES - 1) * STAGE_SIZE;

    static DEVICE StoredA* tile_a(int stage) { return shared_memory<StoredA>() + stage; }
    static DEVICE StoredB* tile_b(int stage) {
        return shared_memory<StoredB>() + stage * B_PER_A + LoaderA::SIZE * B_PER_A;
    }

    // The prologue. It returns once the first tile can be read.
    template <class Tile, class Operands>
    DEVICE Pipeline(const Tile& tile, unsigned thread, const Operands& operands)
        : loader_a(operands.a, tile.batch, tile.m, thread), loader_b(operands.b, tile.batch, tile.n, thread),
          first(tile.split * Unsigned(TILES_PER_SPLIT)),
          count(DEPTH_TILES % TILES_PER_SPLIT == 0 ? TILES_PER_SPLIT : smaller(TILES_PER_SPLIT, DEPTH_TILES - first)) {
#pragma unroll
        for (int index = 0; index < STAGES - 1; ++index) {
            load_global(index, index * STAGE_SIZE);
            store_shared(index, index * STAGE_SIZE);
        }
        wait_for_stage();
    }

    // Call this before the arithmetic on tile `index`.
    DEVICE void prefetch(Index index) { load_global(index + STAGES - 1, write_stage); }

    // Call this after the last read of tile `index`. The next one is then in `read_stage`.
    DEVICE void advance(Index index) {
        store_shared(index + STAGES - 1, write_stage);
        wait_for_stage();
        write_stage = read_stage;
        read_stage = read_stage == (USED_STAGES - 1) * STAGE_SIZE ? 0 : read_stage + STAGE_SIZE;
    }

  private:
    DEVICE void load_global(Index index, int stage) {
        if (index < count) {
            loader_a.load_global((first + index) * TILE_K, tile_a(stage));
            loader_b.load_global((first + index) * TILE_K, tile_b(stage));
        }
        end_copy_group();
    }

    DEVICE void store_shared(Index index, int stage) const {
        if (index < count) {
            loader_a.store_shared(tile_a(stage));
            loader_b.store_shared(tile_b(stage));
        }
    }

    static DEVICE void wait_for_stage() {
        if constexpr (LoaderA::DIRECT || LoaderB::DIRECT) wait_for_copies<STAGES - 2>();
        __syncthreads();
    }
};
