// Direct convolution, for depthwise layers, narrow groups and few input channels.
//
// A thread owns a patch of TILE_H x TILE_W output pixels in THREAD_CHANNELS channels. It reads each image row under the
// patch once, straight into registers, and slides the filter along it. A block has BX patches by BY slices of
// channels, and keeps its slices' weights in shared memory.
// In a strided data gradient, a patch starts at a multiple of the stride, so the compiler knows which taps reach each
// of its pixels and leaves the others out.
// Constants: the sliding window of planning/sliding.py, and
//   UNROLL      filter rows per loop iteration; within them, image rows are shared
//   ROW_VECTOR  pixels per load, where they are contiguous
//   C_VECTOR    channels per load, where they are; with ACROSS_GROUPS each feeds its own output channel
//   OUT_VECTOR  elements per store, along whichever axis is contiguous

#include "epilogue.hip"

constexpr int THREADS = BX * BY, BLOCK_CHANNELS = BY * THREAD_CHANNELS, TAPS = TAPS_D * TAPS_H * TAPS_W;
constexpr int CHANNELS = GROUPS * GROUP_K, CHANNEL_BLOCKS = ceil_div(CHANNELS, BLOCK_CHANNELS);
constexpr Unsigned PATCHES_W = ceil_div(OUT_W, TILE_W), PATCHES_H = ceil_div(OUT_H, TILE_H);
constexpr Unsigned PATCHES = Unsigned(IMAGES) * OUT_D * PATCHES_H * PATCHES_W;
constexpr bool CHANNELS_LAST = Y_STRIDE_C == 1;

// The rows and columns of the patch that a tap reaches. The loops count only these: NVIDIA's compiler takes many
// seconds to unroll thousands of tests that would skip the others.
constexpr int REACHED_H = TILE_H / SPREAD_H, REACHED_W = TILE_W / SPREAD_W;
CONSTANT int reached(int i, int behind, int spread) { return i * spread + (spread - behind % spread) % spread; }
CONSTANT int reached_row(int i, int r) { return reached(i, r * DILATION_H - PHASE_H, SPREAD_H); }
CONSTANT int reached_column(int i, int s) { return reached(i, s * DILATION_W - PHASE_W, SPREAD_W); }
static_assert(TILE_H % SPREAD_H == 0 && TILE_W % SPREAD_W == 0 && (SPREAD_H == 1 || UNROLL == TAPS_H));

// The row and the column of the image's window that such a pixel reads with the tap.
CONSTANT int window_row(int h, int r) { return (h * STRIDE_H + r * DILATION_H - PHASE_H) / SPREAD_H; }
CONSTANT int window_column(int w, int s) { return (w * STRIDE_W + s * DILATION_W - PHASE_W) / SPREAD_W; }

// A row starts LEAD pixels before the first that the filter reads, at the aligned start of a vector.
constexpr int LEAD = (ROW_VECTOR - PAD_W % ROW_VECTOR) % ROW_VECTOR;
constexpr int WINDOW_COLUMNS = ((TILE_W - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W - PHASE_W) / SPREAD_W + 1;
constexpr int WINDOW_ROWS = ((TILE_H - 1) * STRIDE_H + (UNROLL - 1) * DILATION_H - PHASE_H) / SPREAD_H + 1;
constexpr int SPAN = round_up(LEAD + WINDOW_COLUMNS, ROW_VECTOR);
constexpr int STEP_CHANNELS = ACROSS_GROUPS ? 1 : C_VECTOR;  // input channels per loop iteration
constexpr int WEIGHT_VECTOR = common_divisor(THREAD_CHANNELS, WIDEST<Acc>);

using Row = Acc[SPAN][C_VECTOR];
using Accumulators = Acc[TILE_H][TILE_W][THREAD_CHANNELS];
constexpr int K_RUN = CHANNELS_LAST ? OUT_VECTOR : 1, W_RUN = CHANNELS_LAST ? 1 : OUT_VECTOR;
using Biases = Vector<ElementOut, K_RUN>[THREAD_CHANNELS / K_RUN];

struct Patch {
    Index image;
    int d, h, w;

    DEVICE explicit Patch(Unsigned index)
        : image(index / (PATCHES_W * PATCHES_H * OUT_D)), d(index / (PATCHES_W * PATCHES_H) % OUT_D),
          h(index / PATCHES_W % PATCHES_H * TILE_H), w(index % PATCHES_W * TILE_W) {}
};

// Lays the block's weights out as [c][tap][k]. Those past the end repeat the last: behind masks, a batch of reads
// would become branches that wait for each other.
DEVICE void stage_weights(const ElementW* w, int first_channel, unsigned thread, Acc* weights) {
    constexpr unsigned COUNT = GROUP_C * TAPS * BLOCK_CHANNELS, BATCH = smaller(ceil_div(COUNT, THREADS), 12);
#pragma unroll 1
    for (unsigned first = 0; first < COUNT; first += BATCH * THREADS) {
        ElementW batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const unsigned index = smaller(first + i * THREADS + thread, COUNT - 1);
            const unsigned c = index / (BLOCK_CHANNELS * TAPS), tap = index / BLOCK_CHANNELS % TAPS;
            const unsigned channel = smaller(first_channel + index % BLOCK_CHANNELS, CHANNELS - 1u);
            const Index offset = W_ORIGIN + Index(channel / GROUP_K) * W_STRIDE_G +
                                 Index(channel % GROUP_K) * W_STRIDE_K + Index(c) * W_STRIDE_C +
                                 Index(tap / (TAPS_H * TAPS_W)) * W_STRIDE_D +
                                 Index(tap / TAPS_W % TAPS_H) * W_STRIDE_H + Index(tap % TAPS_W) * W_STRIDE_W;
            batch[i] = load<1, true>(w + offset).at[0];
        }
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const unsigned index = first + i * THREADS + thread;
            const Acc weight = widen(batch[i]);
            if (index < COUNT) weights[index] = weight;
        }
    }
}

// Whether an image position can be trusted to lie inside without a check: no padding and no ragged patch.
CONSTANT bool always_inside(int extent, int outputs, int tile, int stride, int pad, int reach) {
    return pad <= 0 && (round_up(outputs, tile) - 1) * stride - pad + reach < extent;
}

DEVICE void read_row(const ElementX* start, int first_w, bool row_inside, Row& row) {
    constexpr bool SAFE = always_inside(IN_W, OUT_W, TILE_W, STRIDE_W, PAD_W, (TAPS_W - 1) * DILATION_W);
#pragma unroll
    for (int i = 0; i < SPAN; i += ROW_VECTOR) {
        const bool inside = row_inside & (SAFE || unsigned(first_w + i) < IN_W);
        const auto values = widen(load<ROW_VECTOR * C_VECTOR, true>(start + i * Index(X_STRIDE_W), inside));
#pragma unroll
        for (int e = 0; e < ROW_VECTOR * C_VECTOR; ++e) row[i + e / C_VECTOR][e % C_VECTOR] = values.at[e];
    }
}

// Whether an earlier filter row of this iteration has already brought in the image row that (h, r) reads.
CONSTANT bool row_is_loaded(int h, int r) {
    constexpr int SHARED = common_divisor(STRIDE_H, DILATION_H);
    return r >= STRIDE_H / SHARED && h + DILATION_H / SHARED < TILE_H;
}

// Adds UNROLL filter rows of STEP_CHANNELS input channels. `start` is the top left of the image window.
DEVICE void slide(const ElementX* start, int first_h, int first_w, bool plane_inside, const Acc* weights,
                  Accumulators& sums) {
    constexpr bool SAFE = always_inside(IN_H, OUT_H, TILE_H, STRIDE_H, PAD_H, (TAPS_H - 1) * DILATION_H);
    Row window[WINDOW_ROWS];
#pragma unroll
    for (int r = 0; r < UNROLL; ++r) {
#pragma unroll
        for (int i = 0; i < REACHED_H; ++i) {
            const int h = reached_row(i, r), line = window_row(h, r);
            if (row_is_loaded(h, r)) continue;
            const bool inside = plane_inside & (SAFE || unsigned(first_h + line) < IN_H);
            read_row(start + line * Index(X_STRIDE_H), first_w, inside, window[line]);
        }
#pragma unroll
        for (int step = 0; step < TAPS_W * STEP_CHANNELS; ++step) {
            const int s = step / STEP_CHANNELS, c = step % STEP_CHANNELS;
            Acc weight[THREAD_CHANNELS];
#pragma unroll
            for (int k = 0; k < THREAD_CHANNELS; k += WEIGHT_VECTOR)
                scatter(weight + k, load<WEIGHT_VECTOR>(weights + (c * TAPS + r * TAPS_W + s) * BLOCK_CHANNELS + k));
#pragma unroll
            for (int pixel = 0; pixel < REACHED_H * REACHED_W; ++pixel) {
                const int h = reached_row(pixel / REACHED_W, r), w = reached_column(pixel % REACHED_W, s);
                const auto& values = window[window_row(h, r)][LEAD + window_column(w, s)];
#pragma unroll
                for (int k = 0; k < THREAD_CHANNELS; ++k) sums[h][w][k] += values[ACROSS_GROUPS ? k : c] * weight[k];
            }
            pin_accumulators(sums);
        }
        schedule_barrier();
    }
}

DEVICE void write_patch(const Patch& patch, int channel, const Accumulators& sums, const Biases& biases,
                        const Output& output) {
    const Output corner =
        output.moved(patch.image * Y_STRIDE_N + channel * Index(Y_STRIDE_C) + patch.d * Index(Y_STRIDE_D) +
                     patch.h * Index(Y_STRIDE_H) + patch.w * Index(Y_STRIDE_W));
#pragma unroll
    for (int h = 0; h < TILE_H; ++h) {
#pragma unroll
        for (int w = 0; w < TILE_W; w += W_RUN) {
            if (OUT_H % TILE_H != 0 && patch.h + h >= OUT_H) continue;
            if (OUT_W % TILE_W != 0 && patch.w + w >= OUT_W) continue;
#pragma unroll
            for (int k = 0; k < THREAD_CHANNELS; k += K_RUN) {
                Vector<Acc, OUT_VECTOR> run;
#pragma unroll
                for (int e = 0; e < OUT_VECTOR; ++e) run.at[e] = CHANNELS_LAST ? sums[h][w][k + e] : sums[h][w + e][k];
                const Index offset = h * Index(Y_STRIDE_H) + w * Index(Y_STRIDE_W) + k * Index(Y_STRIDE_C);
                const EpilogueInputs<CHANNELS_LAST, OUT_VECTOR> inputs = {corner.addend_at<OUT_VECTOR>(offset, true),
                                                                  biases[k / K_RUN]};
                store(corner.out + offset, inputs.finished(run));
            }
        }
    }
}

KERNEL(THREADS, RESIDENT)
direct_conv(const ElementX* x, const ElementW* w, const ElementOut* bias, const ElementOut* addend, ElementOut* out) {
    await_earlier_launches();
    // Neighbouring threads follow the output's contiguous axis.
    const unsigned thread = thread_index<BX, BY>();
    const unsigned patch_in_block = CHANNELS_LAST ? thread / BY : thread % BX;
    const unsigned slice = CHANNELS_LAST ? thread % BY : thread / BX;
    const int first_channel = block_index() % CHANNEL_BLOCKS * BLOCK_CHANNELS;
    const int channel = first_channel + slice * THREAD_CHANNELS;
    const Unsigned index = block_index() / CHANNEL_BLOCKS * BX + patch_in_block;

    const Output output = {bias, addend, out};
    Biases biases;
#pragma unroll
    for (int k = 0; k < THREAD_CHANNELS; k += K_RUN) biases[k / K_RUN] = output.bias_at<K_RUN>(channel + k);
    Acc* const weights = shared_memory<Acc>();
    stage_weights(w, first_channel, thread, weights);
    __syncthreads();
    if (index >= PATCHES || channel >= CHANNELS) return;

    const Patch patch(index);
    const int first_d = patch.d * STRIDE_D / SPREAD_D - PAD_D, first_h = patch.h * STRIDE_H / SPREAD_H - PAD_H;
    const int first_w = patch.w * STRIDE_W / SPREAD_W - PAD_W - LEAD;
    const ElementX* const corner =
        x + (patch.image * X_STRIDE_N + Index(channel / GROUP_K) * GROUP_C * X_STRIDE_C + first_d * Index(X_STRIDE_D) +
             first_h * Index(X_STRIDE_H) + first_w * Index(X_STRIDE_W));
    constexpr unsigned ROUNDS = TAPS_H / UNROLL;
    constexpr bool SAFE = always_inside(IN_D, OUT_D, 1, STRIDE_D, PAD_D, (TAPS_D - 1) * DILATION_D);
    Accumulators sums = {};
#pragma unroll 1
    for (int c = 0; c < GROUP_C; c += STEP_CHANNELS) {
#pragma unroll 1
        for (unsigned round = 0; round < TAPS_D * ROUNDS; ++round) {
            const int plane = patch.d % SPREAD_D + int(round / ROUNDS) * DILATION_D - PHASE_D;
            const int d = plane / SPREAD_D, h = round % ROUNDS * UNROLL * DILATION_H;
            if (plane % SPREAD_D != 0) continue;
            const Index offset = c * Index(X_STRIDE_C) + d * Index(X_STRIDE_D) + h * Index(X_STRIDE_H);
            slide(pinned(corner + offset), first_h + h, first_w,
                  SAFE || unsigned(first_d + d) < IN_D,
                  weights + (c * TAPS + round * UNROLL * TAPS_W) * BLOCK_CHANNELS + slice * THREAD_CHANNELS, sums);
        }
    }
    write_patch(patch, channel, sums, biases, output);
}
