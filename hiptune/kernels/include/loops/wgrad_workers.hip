// The inner loops of templates/patch_wgrad.hip, whose constants they use: a worker adds strips of a patch in shared
// memory to the sums of its task, with matrix instructions or with plain multiply-adds.

#include "arch/matrix.hip"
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

// A worker can add() a strip. At the end, store_sums() writes the CELLS sums of one filter column to shared memory,
// and total() reads one weight's sum from those.
//
// With matrix instructions, pixels are the depth, and each share of the lanes takes a strip. The rows of A are the
// lines and input channels; the columns of B are the strip's rows and output channels. Stacking rows fills the
// instruction even in a depthwise layer. A weight's sum then lies along a diagonal of the result.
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
    template <int SHARE_STEP> static DEVICE unsigned swizzled(unsigned i) {
        constexpr bool ODD_STEP = (SHARE_STEP / UNIT) % 2 == 1;
        return (I::LDMATRIX && ODD_STEP) ? i / 8 * 8 + i % 2 * 4 + i % 8 / 2 : i;
    }

    // Rows and columns past the last repeat it. Their sums are never used.
    DEVICE Worker(const Task& task, unsigned lane) : lane(lane) {
#pragma unroll
        for (int g = 0; g < TASK_G; ++g) {
#pragma unroll
            for (int i = 0; i < ROWS * I::A_ROWS; ++i) {
                const unsigned m = swizzled<RUN * STRIDE_W>(i / I::A_ROWS * I::M + a_row<I>(lane, i % I::A_ROWS));
                const unsigned real = smaller(m, LINES * TASK_C - 1u);
                lines[g][i / I::A_ROWS][i % I::A_ROWS] = task.window_line(g, real % TASK_C, real / TASK_C);
            }
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) {
                const unsigned real = smaller(swizzled<RUN>(j * I::N + b_column<I>(lane)), BAND * TASK_K - 1u);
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

    DEVICE void store_sums(int s, Acc* cells) const {
#pragma unroll
        for (int f = 0; f < TASK_G * ROWS * COLUMNS; ++f) {
            const int i = f / COLUMNS, j = f % COLUMNS;
#pragma unroll
            for (int e = 0; e < I::D_SLOTS; ++e) {
                const Cell cell = I::d_cell(lane, e);
                const unsigned m = i * I::M + swizzled<RUN * STRIDE_W>(cell.row);
                const unsigned n = j * I::N + swizzled<RUN>(cell.column);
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

    DEVICE void store_sums(int s, Acc* cells) const {
#pragma unroll
        for (int i = 0; i < CELLS; ++i) cells[i] = sums[s][i / (TASK_C * TASK_R)][i / TASK_R % TASK_C][i % TASK_R];
    }

    static DEVICE Acc total(const Acc* cells, unsigned, unsigned c, unsigned k, unsigned r) {
        return cells[(k * TASK_C + c) * TASK_R + r];
    }
};
