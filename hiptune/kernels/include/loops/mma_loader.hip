// Moves one operand's tiles from global to shared memory, for a matrix instruction.
//
// With ASYNC_COPY, vectors of 4 bytes or more are copied directly, and the tile keeps its direction in memory. All
// others, and 8-bit tiles that ldmatrix would have to transpose, pass through registers, where a thread transposes
// its part unless that runs along k.
//
// A layout places a tile in SIZE elements. It has:
//   offset(row, k)    which grows evenly between rows that are a multiple of PERIOD apart
//   storing_order()   the place that a thread takes in the thread map
//   read()            one step's fragments of A or B, for the instructions whose rows follow `first_row`. A step is
//                     INSTRUCTIONS deep.
// Constants: TILE_K, ASYNC_COPY.

#include "loops/mma_layout_amd.hip"
#include "loops/mma_layout_nvidia.hip"
#include "loops/tile_reader.hip"

template <class I, class Source, int ROWS, int THREADS> struct MmaLoader {
    using Element = typename Source::Element;
    using Stored = Element;
    using Reader = TileReader<Source, ROWS, THREADS, WIDEST<Element>, !ASYNC_COPY>;
    using Map = typename Reader::Map;
    static constexpr int VECTOR = Reader::VECTOR;
    static constexpr bool DIRECT =
        ASYNC_COPY && VECTOR * sizeof(Element) >= 4 && (Reader::ALONG_K || sizeof(Element) > 1);
    using Layout = Choose<I::LDMATRIX, LineLayout<I, Element, ROWS, Reader::ALONG_K || !DIRECT>,
                          ChunkLayout<I, Element, ROWS, Reader::ALONG_K, VECTOR>>;
    static constexpr int SIZE = Layout::SIZE;

    // Whole words stay whole, or the compiler would take each pair of halves apart and join it again.
    using Unit = Choose<(VECTOR >= I::PACK), typename I::Word, Element>;
    static constexpr int UNITS = VECTOR * sizeof(Element) / sizeof(Unit);

    Reader reader;
    Vector<Unit, UNITS> staged[Map::ROW_PASSES][Map::COLUMN_PASSES];

    DEVICE MmaLoader(const Element* data, const RowRun& rows, unsigned thread)
        : reader(data, rows, Layout::template storing_order<Map>(thread)) {}

    DEVICE void load_global(Unsigned first_k, Element* tile) {
        reader.each(first_k, [&](int i, int j, const Element* from, bool valid) {
            const bool mine = reader.map.has(i, j);
            if constexpr (!DIRECT) staged[i][j] = load<UNITS>(reinterpret_cast<const Unit*>(from), valid & mine);
            else if (mine) copy_async<sizeof(Element) * VECTOR>(slot(tile, i, j), from, valid);
        });
    }

    DEVICE void store_shared(Element* tile) const {
        constexpr int RUN = common_divisor(Map::COLUMN_RUN, WIDEST<Element>);
#pragma unroll
        for (int j = 0; j < (DIRECT ? 0 : Map::COLUMN_PASSES); j += RUN) {
#pragma unroll
            for (int i = 0; i < Map::ROW_PASSES; ++i) {
                if (!reader.map.has(i, j)) continue;
                if constexpr (Reader::ALONG_K) store(reinterpret_cast<Unit*>(slot(tile, i, j)), staged[i][j]);
                else store_transposed<RUN>(tile, i, j);
            }
        }
    }

    template <int RUN> DEVICE void store_transposed(Element* tile, int i, int j) const {
        Vector<Element, VECTOR> lines[RUN];
#pragma unroll
        for (int k = 0; k < RUN; ++k)
            lines[k] = bit_cast<Vector<Element, VECTOR>>(from_here(bit_cast<Bytes<sizeof lines[0]>>(staged[i][j + k])));
#pragma unroll
        for (int e = 0; e < VECTOR; ++e) {
            Vector<Element, RUN> run;
#pragma unroll
            for (int k = 0; k < RUN; ++k) run.at[k] = lines[k].at[e];
            store(tile + Layout::offset(reader.map.row(i) + e, reader.map.column(j)), run);
        }
    }

    DEVICE Element* slot(Element* tile, int i, int j) const {
        const unsigned rows = Map(0).row(i), column = reader.map.column(j);
        if (rows % Layout::PERIOD != 0) return tile + Layout::offset(reader.map.row(i), column);
        return tile + Layout::offset(reader.map.row(0), column) + Layout::offset(rows, 0);
    }
};
