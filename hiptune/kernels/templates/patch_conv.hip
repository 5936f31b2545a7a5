// Convolution on matrix instructions for few input channels and narrow groups, where a GEMM's gather would cost
// more than its arithmetic.
//
// A block keeps the weights of BLOCK_CHANNELS output columns in shared memory and strides over patches of
// TILE_H x TILE_W output pixels. The image under a patch goes there too, once, as [h][w][group][channel], whatever its
// layout. Lanes read their fragments straight from it, so each tap is only another offset. A warp's task is
// ROWS x COLUMNS instructions. A group's output channels are padded to whole instructions, and its input channels to
// PADDED_C.
// In a strided data gradient, a pixel of the patch stands for SPREAD_H x SPREAD_W outputs. These phases read the same
// window, so they join the columns, each with zeros for the weights that it lacks.
// Constants: the sliding window of planning/sliding.py, Instruction, those above, and
//   WARPS, RESIDENT  as elsewhere
//   READ             input channels in one read of shared memory
//   PIXEL_PITCH      elements from one pixel to the next there
//   IN_VECTOR        input channels in one read of global memory
//   OUT_VECTOR       elements per store, along whichever axis is contiguous
//   STORE_FRAGMENTS  fragments that leave a warp together

#include "epilogue.hip"
#include "epilogue/fragments.hip"

using I = Instruction;
using Element = I::In;  // of the image and of the weights

// Along one dimension, the COUNT pixels, GAP apart, that the phases of one output read between them.
template <int TAPS, int DILATION, int SPREAD, int PHASE> struct Footprint {
    static constexpr int COUNT = SPREAD == 1 ? TAPS : ceil_div((TAPS - 1) * DILATION - PHASE, SPREAD) + 1;
    static constexpr int GAP = SPREAD == 1 ? DILATION : 1;

    // The tap by which a phase multiplies the i-th of them, or TAPS or more for none.
    static DEVICE unsigned tap(unsigned phase, unsigned i) {
        const unsigned place = i * SPREAD + PHASE - phase;
        return SPREAD == 1 ? i : place % DILATION == 0 ? place / DILATION : TAPS;
    }
};
using Down = Footprint<TAPS_H, DILATION_H, SPREAD_H, PHASE_H>;
using Across = Footprint<TAPS_W, DILATION_W, SPREAD_W, PHASE_W>;

constexpr int THREADS = WARP_SIZE * WARPS, TAPS = Down::COUNT * Across::COUNT, PHASES = SPREAD_H * SPREAD_W;
constexpr bool CHANNELS_LAST = Y_STRIDE_C == 1;
constexpr int PADDED_K = round_up(PHASES * GROUP_K, I::N), BLOCK_GROUPS = ceil_div(BLOCK_CHANNELS, PADDED_K);
constexpr int CHANNEL_BLOCKS = ceil_div(GROUPS * PADDED_K, BLOCK_CHANNELS), DEPTH = TAPS * PADDED_C;
constexpr int STEPS = ceil_div(DEPTH, I::K);
constexpr int WINDOW_H = (TILE_H - 1) * STRIDE_H + (Down::COUNT - 1) * Down::GAP + 1;
constexpr int WINDOW_W = (TILE_W - 1) * STRIDE_W + (Across::COUNT - 1) * Across::GAP + 1;
constexpr Unsigned PATCHES_W = ceil_div(OUT_W, TILE_W * SPREAD_W), PATCHES_H = ceil_div(OUT_H, TILE_H * SPREAD_H);
constexpr Unsigned PATCHES = Unsigned(IMAGES) * PATCHES_H * PATCHES_W;
constexpr int PIXELS = TILE_H * TILE_W, HOLDERS = I::LANES / I::COPIES;  // the lanes with different parts of B

// Shared memory holds the weights, then the window, then each warp's table.
using Table = FragmentTable<I, STORE_FRAGMENTS, !CHANNELS_LAST>;
constexpr int WEIGHTS_SIZE = BLOCK_CHANNELS * STEPS * I::K;
constexpr int WINDOW_SIZE = round_up(WINDOW_H * WINDOW_W * PIXEL_PITCH, WIDEST<Element>);
static_assert((WEIGHTS_SIZE + WINDOW_SIZE) * sizeof(Element) + WARPS * Table::SIZE * sizeof(Acc) <= SHARED_BYTES);
using Accumulators = I::D[ROWS][COLUMNS];

struct Patch {
    Index image;
    int h, w;

    DEVICE explicit Patch(Unsigned index)
        : image(index / (PATCHES_W * PATCHES_H)),
          h(index / PATCHES_W % PATCHES_H * TILE_H),
          w(index % PATCHES_W * TILE_W) {}
};

// A column's group, phase and output channel.
struct Column {
    unsigned group, phase, k;
    bool real;

    DEVICE explicit Column(unsigned column)
        : group(column / PADDED_K), phase(PHASES > 1 ? column % PADDED_K / GROUP_K : 0),
          k(column % PADDED_K - phase * GROUP_K), real(column % PADDED_K < PHASES * GROUP_K) {}
};

// The shares take turns, READ values at a time, so the lanes of one read lie side by side.
DEVICE unsigned depth_in_step(unsigned share, unsigned e) { return (e / READ * I::SHARES + share) * READ + e % READ; }

// TF32 is rounded once, on its way to shared memory.
template <class Piece> DEVICE Piece rounded(const Piece& piece) {
    if constexpr (!SAME<Element, float>) {
        return piece;
    } else {
        auto values = bit_cast<Vector<float, sizeof(Piece) / 4>>(piece);
#pragma unroll
        for (float& value : values.at) value = I::rounded(value);
        return bit_cast<Piece>(values);
    }
}

// The weights lie as the lanes will hold them: [fragment][step][lane][run].
DEVICE void stage_weights(const Element* w, unsigned first_column, unsigned thread) {
    constexpr int PIECE = smaller(I::RUN, WIDEST<Element>), COUNT = WEIGHTS_SIZE / PIECE;
    constexpr int BATCH = smaller(ceil_div(COUNT, THREADS), 32 / PIECE);
#pragma unroll BATCH
    for (unsigned first = 0; first < COUNT; first += THREADS) {
        const unsigned index = first + thread, run = index * PIECE / I::RUN, lane = run % HOLDERS;
        const auto [group, phase, k, in_group] =
            Column(first_column + run / (HOLDERS * STEPS) * I::N + b_column<I>(lane));
        const Element* const filter = w + (W_ORIGIN + Index(group) * W_STRIDE_G + Index(k) * W_STRIDE_K);
        Vector<Element, PIECE> piece;
#pragma unroll
        for (int e = 0; e < PIECE; ++e) {
            const unsigned depth =
                run / HOLDERS % STEPS * I::K + depth_in_step(I::share(lane), index * PIECE % I::RUN + e);
            const unsigned tap = depth / PADDED_C, c = depth % PADDED_C;
            const unsigned r = Down::tap(phase / SPREAD_W, tap / Across::COUNT);
            const unsigned s = Across::tap(phase % SPREAD_W, tap % Across::COUNT);
            const bool in_filter = PHASES == 1 ? tap < TAPS : (r < TAPS_H) & (s < TAPS_W);
            const bool real = (index < COUNT) & (group < GROUPS) & in_group & in_filter & (c < GROUP_C);
            const Index offset = Index(c) * W_STRIDE_C + Index(r) * W_STRIDE_H + Index(s) * W_STRIDE_W;
            const Element weight = load<1>(real ? filter + offset : w).at[0];  // a masked read would become a branch
            piece.at[e] = real ? weight : Element{};
        }
        if (index < COUNT) store(shared_memory<Element>() + index * PIECE, rounded(piece));
    }
}

// Brings a window through registers, so that the next one is on its way during the arithmetic.
struct WindowLoader {
    static constexpr int UNIT = common_divisor(PADDED_C, WIDEST<Element>), PER_PIXEL = BLOCK_GROUPS * PADDED_C / UNIT;
    static constexpr int COUNT = WINDOW_H * WINDOW_W * PER_PIXEL, PASSES = ceil_div(COUNT, THREADS);
    using Piece = Bytes<IN_VECTOR * sizeof(Element)>;

    const Element* x;
    unsigned first_group, thread;
    Piece staged[PASSES][UNIT / IN_VECTOR];

    // Neighbouring threads follow the image's contiguous axis.
    static DEVICE unsigned pixel(unsigned index) {
        return X_STRIDE_C == 1 ? index / PER_PIXEL : index % (COUNT / PER_PIXEL);
    }
    static DEVICE unsigned channel(unsigned index) {
        return UNIT * (X_STRIDE_C == 1 ? index % PER_PIXEL : index / (COUNT / PER_PIXEL));
    }

    DEVICE void load_global(const Patch& patch) {
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) {
            const unsigned index = pass * THREADS + thread, group = first_group + channel(index) / PADDED_C;
            const unsigned c = channel(index) % PADDED_C;
            const int h = patch.h * STRIDE_H - PAD_H + int(pixel(index) / WINDOW_W);
            const int w = patch.w * STRIDE_W - PAD_W + int(pixel(index) % WINDOW_W);
            const bool inside = (index < COUNT) & (group < GROUPS) & (unsigned(h) < IN_H) & (unsigned(w) < IN_W);
            const Element* const start = x + (patch.image * X_STRIDE_N + Index(group * GROUP_C + c) * X_STRIDE_C +
                                        h * Index(X_STRIDE_H) + w * Index(X_STRIDE_W));
#pragma unroll
            for (int e = 0; e < UNIT; e += IN_VECTOR) {
                const bool real = inside & (PADDED_C == GROUP_C || c + e < GROUP_C);
                staged[pass][e / IN_VECTOR] =
                    load<1>(reinterpret_cast<const Piece*>(start + e * Index(X_STRIDE_C)), real).at[0];
            }
        }
    }

    DEVICE void store_shared() const {
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) {
            const unsigned index = pass * THREADS + thread;
            Element* const to = shared_memory<Element>() + WEIGHTS_SIZE + pixel(index) * PIXEL_PITCH + channel(index);
            if (index < COUNT) store(reinterpret_cast<Piece*>(to), rounded(gather<UNIT / IN_VECTOR>(staged[pass])));
        }
    }
};

// Adds one step of depth. `corners` are the windows of the lane's pixels, in the first group of its columns.
DEVICE void multiply(int step, const Element* const (&corners)[ROWS][I::A_ROWS], const Element* weights, unsigned lane,
                     Accumulators& sums) {
    constexpr int READS = I::RUN / READ, SHARING = smaller(COLUMNS, PADDED_K / I::N);
    int offsets[READS];
    bool real[READS];
#pragma unroll
    for (int read = 0; read < READS; ++read) {
        // Where all shares read the same tap, its offset is a constant.
        constexpr bool ONE_TAP = PADDED_C % (I::SHARES * READ) == 0;
        const unsigned first = step * I::K + depth_in_step(0, read * READ), own = I::share(lane) * READ;
        const unsigned depth = first + (ONE_TAP ? 0 : own), tap = depth / PADDED_C;
        const unsigned pixel = tap / Across::COUNT * Down::GAP * WINDOW_W + tap % Across::COUNT * Across::GAP;
        offsets[read] = pixel * PIXEL_PITCH + depth % PADDED_C + (ONE_TAP ? own : 0);
        real[read] = first + I::SHARES * READ <= DEPTH || depth < DEPTH;
    }
#pragma unroll
    for (int first = 0; first < COLUMNS; first += SHARING) {  // the columns of one group share their pixels
        I::A pixels[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS * I::A_ROWS; ++i) {
            const Element* const corner = corners[i / I::A_ROWS][i % I::A_ROWS] + first / SHARING * PADDED_C;
            I::Word run[I::WORDS];
#pragma unroll
            for (int read = 0; read < READS; ++read)
                scatter(run + read * READ / I::PACK, load_words<I, READ / I::PACK>(corner + offsets[read], real[read]));
            set_run<I, false>(pixels[i / I::A_ROWS], i % I::A_ROWS, run);
        }
#pragma unroll
        for (int j = first; j < first + SHARING; ++j) {
            const I::B filter = load_words<I, I::WORDS>(weights + (j * STEPS + step) * HOLDERS * I::RUN);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) I::multiply(pixels[i], filter, sums[i][j]);
        }
        schedule_barrier();
    }
}

// Takes sums by pixel of the patch and padded column, or the other way round where channels are first.
struct PatchSink {
    static constexpr int VECTOR = OUT_VECTOR;
    Patch patch;
    Output output;

    struct Spot { Index offset; int channel; bool inside; };

    DEVICE Spot spot(unsigned line, unsigned place) const {
        const unsigned pixel = CHANNELS_LAST ? line : place;
        const Column column(CHANNELS_LAST ? place : line);
        const int h = (patch.h + pixel / TILE_W) * SPREAD_H + column.phase / SPREAD_W;
        const int w = (patch.w + pixel % TILE_W) * SPREAD_W + column.phase % SPREAD_W;
        const int channel = column.group * GROUP_K + column.k;
        const bool in_patch = PIXELS % (ROWS * I::M) == 0 || pixel < PIXELS;
        const bool in_image = (OUT_H % (TILE_H * SPREAD_H) == 0 || h < OUT_H) &
                              (OUT_W % (TILE_W * SPREAD_W) == 0 || w < OUT_W);
        const bool in_group = column.real & (GROUPS * PADDED_K % BLOCK_CHANNELS == 0 || channel < GROUPS * GROUP_K);
        const Index offset =
            patch.image * Y_STRIDE_N + channel * Index(Y_STRIDE_C) + h * Index(Y_STRIDE_H) + w * Index(Y_STRIDE_W);
        return {offset, channel, in_patch && in_image && in_group};
    }

    template <int N> DEVICE EpilogueInputs<CHANNELS_LAST, N> inputs(unsigned line, unsigned place, bool wanted) const {
        const Spot at = spot(line, place);
        return output.inputs<CHANNELS_LAST, N>(at.offset, at.channel, wanted & at.inside);
    }

    template <int N>
    DEVICE void put(unsigned line, unsigned place, const Vector<Acc, N>& sums,
                    EpilogueInputs<CHANNELS_LAST, N> inputs) const {
        const Spot at = spot(line, place);
        if (at.inside) store(output.out + at.offset, inputs.finished(sums));
    }
};

DEVICE void run_task(const Patch& patch, unsigned task, unsigned block_column, const Output& output, unsigned thread) {
    constexpr int SLICES = BLOCK_CHANNELS / (COLUMNS * I::N);
    const unsigned lane = thread % WARP_SIZE, first_pixel = task / SLICES * (ROWS * I::M);
    const unsigned column = task % SLICES * (COLUMNS * I::N);
    const Element* corners[ROWS][I::A_ROWS];
#pragma unroll
    for (int i = 0; i < ROWS * I::A_ROWS; ++i) {
        const unsigned pixel = smaller(first_pixel + i / I::A_ROWS * I::M + a_row<I>(lane, i % I::A_ROWS), PIXELS - 1u);
        const unsigned corner = pixel / TILE_W * STRIDE_H * WINDOW_W + pixel % TILE_W * STRIDE_W;
        corners[i / I::A_ROWS][i % I::A_ROWS] =
            shared_memory<Element>() + WEIGHTS_SIZE + corner * PIXEL_PITCH + column / PADDED_K * PADDED_C;
    }
    const Element* const weights = shared_memory<Element>() + column * STEPS * I::K + lane % HOLDERS * I::RUN;
    Accumulators sums = {};
    constexpr int UNROLLED = STEPS * ROWS * COLUMNS <= 512 ? STEPS : 2;
#pragma unroll UNROLLED
    for (int step = 0; step < STEPS; ++step) multiply(step, corners, weights, lane, sums);
    Acc* const tables = reinterpret_cast<Acc*>(shared_memory<Element>() + WEIGHTS_SIZE + WINDOW_SIZE);
    Acc* const table = tables + thread / WARP_SIZE * Table::SIZE;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
#pragma unroll
        for (int j = 0; j < COLUMNS; j += STORE_FRAGMENTS) {
            const unsigned pixel = first_pixel + i * I::M, first_column = block_column + column + j * I::N;
            Table::write(PatchSink{patch, output}, CHANNELS_LAST ? pixel : first_column,
                         CHANNELS_LAST ? first_column : pixel, sums[i] + j, table, lane);
        }
    }
}

KERNEL(THREADS, RESIDENT)
patch_conv(const ElementX* x, const ElementW* w, const ElementOut* bias, const ElementOut* addend, ElementOut* out) {
    await_earlier_launches();
    constexpr int TASKS = ceil_div(PIXELS, ROWS * I::M) * (BLOCK_CHANNELS / (COLUMNS * I::N));
    const unsigned thread = thread_index<THREADS>(), first_column = blockIdx.x % CHANNEL_BLOCKS * BLOCK_CHANNELS;
    const Unsigned first = blockIdx.x / CHANNEL_BLOCKS, stride = gridDim.x / CHANNEL_BLOCKS;
    WindowLoader window = {x, first_column / PADDED_K, thread};
    window.load_global(Patch(first));
    const Output output = {bias, addend, out};
    output.prefetch_bias<THREADS>(thread);
    stage_weights(w, first_column, thread);
#pragma unroll 1
    for (Unsigned index = first; index < PATCHES; index += stride) {
        window.store_shared();
        __syncthreads();
        if (index + stride < PATCHES) window.load_global(Patch(index + stride));
#pragma unroll 1
        for (unsigned task = thread / WARP_SIZE; task < TASKS; task += WARPS)
            run_task(Patch(index), task, first_column, output, thread);
        __syncthreads();
    }
}
