// Takes sums out of a matrix instruction's layout, in which a lane holds few neighbours.

#include "matrix.hip"
#include "spread.hip"

// A row of COUNT fragments in shared memory, as [row][column] or the other way round.
template <class I, int COUNT, bool TRANSPOSED = false> struct FragmentTable {
    static constexpr int HEIGHT = TRANSPOSED ? COUNT * I::N : I::M, WIDTH = TRANSPOSED ? I::M : COUNT * I::N;
    static constexpr int PITCH = WIDTH + (I::NVIDIA && !TRANSPOSED ? 8 : 4), SIZE = HEIGHT * PITCH;

    static DEVICE void fill(Acc* table, const typename I::D* sums, unsigned lane) {
        constexpr int RUN = I::NVIDIA && !TRANSPOSED ? 2 : 1;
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

    // Passes the sums through a table of the warp's own, and calls put(line, place, vector) along its lines.
    template <int WIDEST_VECTOR, class Put>
    static DEVICE void write(Acc* table, const typename I::D* sums, unsigned lane, Put&& put) {
        constexpr int VECTOR = smaller(WIDEST_VECTOR, WIDEST<Acc>);
        using Share = Spread<HEIGHT, WIDTH, I::LANES, true, VECTOR>;
        const Share share(lane);
        sync_warp();
        fill(table, sums, lane);
        sync_warp();
#pragma unroll 4
        for (int i = 0; i < Share::ROW_PASSES; ++i) {
#pragma unroll
            for (int j = 0; j < Share::COLUMN_PASSES; ++j)
                if (share.has(i, j))
                    put(share.row(i), share.column(j), load<VECTOR>(table + share.row(i) * PITCH + share.column(j)));
        }
    }
};

// Sends a row of COUNT fragments to a sink, WRITTEN at a time. (m, n) is its first element.
template <class I, int WRITTEN, int COUNT, class Sink>
DEVICE void write_fragments(const Sink& sink, Unsigned m, Unsigned n, const typename I::D (&sums)[COUNT], Acc* table,
                            unsigned lane) {
#pragma unroll
    for (int f = 0; f < COUNT; f += WRITTEN) {
        FragmentTable<I, WRITTEN>::template write<Sink::VECTOR>(
            table, sums + f, lane,
            [&](unsigned row, unsigned column, auto values) { sink.put(m + row, n + f * I::N + column, values); });
    }
}
