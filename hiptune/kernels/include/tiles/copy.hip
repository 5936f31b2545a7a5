// Copies a tile from one view to another, with zeros for padding and for whatever lies past the source's end.

#include "tiles/thread_map.hip"
#include "tiles/view.hip"

template <class From_, class To_> struct Copy {
    using From = From_;
    using To = To_;
};

// One side of a copy: a block's walk over its tile of a view.
template <class Side, int ROWS, int COLUMNS, int THREADS, int VECTOR, int LANES = 0> struct TileWalk {
    using Map = ThreadMap<ROWS, COLUMNS, THREADS, Side::ALONG_COLUMNS, VECTOR, LANES>;

    // Calls visit(i, j, row, column, offset, valid) for each vector of this thread's share.
    template <class Visit>
    static DEVICE void each(unsigned thread, const RowRun& rows, Unsigned first_column, Visit&& visit) {
        using Rows = typename Side::Rows;
        const Unsigned end = RUN_TIME<Rows> ? rows.end : Unsigned(Rows::EXTENT);
        const Map map(thread);
#pragma unroll
        for (int i = 0; i < Map::ROW_PASSES; ++i) {
#pragma unroll
            for (int j = 0; j < Map::COLUMN_PASSES; ++j) {
                const Unsigned row = rows.first + map.row(i), column = first_column + map.column(j);
                const Place place = Side::matrix(rows.batch) + row_place<Rows>(rows, row) + Side::Columns::at(column);
                const bool inside = (row < end) & (column < Unsigned(Side::Columns::EXTENT));
                if (map.has(i, j))
                    visit(i, j, map.row(i), map.column(j), place.offset, inside & Side::holds(place));
            }
        }
    }
};

// LANES threads, if given, stand side by side in the destination. No vector is wider than WIDTH.
template <class C, int ROWS, int COLUMNS, int THREADS, int WIDTH, int LANES = 0> struct TileCopy {
    using From = typename C::From;
    using To = typename C::To;
    using Element = typename To::Element;
    static constexpr Unsigned ROW_TILES = ceil_div(To::Rows::EXTENT, ROWS);
    static constexpr Unsigned COLUMN_TILES = ceil_div(To::Columns::EXTENT, COLUMNS);
    static constexpr long long BLOCKS = To::Batch::EXTENT * ROW_TILES * COLUMN_TILES;

    template <class Side> static CONSTANT int vector() {
        return common_divisor(smaller(Side::VECTOR, WIDTH), Side::ALONG_COLUMNS ? COLUMNS : ROWS);
    }

    // Run-time rows are those of one matrix, up to `end`. Blocks that have none do nothing.
    static DEVICE void run(Unsigned block, unsigned thread, const Element* from, Element* to, Unsigned end = 0,
                           const int* sources = nullptr) {
        constexpr bool COUNTED = RUN_TIME<typename To::Rows>;
        const Unsigned batch = COUNTED ? 0 : block / (ROW_TILES * COLUMN_TILES);
        const Unsigned row = block / COLUMN_TILES % ROW_TILES * ROWS, column = block % COLUMN_TILES * COLUMNS;
        if (COUNTED && block / COLUMN_TILES * ROWS >= end) return;
        const RowRun rows = {batch, row, end, sources};
        if constexpr (From::ALONG_COLUMNS == To::ALONG_COLUMNS) straight(thread, rows, column, from, to);
        else transposed(thread, rows, column, from, to);
    }

    static DEVICE void straight(unsigned thread, const RowRun& rows, Unsigned column, const Element* from,
                                Element* to) {
        constexpr int VECTOR = smaller(vector<From>(), vector<To>());
        using Reader = TileWalk<From, ROWS, COLUMNS, THREADS, VECTOR, LANES>;
        using Writer = TileWalk<To, ROWS, COLUMNS, THREADS, VECTOR, LANES>;
        Vector<Element, VECTOR> values[Reader::Map::ROW_PASSES][Reader::Map::COLUMN_PASSES];
        Reader::each(thread, rows, column, [&](int i, int j, unsigned, unsigned, Index offset, bool valid) {
            values[i][j] = load<VECTOR, true>(from + offset, valid);
        });
        Writer::each(thread, rows, column, [&](int i, int j, unsigned, unsigned, Index offset, bool valid) {
            if (valid) store(to + offset, values[i][j]);
        });
    }

    // Turns the tile in shared memory, where an odd pitch keeps both directions off each other's banks.
    static DEVICE void transposed(unsigned thread, const RowRun& rows, Unsigned column, const Element* from,
                                  Element* to) {
        constexpr int PITCH = COLUMNS | 1, IN = vector<From>(), OUT = vector<To>();
        Element* const table = shared_memory<Element>();
        TileWalk<From, ROWS, COLUMNS, THREADS, IN>::each(
            thread, rows, column, [&](int, int, unsigned r, unsigned c, Index offset, bool valid) {
                const Vector<Element, IN> values = load<IN, true>(from + offset, valid);
#pragma unroll
                for (int e = 0; e < IN; ++e)
                    table[r * PITCH + c + e * (From::ALONG_COLUMNS ? 1 : PITCH)] = values.at[e];
            });
        __syncthreads();
        TileWalk<To, ROWS, COLUMNS, THREADS, OUT, LANES>::each(
            thread, rows, column, [&](int, int, unsigned r, unsigned c, Index offset, bool valid) {
                Vector<Element, OUT> values;
#pragma unroll
                for (int e = 0; e < OUT; ++e) values.at[e] = table[r * PITCH + c + e * (To::ALONG_COLUMNS ? 1 : PITCH)];
                if (valid) store(to + offset, values);
            });
    }
};

// A copy as a job for run_block(), from one of a launch's two operands.
template <class Copied, bool OF_SECOND, int ROWS, int COLUMNS, int THREADS> struct Repack {
    using Element = typename Copied::To::Element;
    using Tiles = TileCopy<Copied, ROWS, COLUMNS, THREADS, WIDEST<Element>>;
    static constexpr long long BLOCKS = Tiles::BLOCKS;

    static DEVICE void run(Unsigned block, const void* first, const void* second, void* to) {
        Tiles::run(block, thread_index<THREADS>(), static_cast<const Element*>(OF_SECOND ? second : first),
                   static_cast<Element*>(to));
    }

    // Or on its own, for run-time rows.
    static DEVICE void run(Unsigned block, const void* from, void* to, Unsigned end, const int* sources) {
        Tiles::run(block, thread_index<THREADS>(), static_cast<const Element*>(from), static_cast<Element*>(to), end,
                   sources);
    }
};

template <class Job> using Itself = Job;
