// Finds a thread's share of one operand's tiles in global memory, whatever view they come through.
// Constant: TILE_K.

#include "tiles/thread_map.hip"
#include "tiles/view.hip"

template <class Source, int ROWS, int THREADS, int WIDEST_VECTOR> struct TileReader {
    using Element = typename Source::Element;
    using Rows = typename Source::Rows;
    using Depth = typename Source::Columns;
    static constexpr bool ALONG_K = Source::ALONG_COLUMNS;
    static constexpr int VECTOR = common_divisor(smaller(Source::VECTOR, WIDEST_VECTOR), ALONG_K ? TILE_K : ROWS);
    using Map = ThreadMap<ROWS, TILE_K, THREADS, ALONG_K, VECTOR>;

    Map map;
    Place rows[Map::ROW_PASSES];
    const Element* starts[Map::ROW_PASSES];

    DEVICE TileReader(const Element* data, Unsigned batch, Unsigned first_row, unsigned thread) : map(thread) {
#pragma unroll
        for (int i = 0; i < Map::ROW_PASSES; ++i) {
            rows[i] = Source::matrix(batch) + clamped_place<Rows, ROWS, ALONG_K ? 1 : VECTOR>(first_row + map.row(i));
            // Evenly spaced rows share one pointer, and differ by the load's immediate offset.
            const bool shares = i > 0 && EVENLY_SPACED<Rows, ROWS>;
            starts[i] = shares ? starts[0] + Map(0).row(i) * Rows::INNER_STRIDE : pinned(data + rows[i].offset);
        }
    }

    // Calls visit(i, j, address, valid) for each vector of the thread's share in the tile at `first_k`.
    template <class Visit> DEVICE void each(Unsigned first_k, Visit&& visit) const {
        constexpr bool SPLITS = Depth::splits(TILE_K);
        const Place outer = SPLITS ? Depth::at(first_k) : Place{};
#pragma unroll
        for (int j = 0; j < Map::COLUMN_PASSES; ++j) {
            // A thread's columns are a base plus a constant, which becomes the load's immediate offset.
            const int step = j % Map::COLUMN_RUN;
            const unsigned base = map.column(j - step);
            constexpr bool RUN_SPLITS = Depth::splits(Map::COLUMN_RUN) && TILE_K % Map::COLUMN_RUN == 0;
            const Unsigned start = (SPLITS ? 0 : first_k) + base + (RUN_SPLITS ? 0 : step);
            const Place moving = outer + Depth::template at<SPLITS ? TILE_K : 0>(start);
            const Place fixed = Depth::template at<Map::COLUMN_RUN>(RUN_SPLITS ? step : 0);
            const bool in_depth = on_axis<Depth, TILE_K>(first_k + base + step);
#pragma unroll
            for (int i = 0; i < Map::ROW_PASSES; ++i)
                visit(i, j, starts[i] + moving.offset + fixed.offset,
                      in_depth & Source::holds(rows[i] + moving + fixed));
        }
    }
};
