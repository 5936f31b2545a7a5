// The software pipeline: brings a block's tiles of depth through a ring of stages in shared memory, ahead of their use.
//
// A loader keeps a tile as SIZE values of the type Stored. load_global() starts reading one, and store_shared() stores
// what that left in registers. A loader that is DIRECT copies asynchronously instead.
// With REPEATS, the last tile is loaded again where none is left. AMD's compiler waits for loads too early around a
// branch.
// Constants: TILE_K, STAGES, SHARED_BYTES.

#include "tiles/product.hip"

template <class P, class LoaderA, class LoaderB, bool REPEATS = false> struct Pipeline {
    using StoredA = typename LoaderA::Stored;
    using StoredB = typename LoaderB::Stored;
    // Offsets count values of A. In each stage, B follows A, and its values may be narrower.
    static constexpr int B_PER_A = sizeof(StoredA) / sizeof(StoredB);
    static constexpr int STAGE_SIZE = LoaderA::SIZE + LoaderB::SIZE / B_PER_A;
    static constexpr long long DEPTH_TILES = ceil_div(P::K, TILE_K), TILES_PER_SPLIT = P::tiles_per_split(TILE_K);
    static constexpr int USED_STAGES = smaller(STAGES, TILES_PER_SPLIT);
    static constexpr int AHEAD = larger(STAGES - 1, 1);  // with a single stage, the next tile waits in registers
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
        : loader_a(operands.a, tile.rows_of_a(), thread), loader_b(operands.b, tile.rows_of_b(), thread),
          first(tile.split * Unsigned(TILES_PER_SPLIT)),
          count(DEPTH_TILES % TILES_PER_SPLIT == 0 ? TILES_PER_SPLIT : smaller(TILES_PER_SPLIT, DEPTH_TILES - first)) {
#pragma unroll
        for (int index = 0; index < AHEAD; ++index) {
            load_global(index, index * STAGE_SIZE);
            store_shared(index, index * STAGE_SIZE);
        }
        wait_for_stage();
    }

    // Call this before the arithmetic on tile `index`.
    DEVICE void prefetch(Index index) { load_global(index + AHEAD, write_stage); }

    // Call this after the last read of tile `index`. The next one is then in `read_stage`.
    DEVICE void advance(Index index) {
        store_shared(index + AHEAD, write_stage);
        wait_for_stage();
        rotate();
    }

    // The same without the barrier, which the caller must pass before it reads the next tile.
    DEVICE void advance_early(Index index) {
        store_shared(index + AHEAD, write_stage);
        rotate();
    }

  private:
    DEVICE void load_global(Index index, int stage) {
        if constexpr (REPEATS) index = smaller(index, count - 1);
        if (REPEATS || index < count) {
            loader_a.load_global((first + index) * TILE_K, tile_a(stage));
            loader_b.load_global((first + index) * TILE_K, tile_b(stage));
        }
        end_copy_group();
    }

    DEVICE void store_shared(Index index, int stage) const {
        if (REPEATS || index < count) {
            loader_a.store_shared(tile_a(stage));
            loader_b.store_shared(tile_b(stage));
        }
    }

    DEVICE void rotate() {
        write_stage = read_stage;
        read_stage = read_stage == (USED_STAGES - 1) * STAGE_SIZE ? 0 : read_stage + STAGE_SIZE;
    }

    static DEVICE void wait_for_stage() {
        if constexpr (LoaderA::DIRECT || LoaderB::DIRECT) wait_for_copies<STAGES - 2>();
        __syncthreads();
    }
};
