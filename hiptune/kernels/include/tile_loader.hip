// Moves one operand's tiles from global to shared memory for the FMA loop, whatever view they come through.
// In shared memory a tile lies as [k][row] and holds Acc, so a thread reads its values for one k as vectors.
// Constants: TILE_K, FETCH.

#include "spread.hip"
#include "view.hip"

enum Fetch { PLAIN, READ_ONLY, ASYNC };

template <class Source, int ROWS, int THREADS> struct TileLoader {
    using Rows = typename Source::Rows;
    using Depth = typename Source::Columns;
    static constexpr bool ALONG_K = Source::ALONG_COLUMNS;
    static constexpr int VECTOR = common_divisor(smaller(Source::VECTOR, WIDEST<Acc>), ALONG_K ? TILE_K : ROWS);
    // An asynchronous copy can neither transpose a vector nor widen it. Such tiles pass through registers.
    static constexpr bool DIRECT = FETCH == ASYNC && sizeof(T) == sizeof(Acc) && (!ALONG_K || VECTOR == 1);
    using Share = Spread<ROWS, TILE_K, THREADS, ALONG_K, VECTOR>;

    // Threads that run along k store to different lines at once. Each group of lines therefore starts an odd
    // multiple of SKEW values after the last, which spreads those stores across the banks.
    static constexpr int PITCH = round_up(ROWS, WIDEST<Acc>), GROUP = ALONG_K ? VECTOR : 1;
    static constexpr int SKEW = WIDEST<Acc> * (TILE_K / GROUP <= 2 ? 4 : TILE_K / GROUP <= 4 ? 2 : 1);
    static constexpr int GROUP_PITCH = ALONG_K ? (ceil_div(GROUP * PITCH, SKEW) | 1) * SKEW : PITCH;
    static constexpr int SIZE = TILE_K / GROUP * GROUP_PITCH;

    static DEVICE unsigned line(unsigned k) { return k / GROUP * GROUP_PITCH + k % GROUP * PITCH; }

    Share share;
    Place rows[Share::ROW_PASSES];
    const T* starts[Share::ROW_PASSES];
    Vector<T, VECTOR> staged[Share::ROW_PASSES][Share::COLUMN_PASSES];

    DEVICE TileLoader(const T* data, Unsigned batch, Unsigned first_row, unsigned thread) : share(thread) {
#pragma unroll
        for (int i = 0; i < Share::ROW_PASSES; ++i) {
            rows[i] = Source::matrix(batch) + clamped_place<Rows, ROWS, ALONG_K ? 1 : VECTOR>(first_row + share.row(i));
            // Evenly spaced rows share one pointer, and differ by the load's immediate offset.
            const bool shares = i > 0 && EVENLY_SPACED<Rows, ROWS>;
            starts[i] = shares ? starts[0] + Share(0).row(i) * Rows::INNER_STRIDE : pinned(data + rows[i].offset);
        }
    }

    // Starts reading the tile at `first_k`, which is to lie at `tile`.
    DEVICE void fetch(Unsigned first_k, Acc* tile) {
        constexpr bool SPLITS = Depth::splits(TILE_K);
        const Place outer = SPLITS ? Depth::at(first_k) : Place{};
#pragma unroll
        for (int j = 0; j < Share::COLUMN_PASSES; ++j) {
            // A thread's columns are a base plus a constant, which becomes the load's immediate offset.
            const int step = j % Share::COLUMN_RUN;
            const unsigned base = share.column(j - step);
            constexpr bool RUN_SPLITS = Depth::splits(Share::COLUMN_RUN) && TILE_K % Share::COLUMN_RUN == 0;
            const Unsigned start = (SPLITS ? 0 : first_k) + base + (RUN_SPLITS ? 0 : step);
            const Place moving = outer + Depth::template at<SPLITS ? TILE_K : 0>(start);
            const Place fixed = Depth::template at<Share::COLUMN_RUN>(RUN_SPLITS ? step : 0);
            const bool in_depth = on_axis<Depth, TILE_K>(first_k + base + step);
#pragma unroll
            for (int i = 0; i < Share::ROW_PASSES; ++i) {
                const T* from = starts[i] + moving.offset + fixed.offset;
                const bool valid = in_depth & Source::holds(rows[i] + moving + fixed);
                if constexpr (!DIRECT) staged[i][j] = load<VECTOR, FETCH != PLAIN>(from, valid & share.has(i, j));
                else if (share.has(i, j)) copy_async<sizeof(T) * VECTOR>(slot(tile, i, j), from, valid);
            }
        }
    }

    // Stores what fetch() left in registers.
    DEVICE void deposit(Acc* tile) const {
        if constexpr (!DIRECT) {
#pragma unroll
            for (int j = 0; j < Share::COLUMN_PASSES; ++j) {
#pragma unroll
                for (int i = 0; i < Share::ROW_PASSES; ++i) {
                    if (!share.has(i, j)) continue;
                    const Vector<Acc, VECTOR> values = widen(staged[i][j]);
                    if constexpr (ALONG_K) {
#pragma unroll
                        for (int e = 0; e < VECTOR; ++e) slot(tile, i, j)[e * PITCH] = values.at[e];
                    } else {
                        store(slot(tile, i, j), values);
                    }
                }
            }
        }
    }

    DEVICE Acc* slot(Acc* tile, int i, int j) const {
        const int step = line(Share(0).column(j)) + Share(0).row(i);
        return tile + (line(share.column(0)) + share.row(0)) + step;
    }
};
