// Takes sums out of a matrix instruction's layout, in which a lane holds few neighbours.

#include "arch/matrix.hip"
#include "tiles/thread_map.hip"

// A row of COUNT fragments in shared memory, as [row][column] or the other way round.
template <class I, int COUNT, bool TRANSPOSED = false> struct FragmentTable {
    static constexpr int HEIGHT = TRANSPOSED ? COUNT * I::N : I::M, WIDTH = TRANSPOSED ? I::M : COUNT * I::N;
    static constexpr int RUN = TRANSPOSED ? 1 : I::D_RUN, PITCH = WIDTH + 4 * RUN, SIZE = HEIGHT * PITCH;

    static DEVICE void fill(Acc* table, const typename I::Finished* sums, unsigned lane) {
#pragma unroll
        for (int f = 0; f < COUNT; ++f) {
#pragma unroll
            for (int e = 0; e < I::D_SLOTS; e += RUN) {
                const Cell cell = I::d_cell(lane, e);
                const unsigned column = f * I::N + cell.column;
                store(table + (TRANSPOSED ? column * PITCH + cell.row : cell.row * PITCH + column),
                      gather<RUN>(sums[f].at + e));
            }
        }
    }

    // Passes the sums through a table of the warp's own, and along its lines to a sink, from (line, place) on.
    template <class Sink>
    static DEVICE void write(const Sink& sink, Unsigned line, Unsigned place, const typename I::Finished* sums,
                             Acc* table, unsigned lane) {
        constexpr int VECTOR = smaller(Sink::VECTOR, WIDEST<Acc>);
        using Map = ThreadMap<HEIGHT, WIDTH, I::LANES, true, VECTOR>;
        constexpr int ACROSS = Map::COLUMN_PASSES, BATCH = smaller(Map::ROW_PASSES, 8);
        const Map map(lane);
        sync_warp();
        fill(table, sums, lane);
        sync_warp();
#pragma unroll 1
        for (int first = 0; first < Map::ROW_PASSES; first += BATCH) {
            const auto each = [&](auto&& visit) {
#pragma unroll
                for (int slot = 0; slot < BATCH * ACROSS; ++slot) {
                    const int i = first + slot / ACROSS, j = slot % ACROSS;
                    const bool mine = (Map::ROW_PASSES % BATCH == 0 || i < Map::ROW_PASSES) & map.has(i, j);
                    visit(slot, map.row(i), map.column(j), mine);
                }
            };
            decltype(sink.template inputs<VECTOR>(0, 0, true)) inputs[BATCH * ACROSS];
            each([&](int slot, unsigned row, unsigned column, bool mine) {
                inputs[slot] = sink.template inputs<VECTOR>(line + row, place + column, mine);
            });
            each([&](int slot, unsigned row, unsigned column, bool mine) {
                const Acc* const cell = table + row * PITCH + column;
                if (mine) sink.put(line + row, place + column, load<VECTOR>(cell), inputs[slot]);
            });
        }
    }
};

// Sends a row of COUNT fragments to a sink, STORE_FRAGMENTS at a time. (m, n) is its first element.
template <class I, int STORE_FRAGMENTS, int COUNT, class Sink>
DEVICE void write_fragments(const Sink& sink, Unsigned m, Unsigned n, const typename I::Finished (&sums)[COUNT],
                            Acc* table, unsigned lane) {
#pragma unroll
    for (int f = 0; f < COUNT; f += STORE_FRAGMENTS)
        FragmentTable<I, STORE_FRAGMENTS>::write(sink, m, n + f * I::N, sums + f, table, lane);
}

// A block's warps have filled transposed tables with LAYERS partial sums of a tile, whose rows are the fragments'
// columns. This adds the layers in order, and sends HEIGHT rows to a sink. (m, n) is the tile's first element.
template <class Table, int HEIGHT, int WIDTH, int LAYERS, int THREADS, class Sink>
DEVICE void write_layers(const Sink& sink, Unsigned m, Unsigned n, const Acc* tables, unsigned thread) {
    constexpr int VECTOR = smaller(Sink::VECTOR, WIDEST<Acc>), PER_ROW = WIDTH / VECTOR;
    constexpr int LAYER = WIDTH / Table::WIDTH * Table::SIZE;
#pragma unroll 1
    for (unsigned index = thread; index < HEIGHT * PER_ROW; index += THREADS) {
        const unsigned row = index / PER_ROW, column = index % PER_ROW * VECTOR;
        const Acc* const cell =
            tables + column / Table::WIDTH * Table::SIZE + row * Table::PITCH + column % Table::WIDTH;
        Vector<Acc, VECTOR> total = {};
#pragma unroll 8
        for (int layer = 0; layer < LAYERS; ++layer) total += load<VECTOR>(cell + layer * LAYER);
        sink.put(m + row, n + column, total);
    }
}
