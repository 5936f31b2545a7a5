// Moves one operand's tiles from global to shared memory for the FMA loop.
// In shared memory a tile lies as [k][row] and holds Acc, so a thread reads its values for one k as vectors.
// Quantized values are converted and scaled on the way.
// Constants: TILE_K, FETCH.

#include "loops/tile_reader.hip"
#include "tiles/weights.hip"

enum Fetch { PLAIN, READ_ONLY, ASYNC };

template <class Source, int ROWS, int THREADS> struct FmaLoader {
    using Element = typename Source::Element;
    using Reader = TileReader<Source, ROWS, THREADS, WIDEST<Acc>>;
    using Stored = Acc;
    using Map = typename Reader::Map;
    static constexpr bool ALONG_K = Reader::ALONG_K;
    static constexpr int VECTOR = Reader::VECTOR;
    // An asynchronous copy can neither transpose a vector nor widen it. Such tiles pass through registers.
    static constexpr bool DIRECT = FETCH == ASYNC && sizeof(Element) == sizeof(Acc) && (!ALONG_K || VECTOR == 1);

    // Threads that run along k store to different lines at once. Each group of lines therefore starts an odd
    // multiple of SKEW values after the last, which spreads those stores across the banks.
    static constexpr int PITCH = round_up(ROWS, WIDEST<Acc>), GROUP = ALONG_K ? VECTOR : 1;
    static constexpr int SKEW = WIDEST<Acc> * (TILE_K / GROUP <= 2 ? 4 : TILE_K / GROUP <= 4 ? 2 : 1);
    static constexpr int GROUP_PITCH = ALONG_K ? (ceil_div(GROUP * PITCH, SKEW) | 1) * SKEW : PITCH;
    static constexpr int SIZE = TILE_K / GROUP * GROUP_PITCH;

    static DEVICE unsigned line(unsigned k) { return k / GROUP * GROUP_PITCH + k % GROUP * PITCH; }

    Reader reader;
    Vector<Element, VECTOR> staged[Map::ROW_PASSES][Map::COLUMN_PASSES];
    Operand<Element> operand;
    RowRun rows;
    Unsigned staged_k;

    DEVICE FmaLoader(Operand<Element> operand, const RowRun& rows, unsigned thread)
        : reader(operand, rows, thread), operand(operand), rows(rows) {}

    DEVICE void load_global(Unsigned first_k, Acc* tile) {
        staged_k = first_k;
        reader.each(first_k, [&](int i, int j, const Element* from, bool valid) {
            const bool mine = reader.map.has(i, j);
            if constexpr (!DIRECT) staged[i][j] = load<VECTOR, FETCH != PLAIN>(from, valid & mine);
            else if (mine) copy_async<sizeof(Element) * VECTOR>(slot(tile, i, j), from, valid);
        });
    }

    DEVICE Vector<Acc, VECTOR> converted(int i, int j) const {
        Vector<Acc, VECTOR> values;
        if constexpr (!IS_QUANTIZED<Source>) values = widen(staged[i][j]);
        if constexpr (IS_QUANTIZED<Source> || !SAME<typename Source::Scales, void>) {
            const Unsigned k = staged_k + reader.map.column(j);
#pragma unroll
            for (int e = 0; e < VECTOR; ++e) {
                const unsigned row = reader.map.row(i) + (ALONG_K ? 0 : e);
                if constexpr (IS_QUANTIZED<Source>)
                    values.at[e] =
                        Source::group(operand, rows.batch, rows.first + row, k).weight(staged[i][j].at[e], k);
                else values.at[e] *= scale_at<typename Source::Scales, ROWS>(operand.scales, rows, row, k);
            }
        }
        return values;
    }

    DEVICE void store_shared(Acc* tile) const {
        if constexpr (!DIRECT) {
#pragma unroll
            for (int j = 0; j < Map::COLUMN_PASSES; ++j) {
#pragma unroll
                for (int i = 0; i < Map::ROW_PASSES; ++i) {
                    if (!reader.map.has(i, j)) continue;
                    const Vector<Acc, VECTOR> values = converted(i, j);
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
        const int step = line(Map(0).column(j)) + Map(0).row(i);
        return tile + (line(reader.map.column(0)) + reader.map.row(0)) + step;
    }
};
