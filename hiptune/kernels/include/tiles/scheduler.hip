// Tile schedulers: which block computes which part of a product, and in what order.

#include "tiles/product.hip"

// A piece of work: one split of the reduction, for the TILE_M x TILE_N results that start at (m, n).
template <class P, int TILE_M, int TILE_N> struct WorkTile {
    static constexpr Unsigned TILES_M = ceil_div(P::M, TILE_M), TILES_N = ceil_div(P::N, TILE_N);
    static constexpr long long COUNT = (long long)TILES_M * TILES_N * P::SPLITS * P::BATCH;

    Unsigned batch, split, m, n;
};

// Tiles that run together form a band across the side with fewer tiles, so they share their inputs in L2.
template <class P, int TILE_M, int TILE_N> DEVICE void rasterize(Unsigned index, WorkTile<P, TILE_M, TILE_N>& tile) {
    using Tile = WorkTile<P, TILE_M, TILE_N>;
    constexpr bool FEWER_ROWS = Tile::TILES_M <= Tile::TILES_N;
    constexpr Unsigned FEW = smaller(Tile::TILES_M, Tile::TILES_N), MANY = larger(Tile::TILES_M, Tile::TILES_N);
    constexpr Unsigned BAND = smaller(FEW, (FEWER_ROWS ? TILE_M : TILE_N) > 128 ? 8u : 16u);
    const Unsigned place = index % (FEW * MANY), matrix = index / (FEW * MANY);
    const Unsigned band = FEW > BAND ? place / (BAND * MANY) : 0, inside = place - band * (BAND * MANY);
    const Unsigned width = FEW % BAND != 0 ? smaller(BAND, FEW - band * BAND) : BAND;
    const Unsigned across = band * BAND + inside % width, along = inside / width;
    tile.m = (FEWER_ROWS ? across : along) * TILE_M;
    tile.n = (FEWER_ROWS ? along : across) * TILE_N;
    tile.split = matrix % P::SPLITS;
    tile.batch = P::BATCH > 1 ? matrix / P::SPLITS : 0;
}

// A GPU of several chiplets (AMD's XCDs) deals blocks out to them in turn, and each has an L2 cache of its own. This
// renumbers COUNT blocks so that those of one chiplet are neighbours.
template <int CHIPLETS, long long COUNT> DEVICE Unsigned grouped_by_chiplet(Unsigned block) {
    const Unsigned chiplet = block % CHIPLETS;
    return chiplet * Unsigned(COUNT / CHIPLETS) + smaller(chiplet, Unsigned(COUNT % CHIPLETS)) + block / CHIPLETS;
}

// The grid has a block for every tile of every product. Loop<P> has a type Tile, and run(tile, operands, epilogue).
template <template <class> class Loop, int CHIPLETS = 1> struct BlockPerTile {
    template <class P> struct Job {
        static constexpr long long BLOCKS = Loop<P>::Tile::COUNT;

        template <class... Parts> static DEVICE void run(Unsigned block, Parts... parts) {
            typename Loop<P>::Tile tile;
            rasterize(grouped_by_chiplet<CHIPLETS, BLOCKS>(block), tile);
            Loop<P>::run(tile, parts...);
        }
    };

    template <class Products, class... Parts> static DEVICE void run(Products products, Parts... parts) {
        run_block<Job>(products, block_index(), parts...);
    }
};

// Clusters of CLUSTER blocks stride over the tiles. With ONCE, the grid has a cluster for every tile.
template <int CLUSTER, bool ONCE> struct PersistentScheduler {
    template <class Tile, class Body> DEVICE void for_each_tile(Body&& body) const {
#pragma unroll 1
        for (Unsigned index = blockIdx.x / CLUSTER; index < Unsigned(Tile::COUNT); index += gridDim.x / CLUSTER) {
            Tile tile;
            rasterize(index, tile);
            body(tile);
            if (ONCE) break;
        }
    }
};
