// Tile schedulers: which block computes which of a walk's tiles.

#include "tiles/walks.hip"

// A GPU of several chiplets (AMD's XCDs) deals blocks out to them in turn, and each has an L2 cache of its own. This
// renumbers `count` blocks so that those of one chiplet are neighbours.
template <int CHIPLETS> DEVICE Unsigned grouped_by_chiplet(Unsigned block, Unsigned count) {
    const Unsigned chiplet = block % CHIPLETS;
    return chiplet * (count / CHIPLETS) + smaller(chiplet, count % CHIPLETS) + block / CHIPLETS;
}

// The grid has a block for every tile of every product. Loop<P> has a type Tile, and run(tile, operands, epilogue).
template <template <class> class Loop, int CHIPLETS = 1> struct BlockPerTile {
    template <class P> struct Job {
        static constexpr long long BLOCKS = Loop<P>::Tile::COUNT;

        template <class... Parts> static DEVICE void run(Unsigned block, Parts... parts) {
            typename Loop<P>::Tile tile;
            FixedWalk::find(grouped_by_chiplet<CHIPLETS>(block, BLOCKS), tile);
            Loop<P>::run(tile, parts...);
        }
    };

    // With rows that are known only at run time there is one product, and the grid may have blocks to spare.
    template <class Walk, class P, class... Others, class... Parts>
    static DEVICE void run(Walk walk, List<P, Others...> products, Parts... parts) {
        const Unsigned block = block_index();
        if constexpr (SAME<Walk, FixedWalk>) {
            run_block<Job>(products, block, parts...);
        } else if (const Unsigned count = walk.template count<typename Loop<P>::Tile>(); block < count) {
            typename Loop<P>::Tile tile;
            walk.find(grouped_by_chiplet<CHIPLETS>(block, count), tile);
            Loop<P>::run(tile, parts...);
        }
    }
};

// Clusters of CLUSTER blocks stride over the tiles. With ONCE, the grid has exactly one cluster for every tile.
template <int CLUSTER, bool ONCE, class Walk> struct PersistentScheduler {
    Walk walk;

    template <class Tile, class Body> DEVICE void for_each_tile(Body&& body) const {
        const Unsigned count = walk.template count<Tile>();
#pragma unroll 1
        for (Unsigned index = blockIdx.x / CLUSTER; index < count; index += gridDim.x / CLUSTER) {
            Tile tile;
            walk.find(index, tile);
            body(tile);
            if (ONCE) break;
        }
    }
};
