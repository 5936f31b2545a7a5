// How a tile lies in shared memory (LDS) for MFMA and WMMA, and how a wave reads fragments from it.
//
// It lies as [chunk][row], where a chunk is 16 bytes of k. A fragment's lanes read neighbouring rows, which cover the
// banks evenly. The lanes that store a tile would all meet in one bank, so each group of 8 rows is shuffled by an XOR.
// They store VECTOR elements each, which are neighbours ALONG_K in global memory, or else along the rows.
// Constant: TILE_K.

#include "arch/matrix.hip"

template <class I, class Element, int ROWS, bool ALONG_K, int VECTOR> struct ChunkLayout {
    using Word = typename I::Word;
    static constexpr int CHUNK = WIDEST<Element>, SIZE = ROWS * TILE_K;
    // A step covers as many instructions as one wide read feeds.
    static constexpr int INSTRUCTIONS = ceil_div(CHUNK, I::RUN), LANE_CHUNKS = INSTRUCTIONS * I::RUN / CHUNK;
    static constexpr int PERIOD = ALONG_K ? 8 : 8 * VECTOR;

    static DEVICE unsigned chunk_offset(unsigned row, unsigned chunk) {
        constexpr unsigned SPREAD = ceil_div(8, TILE_K / CHUNK);
        const unsigned shuffle = ALONG_K ? chunk * SPREAD % 8 : row / 8 % smaller(VECTOR, 8);
        return (chunk * ROWS + (row ^ shuffle)) * CHUNK;
    }

    static DEVICE unsigned offset(unsigned row, unsigned k) { return chunk_offset(row, k / CHUNK) + k % CHUNK; }

    // A thread that transposes may hold only a part of each chunk. Then 8 lanes take neighbouring rows, and the next 8
    // take the next part of the same chunks, so that the lanes which store together fill all the banks.
    template <class Map> static DEVICE unsigned storing_order(unsigned thread) {
        constexpr unsigned PARTS = CHUNK / common_divisor(Map::COLUMN_RUN, CHUNK), BAND = PARTS * Map::LANES;
        if constexpr (ALONG_K || Map::LANES % 8 != 0 || Map::LINES % PARTS != 0) return thread;
        const unsigned line = thread / BAND * PARTS + thread / 8 % PARTS;
        return line * Map::LANES + thread % BAND / (8 * PARTS) * 8 + thread % 8;
    }

    template <class Fragment, int COUNT>
    static DEVICE void read(const Element* tile, unsigned first_row, int step, unsigned lane,
                            Fragment (&to)[COUNT][INSTRUCTIONS]) {
#pragma unroll
        for (int f = 0; f < COUNT; ++f) read_one(tile, first_row, f, step, lane, to[f]);
    }

    // What read() would put in to[f].
    template <class Fragment>
    static DEVICE void read_one(const Element* tile, unsigned first_row, int f, int step, unsigned lane,
                                Fragment (&to)[INSTRUCTIONS]) {
        // Whole periods become the read's immediate offset, which spares a register.
        const int periods = f * I::N / PERIOD * PERIOD;
        const unsigned row = first_row + (f * I::N - periods) + b_column<I>(lane);
        Word run[LANE_CHUNKS * WIDEST<Word>];
#pragma unroll
        for (int c = 0; c < LANE_CHUNKS; ++c) {
            const unsigned chunk = (step * I::SHARES + I::share(lane)) * LANE_CHUNKS + c;
            const Element* const from = tile + chunk_offset(row, chunk) + periods * CHUNK;
            scatter(run + c * WIDEST<Word>, load_words<I, WIDEST<Word>>(from));
        }
#pragma unroll
        for (int n = 0; n < INSTRUCTIONS; ++n) set_run<I>(to[n], 0, run + n * I::WORDS);
    }
};
