// Moves one operand's tiles from global to shared memory for the FMA loop.
// In shared memory a tile lies as [k][row] and holds Acc, so a thread reads its values for one k as vectors.
// Constants: TILE_K, FETCH.

#include "tile_reader.hip"

enum Fetch { PLAIN, READ_ONLY, ASYNC };

template <class Source, int ROWS, int THREADS> struct TileLoader {
    using Reader = TileReader<Source, ROWS, THREADS, WIDEST<Acc>>;
    using Share = typename Reader::Share;
    static constexpr bool ALONG_K = Reader::ALONG_K;
    static constexpr int VECTOR = Reader::VECTOR;
    // An asynchronous copy can neither transpose a vector nor widen it. Such tiles pass through registers.
    static constexpr bool DIRECT = FETCH == ASYNC && sizeof(T) == sizeof(Acc) && (!ALONG_K || VECTOR == 1);

    // Threads that run along k store to different lines at once. Each group of lines therefore starts an odd
    // multiple of SKEW values after the last, which spreads those stores across the banks.
    static constexpr int PITCH = round_up(ROWS, WIDEST<Acc>), GROUP = ALONG_K ? VECTOR : 1;
    static constexpr int SKEW = WIDEST<Acc> * (TILE_K / GROUP <= 2 ? 4 : TILE_K / GROUP <= 4 ? 2 : 1);
    static constexpr int GROUP_PITCH = ALONG_K ? (ceil_div(GROUP * PITCH, SKEW) | 1) * SKEW : PITCH;
    static constexpr int SIZE = TILE_K / GROUP * GROUP_PITCH;

    static DEVICE unsigned line(unsigned k) { return k / GROUP * GROUP_PITCH + k % GROUP * PITCH; }

    Reader reader;
    Vector<T, VECTOR> staged[Share::ROW_PASSES][Share::COLUMN_PASSES];

    DEVICE TileLoader(const T* data, Unsigned batch, Unsigned first_row, unsigned thread)
        : reader(data, batch, first_row, thread) {}

    DEVICE void fetch(Unsigned first_k, Acc* tile) {
        reader.each(first_k, [&](int i, int j, const T* from, bool valid) {
            if constexpr (!DIRECT) staged[i][j] = load<VECTOR, FETCH != PLAIN>(from, valid & reader.share.has(i, j));
            else if (reader.share.has(i, j)) copy_async<sizeof(T) * VECTOR>(slot(tile, i, j), from, valid);
        });
    }

    DEVICE void deposit(Acc* tile) const {
        if constexpr (!DIRECT) {
#pragma unroll
            for (int j = 0; j < Share::COLUMN_PASSES; ++j) {
#pragma unroll
                for (int i = 0; i < Share::ROW_PASSES; ++i) {
                    if (!reader.share.has(i, j)) continue;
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
        return tile + (line(reader.share.column(0)) + reader.share.row(0)) + step;
    }
};
