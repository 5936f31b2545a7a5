// Moves one operand's tiles into shared memory as they are, and from there into an instruction's fragments.
//
// A tile lies as [row][k], with the 16-byte chunks of each line swizzled across the banks. NVIDIA can also read
// fragments from [k][row], so there a tile keeps its direction in memory and is copied asynchronously. On AMD
// every tile passes through registers, where a thread turns its part if need be.
// Constant: TILE_K.

#include "arch/matrix.hip"
#include "loops/tile_reader.hip"

template <class I, class Source, int ROWS, int THREADS> struct MmaLoader {
    using Element = typename Source::Element;
    using Stored = Element;
    using Reader = TileReader<Source, ROWS, THREADS, WIDEST<Element>>;
    using Map = typename Reader::Map;
    using Word = typename I::Word;
    static constexpr int VECTOR = Reader::VECTOR, CHUNK = WIDEST<Element>, CHUNKS = TILE_K / CHUNK;
    static constexpr bool DIRECT = I::NVIDIA && VECTOR * sizeof(Element) >= 4, K_MAJOR = Reader::ALONG_K || !DIRECT;
    // Lines of [k][row] start an odd number of bank groups apart.
    static constexpr int BANK_GROUP = sizeof(Element) == 8 ? 4 : 8, PITCH = ((ROWS / BANK_GROUP) | 1) * BANK_GROUP;
    static constexpr int SIZE = K_MAJOR ? ROWS * TILE_K : PITCH * TILE_K;
    // A step covers as many instructions as one wide read feeds.
    static constexpr int INSTRUCTIONS = I::NVIDIA ? 1 : ceil_div(CHUNK, I::RUN), STEP = INSTRUCTIONS * I::K;

    // Rows that are PERIOD apart are swizzled alike.
    static constexpr int PERIOD = 8;
    static DEVICE unsigned offset(unsigned row, unsigned k) {
        if constexpr (!K_MAJOR) return k * PITCH + row;
        constexpr unsigned SWIZZLED = smaller(CHUNKS, 8), SCALE = I::NVIDIA && sizeof(Element) == 8 ? 2 : 1;
        const unsigned swizzle = row * SCALE / (8 / SWIZZLED) % SWIZZLED;
        return row * TILE_K + (k ^ (swizzle * CHUNK));
    }

    // Whole words stay whole, or the compiler would take each pair of halves apart and join it again.
    static constexpr bool WORDWISE = Reader::ALONG_K && VECTOR >= I::PACK;
    using Unit = Choose<WORDWISE, Word, Element>;
    static constexpr int UNITS = WORDWISE ? VECTOR / I::PACK : VECTOR;

    Reader reader;
    Vector<Unit, UNITS> staged[Map::ROW_PASSES][Map::COLUMN_PASSES];

    DEVICE MmaLoader(const Element* data, Unsigned batch, Unsigned first_row, unsigned thread)
        : reader(data, batch, first_row, thread) {}

    DEVICE void load_global(Unsigned first_k, Element* tile) {
        reader.each(first_k, [&](int i, int j, const Element* from, bool valid) {
            const bool mine = reader.map.has(i, j);
            if constexpr (!DIRECT) staged[i][j] = load<UNITS>(reinterpret_cast<const Unit*>(from), valid & mine);
            else if (mine) copy_async<sizeof(Element) * VECTOR>(slot(tile, i, j), from, valid);
        });
    }

    DEVICE void store_shared(Element* tile) const {
        constexpr int RUN = common_divisor(Map::COLUMN_RUN, CHUNK);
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
#pragma unroll
        for (int e = 0; e < VECTOR; ++e) {
            Vector<Element, RUN> run;
#pragma unroll
            for (int k = 0; k < RUN; ++k) run.at[k] = staged[i][j + k].at[e];
            store(tile + offset(reader.map.row(i) + e, reader.map.column(j)), run);
        }
    }

    DEVICE Element* slot(Element* tile, int i, int j) const {
        const unsigned rows = Map(0).row(i), column = reader.map.column(j);
        if (K_MAJOR && rows % PERIOD != 0) return tile + offset(reader.map.row(i), column);
        return tile + offset(reader.map.row(0), column) + offset(rows, 0);
    }

    // Reads one step's fragments of A or B, for the COUNT instructions whose rows follow `first_row`.
    template <class Fragment, int COUNT>
    static DEVICE void read(const Element* tile, unsigned first_row, int step, unsigned lane,
                            Fragment (&to)[COUNT][INSTRUCTIONS]) {
        constexpr int LANE_ROWS = sizeof(Fragment) / sizeof(typename I::B);
        if constexpr (!I::NVIDIA) read_runs(tile, first_row, step * STEP, lane, to);
        else if constexpr (sizeof(Element) == 2 || (sizeof(Element) == 4 && K_MAJOR))
            read_matrices<LANE_ROWS>(tile, first_row, step * STEP, lane, to);
        else read_cells<LANE_ROWS>(tile, first_row, step * STEP, lane, to);
    }

    template <class Fragment, int COUNT>
    static DEVICE void read_runs(const Element* tile, unsigned first_row, int k, unsigned lane,
                                 Fragment (&to)[COUNT][INSTRUCTIONS]) {
        constexpr int LENGTH = INSTRUCTIONS * I::RUN;
#pragma unroll
        for (int f = 0; f < COUNT; ++f) {
            Word run[LENGTH / I::PACK];
#pragma unroll
            for (int e = 0; e < LENGTH; e += CHUNK) {
                const Element* const from = tile + offset(b_column<I>(lane), k + I::share(lane) * LENGTH + e);
                scatter(run + e / I::PACK, load_words<I, WIDEST<Word>>(from + (first_row + f * I::N) * TILE_K));
            }
#pragma unroll
            for (int n = 0; n < INSTRUCTIONS; ++n) set_run<I>(to[f][n], 0, run + n * I::WORDS);
        }
    }

    // One ldmatrix covers 16 rows by two chunks of k. A's words go down first, and B's along first.
    template <int LANE_ROWS, class Fragment, int COUNT>
    static DEVICE void read_matrices(const Element* tile, unsigned first_row, int k, unsigned lane,
                                     Fragment (&to)[COUNT][1]) {
        const unsigned low = lane / 8 % 2, high = lane / 16, line = lane % 8;
        const unsigned row = 8 * (LANE_ROWS == 2 ? low : high), column = k + CHUNK * (LANE_ROWS == 2 ? high : low);
        const Element* const start =
            tile + (K_MAJOR ? offset(row + line, column) + first_row * TILE_K : offset(first_row + row, column + line));
        constexpr int PER_FRAGMENT = 2 * LANE_ROWS, TOTAL = COUNT * PER_FRAGMENT;
        for_each_index<ceil_div(TOTAL, 4)>([&](auto index) {
            constexpr int FIRST = 4 * decltype(index)::VALUE, N = smaller(4, TOTAL - FIRST);
            const auto words = load_matrices<N, !K_MAJOR>(start + offset(4 * FIRST, 0), lane);
#pragma unroll
            for (int w = 0; w < N; ++w)
                to[(FIRST + w) / PER_FRAGMENT][0].at[w % PER_FRAGMENT] = I::rounded(bit_cast<Word>(words.at[w]));
        });
    }

    template <int LANE_ROWS, class Fragment, int COUNT>
    static DEVICE void read_cells(const Element* tile, unsigned first_row, int k, unsigned lane,
                                  Fragment (&to)[COUNT][1]) {
#pragma unroll
        for (int e = 0; e < LANE_ROWS * I::WORDS; ++e) {
            const Cell cell = I::a_cell(lane, LANE_ROWS == 2 ? e : 2 * e);
            const Element* const start = tile + offset(cell.row, k + cell.column) + first_row * (K_MAJOR ? TILE_K : 1);
#pragma unroll
            for (int f = 0; f < COUNT; ++f) to[f][0].at[e] = I::rounded(start[offset(8 * LANE_ROWS * f, 0)]);
        }
    }
};
