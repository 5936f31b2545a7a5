// A walk for so few pairs that each block finds its own rows among them, and no launch has to sort.
//
// The grid has a row of tiles for every pair. The pair that comes first in a row tile computes it, and the blocks of
// the others end at once.
// Constants: IS_UP, in the first product; MOST_PAIRS; SHARED_BYTES, after which a block has an int for each pair.

#include "tiles/pairs.hip"

struct PairWalk {
    const int* indices;
    int* places;  // the row of each pair, or -1. The first product leaves them for the weighted sum
    int pairs;
    RowRun rows = {};

    // It also finds the block's rows, and counts no tiles if there are none.
    template <class Tile> DEVICE Unsigned count() {
        using Run = PairRun<ceil_div(MOST_PAIRS, WARP_SIZE)>;
        const int pair = block_index() / Tile::PER_ROW_TILE, lane = threadIdx.x % WARP_SIZE;
        if (pair >= pairs) return 0;
        const Run all = {indices, 0, pairs, lane};
        const unsigned expert = expert_of(indices[pair]);
        int before = 0, own = 0, rank = 0;
        all.each([&](int other_pair, unsigned other) {
            before += count_of(votes(other < expert));
            own += count_of(votes(other == expert));
            rank += count_of(votes(other == expert && other_pair < pair));
        });
        if (IS_UP && block_index() % Tile::PER_ROW_TILE == 0 && threadIdx.x == 0)
            places[pair] = expert < EXPERTS ? before + rank : -1;
        if (expert == EXPERTS || rank % Tile::HEIGHT != 0) return 0;
        int* const tokens = shared_memory<int>() + ceil_div(SHARED_BYTES, sizeof(int));
        if constexpr (IS_UP) {
            if (threadIdx.x < WARP_SIZE) all.number(expert, before, [=](int it, int row) { tokens[row] = it / TOP_K; });
            __syncthreads();
        }
        rows = {expert, Unsigned(before + rank), Unsigned(before + own), tokens};
        return pairs * Tile::PER_ROW_TILE;
    }

    template <class P, int TILE_M, int TILE_N>
    DEVICE void find(Unsigned index, WorkTile<P, TILE_M, TILE_N>& tile) const {
        static_assert(P::SPLITS == 1);
        tile = {rows.batch, 0, rows.first, index % tile.TILES_N * TILE_N, rows.end, rows.sources};
    }
};
