// Finds a thread's share of one operand's tiles in global memory, whatever view they come through.
// SCALAR_BASE is for AMD, whose loads can add a lane's 32-bit offset to an address that the whole wave shares.
// Constant: TILE_K.

#include "tiles/thread_map.hip"
#include "tiles/view.hip"

template <class Source, int ROWS, int THREADS, int WIDEST_VECTOR, bool SCALAR_BASE = false> struct TileReader {
    using Element = typename Source::Element;
    using Rows = typename Source::Rows;
    using Depth = typename Source::Columns;
    static constexpr bool ALONG_K = Source::ALONG_COLUMNS;
    static constexpr int VECTOR = common_divisor(smaller(Source::VECTOR, WIDEST_VECTOR), ALONG_K ? TILE_K : ROWS);
    using Map = ThreadMap<ROWS, TILE_K, THREADS, ALONG_K, VECTOR>;
    // In a plain matrix, the shared address is a tile's corner, and the offsets are the same for every tile.
    static constexpr long long ROW_BYTES = Rows::INNER_STRIDE * sizeof(Element);
    static constexpr long long COLUMN_BYTES = Depth::INNER_STRIDE * sizeof(Element);
    static constexpr bool FROM_CORNER = SCALAR_BASE && EVENLY_SPACED<Rows, ROWS> && EVENLY_SPACED<Depth, TILE_K> &&
        ROW_BYTES >= 0 && COLUMN_BYTES >= 0 && ROWS * ROW_BYTES + TILE_K * COLUMN_BYTES < 1LL << 32;

    Map map;
    const Element* corner;
    Place rows[Map::ROW_PASSES];
    const Element* starts[Map::ROW_PASSES];

    DEVICE TileReader(const Element* data, const RowRun& run, unsigned thread)
        : map(thread), corner(FROM_CORNER ? data + (Source::matrix(run.batch) + Rows::at(run.first)).offset : nullptr) {
#pragma unroll
        for (int i = 0; i < Map::ROW_PASSES; ++i) {
            rows[i] = Source::matrix(run.batch) +
                      clamped_place<Rows, ROWS, ALONG_K ? 1 : VECTOR>(run, run.first + map.row(i));
            // Evenly spaced rows share one pointer, and differ by the load's immediate offset.
            const bool shares = i > 0 && EVENLY_SPACED<Rows, ROWS>;
            starts[i] = shares ? starts[0] + Map(0).row(i) * Rows::INNER_STRIDE : pinned(data + rows[i].offset);
        }
    }

    // Calls visit(i, j, address, valid) for each vector of the thread's share in the tile at `first_k`.
    template <class Visit> DEVICE void each(Unsigned first_k, Visit&& visit) const {
        constexpr bool SPLITS = Depth::splits(TILE_K);
        const Place outer = SPLITS ? Depth::at(first_k) : Place{};
        const unsigned own_bytes = FROM_CORNER ? from_here(bytes_from_corner(map, 0, 0)) : 0;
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
            for (int i = 0; i < Map::ROW_PASSES; ++i) {
                const Element* address = starts[i] + moving.offset + fixed.offset;
                if constexpr (FROM_CORNER) {
                    const char* const tile = reinterpret_cast<const char*>(corner + outer.offset);
                    address = reinterpret_cast<const Element*>(tile + (own_bytes + bytes_from_corner(Map(0), i, j)));
                }
                visit(i, j, address, in_depth & Source::holds(rows[i] + moving + fixed));
            }
        }
    }

    static DEVICE unsigned bytes_from_corner(const Map& map, int i, int j) {
        return map.row(i) * unsigned(ROW_BYTES) + map.column(j) * unsigned(COLUMN_BYTES);
    }
};
