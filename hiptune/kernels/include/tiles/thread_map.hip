// Two ways to deal the elements of a tile out to threads.

#include "memory.hip"

// How many threads should stand side by side along `width` vectors, so that `height` lines take the fewest
// passes. Runs shorter than `run` vectors coalesce badly, and count as more passes.
CONSTANT int best_lanes(int width, int height, int threads, int run) {
    int best = 1;
    long long least = 1LL << 60;
    for (int lanes = 1; lanes <= smaller(width, threads); ++lanes) {
        if (width % lanes) continue;
        const long long passes = width / lanes * ceil_div(height, threads / lanes);
        const long long cost = passes * ceil_div(smaller(run, width), lanes);
        if (cost <= least) best = lanes, least = cost;
    }
    return best;
}

// For moving a ROWS x COLUMNS tile: neighbouring threads take neighbouring vectors along one direction.
// A thread's share is the grid of vectors at (row(i), column(j)).
template <int ROWS, int COLUMNS, int THREADS, bool ALONG_COLUMNS, int VECTOR, int WANTED_LANES = 0> struct ThreadMap {
    static constexpr int WIDTH = (ALONG_COLUMNS ? COLUMNS : ROWS) / VECTOR, HEIGHT = ALONG_COLUMNS ? ROWS : COLUMNS;
    static constexpr int LANES = WANTED_LANES ? WANTED_LANES : best_lanes(WIDTH, HEIGHT, THREADS, 32 / VECTOR);
    static constexpr int LINE_PASSES = ceil_div(HEIGHT, THREADS / LANES);
    static constexpr int LINES = ceil_div(HEIGHT, LINE_PASSES);
    static constexpr int ROW_PASSES = ALONG_COLUMNS ? LINE_PASSES : WIDTH / LANES;
    static constexpr int COLUMN_PASSES = ALONG_COLUMNS ? WIDTH / LANES : LINE_PASSES;
    // Across the lanes' direction a thread takes a run of columns, whose places differ by constants.
    static constexpr int COLUMN_RUN = ALONG_COLUMNS ? 1 : LINE_PASSES;
    static_assert(WIDTH % LANES == 0);

    unsigned lane, line;

    DEVICE explicit ThreadMap(unsigned thread) : lane(thread % LANES), line(thread / LANES) {}

    DEVICE unsigned row(int i) const { return ALONG_COLUMNS ? line + i * LINES : (lane + i * LANES) * VECTOR; }
    DEVICE unsigned column(int j) const { return ALONG_COLUMNS ? (lane + j * LANES) * VECTOR : line * COLUMN_RUN + j; }

    DEVICE bool has(int i, int j) const {
        const bool employed = LINES * LANES == THREADS || line < LINES;
        return employed & (HEIGHT % LINES == 0 || (ALONG_COLUMNS ? row(i) : column(j)) < HEIGHT);
    }
};

// For computing: each of OWNERS threads holds COUNT values of one side of a tile, in chunks as wide as a vector
// load. Chunks of different threads interleave, so that a warp reads and writes consecutive addresses.
template <int COUNT_, int OWNERS> struct Strip {
    static constexpr int COUNT = COUNT_, TILE = COUNT * OWNERS, WIDEST_CHUNK = WIDEST<Acc>;

    // The width of the chunk that holds value i: full ones first, then halves of what is left.
    static CONSTANT int width(int i) {
        if (COUNT % WIDEST_CHUNK == 0 || i < COUNT - COUNT % WIDEST_CHUNK) return WIDEST_CHUNK;
        return (i < COUNT - COUNT % 2) ? 2 : 1;
    }

    static DEVICE unsigned position(unsigned owner, int i) {
        const int inside = i & (width(i) - 1);
        return (i - inside) * OWNERS + owner * width(i) + inside;
    }

    // Calls body(i, Int<N>) for each run of N values that starts at value i. Runs are at most LIMIT long.
    template <int LIMIT = WIDEST_CHUNK, class Body> static DEVICE void for_each_run(Body&& body) {
        for_each_index<COUNT>([&](auto index) {
            constexpr int I = decltype(index)::VALUE, N = smaller(width(I), LIMIT);
            if constexpr (I % N == 0) body(I, Int<N>{});
        });
    }

    // Reads an owner's values from a line of the tile.
    static DEVICE void read(const Acc* line, unsigned owner, Acc (&values)[COUNT]) {
        for_each_run([&](int i, auto run) {
            constexpr int N = decltype(run)::VALUE;
            const Acc* const from = line + owner * N + i * OWNERS;
#if HIPTUNE_NVIDIA  // the same loads, from code that takes 6% less to compile
            *reinterpret_cast<Vector<Acc, N>*>(values + i) = *reinterpret_cast<const Vector<Acc, N>*>(from);
#else
            scatter(values + i, load<N>(from));
#endif
        });
    }
};
