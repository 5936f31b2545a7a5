// Asks for the start of a tile's weights while the launch before it is still ending, for loops that read rows of them.
//
// That is safe even if that launch writes the weights, since a prefetch only brings memory into the L2 cache.
// Constants: TILE_M, TILE_N, TILE_K, and PREFETCH_K, the depth to ask for.

#include "tiles/scheduler.hip"
#include "tiles/weights.hip"

template <class P> struct WeightPrefetch {
    using Tile = WorkTile<P, TILE_M, TILE_N>;
    static constexpr int PACK = VALUES_PER_BYTE<ElementB>;
    static constexpr Unsigned SPLIT_K = P::tiles_per_split(TILE_K) * TILE_K;

    static DEVICE void run(const Tile& tile, const ElementB* weights) {
        const Unsigned first = tile.split * SPLIT_K, end = smaller(tile.n + TILE_N, Unsigned(P::N));
        const unsigned depth = smaller(smaller(SPLIT_K, Unsigned(PREFETCH_K)), Unsigned(P::K) - first);
        for (Unsigned row = tile.n + threadIdx.x; row < end; row += blockDim.x) {
            const Place start = P::B::matrix(tile.batch) + P::B::Rows::at(row);
            prefetch_to_cache(weights + start.offset + first / PACK, depth / PACK * sizeof(ElementB));
        }
    }
};
