// Moves one operand's tiles into shared memory as they are, and from there into an instruction's fragments.
//
// A tile lies as [row][k], with the 16-byte chunks of each line swizzled across the banks. NVIDIA can also read
// fragments from [k][row], so there a tile keeps its direction in memory and is copied asynchronously. On AMD
// every tile passes through registers, where a thread turns its part if need be.
// Constant: TILE_K.

#include "matrix.hip"
#include "tile_reader.hip"

template <class I, class Source, int ROWS, int THREADS> struct MatrixLoader {
    using Reader = TileReader<Source, ROWS, THREADS, WIDEST<T>>;
    using Share = typename Reader::Share;
    using Word = typename I::Word;
    static constexpr int VECTOR = Reader::VECTOR, CHUNK = WIDEST<T>, CHUNKS = TILE_K / CHUNK;
    static constexpr bool DIRECT = I::NVIDIA && VECTOR * sizeof(T) >= 4, K_MAJOR = Reader::ALONG_K || !DIRECT;
    // Lines of [k][row] start an odd number of bank groups apart.
    static constexpr int BANK_GROUP = sizeof(T) == 8 ? 4 : 8, PITCH = (ROWS / BANK_GROUP | 1) * BANK_GROUP;
    static constexpr int SIZE = K_MAJOR ? ROWS * TILE_K : PITCH * TILE_K;
    // A step covers as many instructions as one wide read feeds.
    static constexpr int INSTRUCTIONS = I::NVIDIA ? 1 : ceil_div(CHUNK, I::RUN), STEP = INSTRUCTIONS * I::K;

    // Rows that are PERIOD apart are swizzled alike.
    static constexpr int PERIOD = 8;
    static DEVICE unsigned offset(unsigned row, unsigned k) {
        if constexpr (!K_MAJOR) return k * PITCH + row;
        constexpr unsigned SWIZZLED = smaller(CHUNKS, 8), SCALE = I::NVIDIA && sizeof(T) == 8 ? 2 : 1;
        return row * TILE_K + (k ^ row * SCALE / (8 / SWIZZLED) % SWIZZLED * CHUNK);
    }

    // Whole words stay whole, or the compiler would take each pair of halves apart and join it again.
    static constexpr bool WORDWISE = Reader::ALONG_K && VECTOR >= I::PACK;
    using Unit = Choose<WORDWISE, Word, T>;
    static constexpr int UNITS = WORDWISE ? VECTOR / I::PACK : VECTOR;

    Reader reader;
    Vector<Unit, UNITS> staged[Share::ROW_PASSES][Share::COLUMN_PASSES];

    DEVICE MatrixLoader(const T* data, Unsigned batch, Unsigned first_row, unsigned thread)
        : reader(data, batch, first_row, thread) {}

    DEVICE void fetch(Unsigned first_k, T* tile) {
        reader.each(first_k, [&](int i, int j, const T* from, bool valid) {
            const bool mine = reader.share.has(i, j);
            if constexpr (!DIRECT) staged[i][j] = load<UNITS>(reinterpret_cast<const Unit*>(from), valid & mine);
            else if (mine) copy_async<sizeof(T) * VECTOR>(slot(tile, i, j), from, valid);
        });
    }

    DEVICE void deposit(T* tile) const {
        constexpr int RUN = common_divisor(Share::COLUMN_RUN, CHUNK);
#pragma unroll
        for (int j = 0; j < (DIRECT ? 0 : Share::COLUMN_PASSES); j += RUN) {
#pragma unroll
            for (int i = 0; i < Share::ROW_PASSES; ++i) {
                if (!reader.share.has(i, j)) continue;
                if constexpr (Reader::ALONG_K) store(reinterpret_cast<Unit*>(slot(tile, i, j)), staged[i][j]);
                else deposit_turned<RUN>(tile, i, j);
            }
        }
    }

    template <int RUN> DEVICE void deposit_turned(T* tile, int i, int j) const {
#pragma unroll
        for (int e = 0; e < VECTOR; ++e) {
            Vector<T, RUN> run;
#pragma unroll
            for (int k = 0; k < RUN; ++k) run.at[k] = staged[i][j + k].at[e];
            store(tile + offset(reader.share.row(i) + e, reader.share.column(j)), run);
        }
    }

    DEVICE T* slot(T* tile, int i, int j) const {
        const unsigned rows = Share(0).row(i), column = reader.share.column(j);
        if (K_MAJOR && rows % PERIOD) return tile + offset(reader.share.row(i), column);
        return tile + offset(reader.share.row(0), column) + offset(rows, 0);
    }

    // Reads one step's fragments of A or B, for the COUNT instructions whose rows follow `first_row`.
    template <class Fragment, int COUNT>
    static DEVICE void read(const T* tile, unsigned first_row, int step, unsigned lane,
                            Fragment (&to)[COUNT][INSTRUCTIONS]) {
        constexpr int LANE_ROWS = sizeof(Fragment) / sizeof(typename I::B);
        if constexpr (!I::NVIDIA) read_runs(tile, first_row, step * STEP, lane, to);
        else if constexpr (sizeof(T) == 2 || (sizeof(T) == 4 && K_MAJOR))
            read_matrices<LANE_ROWS>(tile, first_row, step * STEP, lane, to);
        else read_cells<LANE_ROWS>(tile, first_row, step * STEP, lane, to);
    }

    template <class Fragment, int COUNT>
    static DEVICE void read_runs(const T* tile, unsigned first_row, int k, unsigned lane,
                                 Fragment (&to)[COUNT][INSTRUCTIONS]) {
        constexpr int LENGTH = INSTRUCTIONS * I::RUN;
#pragma unroll
        for (int f = 0; f < COUNT; ++f) {
            Word run[LENGTH / I::PACK];
#pragma unroll
            for (int e = 0; e < LENGTH; e += CHUNK) {
                const T* const from = tile + offset(b_column<I>(lane), k + I::share(lane) * LENGTH + e);
                scatter(run + e / I::PACK, load_words<I, WIDEST<Word>>(from + (first_row + f * I::N) * TILE_K));
            }
#pragma unroll
            for (int n = 0; n < INSTRUCTIONS; ++n) set_run<I>(to[f][n], 0, run + n * I::WORDS);
        }
    }

    // One ldmatrix covers 16 rows by two chunks of k. A's words go down first, and B's along first.
    template <int LANE_ROWS, class Fragment, int COUNT>
    static DEVICE void read_matrices(const T* tile, unsigned first_row, int k, unsigned lane,
                                     Fragment (&to)[COUNT][1]) {
        const unsigned low = lane / 8 % 2, high = lane / 16, line = lane % 8;
        const unsigned row = 8 * (LANE_ROWS == 2 ? low : high), column = k + CHUNK * (LANE_ROWS == 2 ? high : low);
        const T* const start =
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
    static DEVICE void read_cells(const T* tile, unsigned first_row, int k, unsigned lane, Fragment (&to)[COUNT][1]) {
#pragma unroll
        for (int e = 0; e < LANE_ROWS * I::WORDS; ++e) {
            const Cell cell = I::a_cell(lane, LANE_ROWS == 2 ? e : 2 * e);
            const T* const start = tile + offset(cell.row, k + cell.column) + first_row * (K_MAJOR ? TILE_K : 1);
#pragma unroll
            for (int f = 0; f < COUNT; ++f) to[f][0].at[e] = I::rounded(start[offset(8 * LANE_ROWS * f, 0)]);
        }
    }
};
