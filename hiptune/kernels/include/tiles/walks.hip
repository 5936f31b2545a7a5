// Walks number the tiles of a product. A walk has count<Tile>() and find(index, tile).
//
// One for rows that are known only at run time comes from a kernel's last arguments. The kernel declares them with
// WALK_PARAMETERS, and WALK is then its KernelWalk. Such a walk also gives the run_from() any row.
// Macros: UNSORTED_PAIRS, GROUPS_OF_ROWS or RANGE_OF_ROWS, or none for a fixed number of rows.

#include "tiles/groups.hip"
#include "tiles/product.hip"

// A piece of work: one split of the reduction, for the TILE_M x TILE_N results that start at (m, n).
template <class P, int TILE_M, int TILE_N> struct WorkTile {
    static constexpr Unsigned TILES_M = ceil_div(P::M, TILE_M), TILES_N = ceil_div(P::N, TILE_N);
    static constexpr Unsigned HEIGHT = TILE_M, PER_ROW_TILE = TILES_N * P::SPLITS;
    static constexpr long long COUNT = (long long)TILES_M * TILES_N * P::SPLITS * P::BATCH;

    Unsigned batch, split, m, n;
    Unsigned end = 0;  // this and the next are those of a RowRun
    const int* sources = nullptr;
    Unsigned own_from = 0;  // earlier rows are another tile's

    DEVICE RowRun rows_of_a() const { return {batch, m, end, sources}; }
    DEVICE RowRun rows_of_b() const { return {batch, n}; }
};

// Tiles that run together form a band, so they share their inputs in L2. This is its width, in tiles with such a side.
CONSTANT unsigned band_width(int side) { return side > 128 ? 8 : 16; }

// A band lies across the side with fewer tiles.
struct FixedWalk {
    template <class Tile> static CONSTANT Unsigned count() { return Tile::COUNT; }

    template <class P, int TILE_M, int TILE_N>
    static DEVICE void find(Unsigned index, WorkTile<P, TILE_M, TILE_N>& tile) {
        using Tile = WorkTile<P, TILE_M, TILE_N>;
        constexpr bool FEWER_ROWS = Tile::TILES_M <= Tile::TILES_N;
        constexpr Unsigned FEW = smaller(Tile::TILES_M, Tile::TILES_N), MANY = larger(Tile::TILES_M, Tile::TILES_N);
        constexpr Unsigned BAND = smaller(FEW, band_width(FEWER_ROWS ? TILE_M : TILE_N));
        const Unsigned place = index % (FEW * MANY), matrix = index / (FEW * MANY);
        const Unsigned band = FEW > BAND ? place / (BAND * MANY) : 0, inside = place - band * (BAND * MANY);
        const Unsigned width = FEW % BAND != 0 ? smaller(BAND, FEW - band * BAND) : BAND;
        const Unsigned across = band * BAND + inside % width, along = inside / width;
        tile.m = (FEWER_ROWS ? across : along) * TILE_M;
        tile.n = (FEWER_ROWS ? along : across) * TILE_N;
        tile.split = matrix % P::SPLITS;
        tile.batch = P::BATCH > 1 ? matrix / P::SPLITS : 0;
    }
};

// Over one run of rows, which is not empty. A band lies across them.
struct RunWalk {
    RowRun rows;

    template <class Tile> DEVICE Unsigned row_tiles() const {
        return Tile::TILES_M == 1 ? 1 : (rows.end - rows.first + Tile::HEIGHT - 1) / Tile::HEIGHT;
    }

    template <class Tile> DEVICE Unsigned count() const { return row_tiles<Tile>() * Tile::PER_ROW_TILE; }

    template <class P, int TILE_M, int TILE_N>
    DEVICE void find(Unsigned index, WorkTile<P, TILE_M, TILE_N>& tile) const {
        using Tile = WorkTile<P, TILE_M, TILE_N>;
        constexpr Unsigned BAND = smaller(Tile::TILES_M, band_width(TILE_M)), PER_BAND = BAND * Tile::PER_ROW_TILE;
        const Unsigned band = Tile::TILES_M > BAND ? index / PER_BAND : 0, inside = index - band * PER_BAND;
        const Unsigned width = smaller(BAND, row_tiles<Tile>() - band * BAND);
        const Unsigned across = band * BAND + inside % width, along = inside / width;
        const Unsigned split = P::SPLITS > 1 ? along / Tile::TILES_N : 0, column = along - split * Tile::TILES_N;
        tile = {rows.batch, split, rows.first + across * TILE_M, column * TILE_N, rows.end, rows.sources};
    }

    DEVICE RowRun run_from(Unsigned row) const { return {rows.batch, row, rows.end}; }
};

// Over one group after another. A tile's batch is its group.
struct GroupedWalk {
    const GroupTiles& tiles;
    const int* sources;

    template <class Tile> DEVICE Unsigned count() const { return Unsigned(tiles.count) * Tile::PER_ROW_TILE; }

    template <class Tile> DEVICE void find(Unsigned index, Tile& tile) const {
        const auto [group, first_row, end_row, first_tile] = tiles[index / Tile::PER_ROW_TILE];
        const RunWalk walk = {{Unsigned(group), Unsigned(first_row), Unsigned(end_row), sources}};
        walk.find(index - first_tile * Tile::PER_ROW_TILE, tile);
    }

    // It is empty after the last group.
    DEVICE RowRun run_from(Unsigned row) const {
        RowRun run = {0, row};
        for (unsigned low = 0, high = tiles.count; low < high;) {
            const unsigned middle = (low + high) / 2;
            const auto tile = tiles[middle];
            if (row < Unsigned(tile.end_row)) high = middle, run.batch = tile.group, run.end = tile.end_row;
            else low = middle + 1;
        }
        return run;
    }
};

#if UNSORTED_PAIRS
#include "tiles/pair_walk.hip"
using KernelWalk = PairWalk;
#define WALK_PARAMETERS , const int* indices, int* places, long long pairs
#define WALK KernelWalk{indices, places, int(pairs)}
#elif GROUPS_OF_ROWS
using KernelWalk = GroupedWalk;
#define WALK_PARAMETERS , const GroupTiles* group_tiles, const int* a_rows
#define WALK KernelWalk{*group_tiles, a_rows}
#elif RANGE_OF_ROWS
using KernelWalk = RunWalk;
#define WALK_PARAMETERS , long long m
#define WALK KernelWalk{{0, 0, Unsigned(m)}}
#else
using KernelWalk = FixedWalk;
#define WALK_PARAMETERS
#define WALK KernelWalk{}
#endif
