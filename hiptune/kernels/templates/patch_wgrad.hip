// The weight gradient of depthwise layers, narrow groups and few channels, which has few results and very long sums.
//
// A block owns the weights of BLOCK_G groups, BLOCK_C input and BLOCK_K output channels, at one tap along D. It takes
// every SPLITS-th patch of TILE_H x TILE_W pixels of dy, and brings that and the window of x under it to shared memory.
// Its workers, which are warps with matrix instructions and threads without, each keep the sums of one task in
// registers: TASK_G groups, TASK_C by TASK_K channels and TASK_R filter rows. Workers with the same task form layers,
// which share the patch's strips of BAND rows by RUN pixels, and are added in order at the end.
// Constants: the sliding window of planning/sliding.py, those above, THREADS, RESIDENT, SHARED_BYTES, and
//   Instruction           void for plain multiply-adds
//   Weights               the result as a product's C: filter columns by (output channel, D, input channel, row)
//   X_VECTOR, Y_VECTOR    elements per load, along whichever axis is contiguous
//   X_LANES, Y_LANES      threads that load a row together

#include "arch/matrix.hip"
#include "epilogue/sinks.hip"
#include "loops/plane_loader.hip"

using Element = ElementX;
using X = ImageShape<Element, GROUPS * GROUP_C, IN_H, IN_W, X_STRIDE_C, X_STRIDE_H, X_STRIDE_W, X_VECTOR>;
using Y = ImageShape<Element, GROUPS * GROUP_K, OUT_H, OUT_W, Y_STRIDE_C, Y_STRIDE_H, Y_STRIDE_W, Y_VECTOR>;
constexpr int UNIT = WIDEST<Element>;

// A window starts LEAD pixels before the first that the filter reads, at the aligned start of a load.
constexpr int LEAD = X::ALONG_W ? (X_VECTOR - PAD_W % X_VECTOR) % X_VECTOR : 0;
CONSTANT int window_columns(int pixels) { return LEAD + (pixels - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1; }
constexpr int WINDOW_H = (TILE_H - 1) * STRIDE_H + (TAPS_H - 1) * DILATION_H + 1;
using Window = PlaneLoader<X, BLOCK_G * BLOCK_C, WINDOW_H, window_columns(TILE_W), THREADS, X_LANES>;
using Patch = PlaneLoader<Y, BLOCK_G * BLOCK_K, TILE_H, TILE_W, THREADS, Y_LANES>;

// A strip meets LINES rows of the window, which are LINE_STEP apart, and SPAN pixels of each.
constexpr int LINE_STEP = BAND > 1 ? common_divisor(STRIDE_H, DILATION_H) : DILATION_H;
CONSTANT int line_of(int row, int r) { return (row * STRIDE_H + r * DILATION_H) / LINE_STEP; }
constexpr int LINES = line_of(BAND - 1, TASK_R - 1) + 1, SPAN = round_up(window_columns(RUN), UNIT);
constexpr int STRIPS_W = TILE_W / RUN, STRIPS = TILE_H / BAND * STRIPS_W;

// Where a worker's task starts among the block's groups, channels and filter rows.
struct Task {
    static constexpr int CS = BLOCK_C / TASK_C, KS = BLOCK_K / TASK_K, RS = TAPS_H / TASK_R;
    static constexpr int COUNT = BLOCK_G / TASK_G * RS * KS * CS;
    unsigned g, c, k, r;

    DEVICE explicit Task(unsigned index)
        : g(index / (CS * KS * RS) * TASK_G), c(index % CS * TASK_C), k(index / CS % KS * TASK_K),
          r(index / (CS * KS) % RS * TASK_R) {}

    static DEVICE unsigned owning(unsigned g, unsigned c, unsigned k, unsigned r) {
        return ((g / TASK_G * RS + r / TASK_R) * KS + k / TASK_K) * CS + c / TASK_C;
    }

    DEVICE unsigned window_line(unsigned group, unsigned channel, unsigned line) const {
        return Window::plane((g + group) * BLOCK_C + c + channel) + (r * DILATION_H + line * LINE_STEP) * Window::ROW;
    }

    DEVICE unsigned patch_row(unsigned group, unsigned channel, unsigned row) const {
        return Patch::plane((g + group) * BLOCK_K + k + channel) + row * Patch::ROW;
    }
};

// A worker can add() a strip, and spill() the CELLS sums of one filter column, from which total() gives a weight's.
//
// With matrix instructions, pixels are the depth, and each share of the lanes takes a strip. The rows of A are the lines
// and input channels; the columns of B are the strip's rows and output channels. Stacking rows fills the instruction
// even in a depthwise layer. A weight's sum then lies along a diagonal of the result.
template <class I> struct Worker {
    using Word = typename I::Word;
    static constexpr int LANES = I::LANES, SHARES = I::SHARES;
    static constexpr int ROWS = ceil_div(LINES * TASK_C, I::M), COLUMNS = ceil_div(BAND * TASK_K, I::N);
    static constexpr int PITCH = COLUMNS * I::N + 1, CELLS = TASK_G * ROWS * I::M * PITCH;
    static_assert(RUN % I::RUN == 0 && STRIPS % SHARES == 0);

    unsigned lane, lines[TASK_G][ROWS][I::A_ROWS], rows[TASK_G][COLUMNS];
    typename I::D sums[TAPS_W][TASK_G][ROWS][COLUMNS] = {};

    // On NVIDIA, two rows and four shares read together. Where the shares are an odd number of units apart, rows that
    // are four apart complete the banks.
    template <int SHARE_STEP> static DEVICE unsigned dealt(unsigned i) {
        return I::LDMATRIX && SHARE_STEP / UNIT % 2 == 1 ? i / 8 * 8 + i % 2 * 4 + i % 8 / 2 : i;
    }

    // Rows and columns past the last repeat it. Their sums are never used.
    DEVICE Worker(const Task& task, unsigned lane) : lane(lane) {
#pragma unroll
        for (int g = 0; g < TASK_G; ++g) {
#pragma unroll
            for (int i = 0; i < ROWS * I::A_ROWS; ++i) {
                const unsigned m = dealt<RUN * STRIDE_W>(i / I::A_ROWS * I::M + a_row<I>(lane, i % I::A_ROWS));
                const unsigned real = smaller(m, LINES * TASK_C - 1u);
                lines[g][i / I::A_ROWS][i % I::A_ROWS] = task.window_line(g, real % TASK_C, real / TASK_C);
            }
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) {
                const unsigned real = smaller(dealt<RUN>(j * I::N + b_column<I>(lane)), BAND * TASK_K - 1u);
                rows[g][j] = task.patch_row(g, real % TASK_K, real / TASK_K);
            }
        }
    }

    DEVICE unsigned share() const { return I::share(lane); }

    template <int COUNT> static DEVICE void read(const Element* from, Word (&words)[COUNT]) {
        scatter(words, load_words<I, COUNT>(from));
#pragma unroll
        for (Word& word : words) word = I::rounded(word);
    }

    // The pixels of a line that filter column s multiplies by the strip's pixels from `first` on.
    static DEVICE void pick(const Word* line, int first, int s, Word (&run)[I::WORDS]) {
#pragma unroll
        for (int w = 0; w < I::WORDS; ++w) {
            const int column = LEAD + (first + w * I::PACK) * STRIDE_W + s * DILATION_W;
            if constexpr (I::PACK == 2) run[w] = halves(line, column, column + STRIDE_W);
            else run[w] = line[column];
        }
    }

    DEVICE void add(const Element* window, const Element* strip) {
#pragma unroll
        for (int g = 0; g < TASK_G; ++g) {
            Word dy[COLUMNS][RUN / I::PACK], x[I::A_ROWS][SPAN / I::PACK];
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) read(strip + rows[g][j], dy[j]);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
#pragma unroll
                for (int r = 0; r < I::A_ROWS; ++r) read(window + lines[g][i][r], x[r]);
#pragma unroll
                for (int step = 0; step < RUN / I::RUN * TAPS_W; ++step) {
                    const int first = step / TAPS_W * I::RUN, s = step % TAPS_W;
                    typename I::A a;
#pragma unroll
                    for (int r = 0; r < I::A_ROWS; ++r) {
                        Word run[I::WORDS];
                        pick(x[r], first, s, run);
                        set_run<I, false>(a, r, run);
                    }
#pragma unroll
                    for (int j = 0; j < COLUMNS; ++j)
                        I::multiply(a, gather<I::WORDS>(dy[j] + first / I::PACK), sums[s][g][i][j]);
                }
                schedule_barrier();
            }
        }
    }

    DEVICE void spill(int s, Acc* cells) const {
#pragma unroll
        for (int f = 0; f < TASK_G * ROWS * COLUMNS; ++f) {
            const int i = f / COLUMNS, j = f % COLUMNS;
#pragma unroll
            for (int e = 0; e < I::D_SLOTS; ++e) {
                const Cell cell = I::d_cell(lane, e);
                const unsigned m = i * I::M + dealt<RUN * STRIDE_W>(cell.row), n = j * I::N + dealt<RUN>(cell.column);
                cells[m * PITCH + n] = sums[s][i / ROWS][i % ROWS][j].at[e];
            }
        }
    }

    static DEVICE Acc total(const Acc* cells, unsigned g, unsigned c, unsigned k, unsigned r) {
        const Acc* const first = cells + (g * ROWS * I::M + r * (DILATION_H / LINE_STEP) * TASK_C + c) * PITCH + k;
        Acc sum = *first;
#pragma unroll
        for (int row = 1; row < BAND; ++row) sum += first[line_of(row, 0) * TASK_C * PITCH + row * TASK_K];
        return sum;
    }
};

// With plain multiply-adds, a thread holds its strip of dy, and takes the lines of x one at a time.
template <> struct Worker<void> {
    static constexpr int LANES = 1, SHARES = 1, CELLS = TASK_K * TASK_C * TASK_R;

    unsigned lines[TASK_C], rows[TASK_K];
    Acc sums[TAPS_W][TASK_K][TASK_C][TASK_R] = {};

    DEVICE Worker(const Task& task, unsigned) {
#pragma unroll
        for (int c = 0; c < TASK_C; ++c) lines[c] = task.window_line(0, c, 0);
#pragma unroll
        for (int k = 0; k < TASK_K; ++k) rows[k] = task.patch_row(0, k, 0);
    }

    DEVICE unsigned share() const { return 0; }

    template <int COUNT> static DEVICE void read(const Element* from, Acc (&values)[COUNT]) {
#pragma unroll
        for (int i = 0; i < COUNT; i += UNIT) scatter(values + i, widen(load<UNIT>(from + i)));
    }

    DEVICE void add(const Element* window, const Element* strip) {
        Acc dy[BAND][TASK_K][RUN], x[SPAN];
#pragma unroll
        for (int i = 0; i < BAND * TASK_K; ++i)
            read(strip + rows[i % TASK_K] + i / TASK_K * Patch::ROW, dy[i / TASK_K][i % TASK_K]);
#pragma unroll
        for (int i = 0; i < TASK_C * LINES; ++i) {
            const int c = i / LINES, line = i % LINES;
            read(window + lines[c] + line * LINE_STEP * Window::ROW, x);
#pragma unroll
            for (int row = 0; row < BAND; ++row) {
                const int below = line * LINE_STEP - row * STRIDE_H, r = below / DILATION_H;
                if (below >= 0 && below % DILATION_H == 0 && r < TASK_R) add_row(x, dy[row], c, r);
            }
            pin_accumulators(sums);
            schedule_barrier();
        }
    }

    DEVICE void add_row(const Acc (&x)[SPAN], const Acc (&dy)[TASK_K][RUN], int c, int r) {
#pragma unroll
        for (int w = 0; w < RUN; ++w)
#pragma unroll
            for (int k = 0; k < TASK_K; ++k)
#pragma unroll
                for (int s = 0; s < TAPS_W; ++s) sums[s][k][c][r] += dy[k][w] * x[LEAD + w * STRIDE_W + s * DILATION_W];
    }

    DEVICE void spill(int s, Acc* cells) const {
#pragma unroll
        for (int i = 0; i < CELLS; ++i) cells[i] = sums[s][i / (TASK_C * TASK_R)][i / TASK_R % TASK_C][i % TASK_R];
    }

    static DEVICE Acc total(const Acc* cells, unsigned, unsigned c, unsigned k, unsigned r) {
        return cells[(k * TASK_C + c) * TASK_R + r];
    }
};

using Own = Worker<Instruction>;
constexpr int LAYERS = THREADS / Own::LANES / Task::COUNT, WORKERS = LAYERS * Task::COUNT;
static_assert((Window::SIZE + Patch::SIZE) * sizeof(Element) <= SHARED_BYTES);

// A block's weights, and its split of the patches. Blocks that run together read the same pixels.
struct Job {
    static constexpr Unsigned CS = GROUP_C / BLOCK_C, KS = GROUP_K / BLOCK_K, GS = ceil_div(GROUPS, BLOCK_G);
    unsigned g, c, k, d, split;

    DEVICE explicit Job(Unsigned index)
        : g(index / (CS * KS) % GS * BLOCK_G), c(index % CS * BLOCK_C), k(index / CS % KS * BLOCK_K),
          d(index / (CS * KS * GS) % TAPS_D), split(index / (CS * KS * GS * TAPS_D)) {}
};

// As many filter columns as shared memory holds the sums of.
CONSTANT int columns_per_round() {
    int columns = TAPS_W;
    while (TAPS_W % columns != 0 || WORKERS * (columns * Own::CELLS | 1) * sizeof(Acc) > SHARED_BYTES) --columns;
    return columns;
}

// Adds the layers' sums through shared memory.
template <class Sink> DEVICE void write_weights(const Own& own, const Job& job, unsigned thread, const Sink& sink) {
    constexpr int ROUND = columns_per_round(), PITCH = ROUND * Own::CELLS | 1;
    constexpr int PER_COLUMN = BLOCK_G * BLOCK_K * BLOCK_C * TAPS_H;
    Acc* const table = shared_memory<Acc>();
#pragma unroll
    for (int first = 0; first < TAPS_W; first += ROUND) {
        __syncthreads();
#pragma unroll
        for (int s = 0; s < ROUND; ++s)
            if (thread / Own::LANES < WORKERS) own.spill(first + s, table + thread / Own::LANES * PITCH + s * Own::CELLS);
        __syncthreads();
#pragma unroll 2
        for (unsigned index = thread; index < ROUND * PER_COLUMN; index += THREADS) {
            const unsigned s = index / PER_COLUMN, r = index % TAPS_H, c = index / TAPS_H % BLOCK_C;
            const unsigned k = index / (TAPS_H * BLOCK_C) % BLOCK_K, g = index / (TAPS_H * BLOCK_C * BLOCK_K) % BLOCK_G;
            const Acc* const cells = table + Task::owning(g, c, k, r) * PITCH + s * Own::CELLS;
            Vector<Acc, 1> sum = {};
#pragma unroll 16
            for (int layer = 0; layer < LAYERS; ++layer)
                sum.at[0] += Own::total(cells + layer * Task::COUNT * PITCH, g % TASK_G, c % TASK_C, k % TASK_K, r % TASK_R);
            const Unsigned channel = (job.g + g) * GROUP_K + job.k + k;
            if (job.g + g < GROUPS) sink.put(first + s, ((channel * TAPS_D + job.d) * GROUP_C + job.c + c) * TAPS_H + r, sum);
        }
    }
}

KERNEL(THREADS, RESIDENT) patch_wgrad(const Element* x, const Element* dy, ElementOut* out, Acc* partials) {
    await_earlier_launches();
    constexpr Unsigned PATCHES_W = ceil_div(OUT_W, TILE_W), PER_PLANE = ceil_div(OUT_H, TILE_H) * PATCHES_W;
    constexpr Unsigned PATCHES = Unsigned(IMAGES) * OUT_D * PER_PLANE;
    const Job job(block_index());
    if (job.split >= Weights::SPLITS) return;
    const unsigned thread = thread_index<THREADS>(), worker = thread / Own::LANES;
    Element *const windows = shared_memory<Element>(), *const patches = windows + Window::SIZE;
    Window window = {thread};
    Patch patch = {thread};
    const auto load_global = [&](Unsigned index) {
        const Index image = index / (PER_PLANE * OUT_D);
        const int d = index / PER_PLANE % OUT_D, h = index % PER_PLANE / PATCHES_W * TILE_H, w = index % PATCHES_W * TILE_W;
        const int in_d = d * STRIDE_D + int(job.d) * DILATION_D - PAD_D;
        window.load_global(x + (image * X_STRIDE_N + in_d * Index(X_STRIDE_D)), job.g * GROUP_C + job.c,
                           h * STRIDE_H - PAD_H, w * STRIDE_W - PAD_W - LEAD, unsigned(in_d) < IN_D);
        patch.load_global(dy + (image * Y_STRIDE_N + d * Index(Y_STRIDE_D)), job.g * GROUP_K + job.k, h, w, true);
    };

    load_global(job.split);
    Own own(Task(worker % Task::COUNT), thread % Own::LANES);
    const unsigned first_step = worker < WORKERS ? worker / Task::COUNT : STRIPS;
#pragma unroll 1
    for (Unsigned index = job.split; index < PATCHES; index += Weights::SPLITS) {
        __syncthreads();
        window.store_shared(windows);
        patch.store_shared(patches);
        wait_for_shared_stores();
        __syncthreads();
        if (index + Weights::SPLITS < PATCHES) load_global(index + Weights::SPLITS);
#pragma unroll 1
        for (unsigned step = first_step; step < STRIPS / Own::SHARES; step += LAYERS) {
            const unsigned strip = step * Own::SHARES + own.share();
            const unsigned h = strip / STRIPS_W * BAND, w = strip % STRIPS_W * RUN;
            own.add(windows + (h * STRIDE_H * Window::ROW + w * STRIDE_W), patches + (h * Patch::ROW + w));
        }
    }
    write_weights(own, job, thread, LinearEpilogue{{out, out, out}, partials}.sink(WorkTile<Weights, 1, 1>{0, job.split}));
}
