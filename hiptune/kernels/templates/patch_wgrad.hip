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

#include "epilogue/sinks.hip"
#include "loops/wgrad_workers.hip"

using ThisWorker = Worker<Instruction>;
constexpr int LAYERS = THREADS / ThisWorker::LANES / Task::COUNT, WORKERS = LAYERS * Task::COUNT;
static_assert((Window::SIZE + Patch::SIZE) * sizeof(Element) <= SHARED_BYTES);

// A block's weights, and its split of the patches. Blocks that run together read the same pixels.
struct BlockTile {
    static constexpr Unsigned CS = GROUP_C / BLOCK_C, KS = GROUP_K / BLOCK_K, GS = ceil_div(GROUPS, BLOCK_G);
    unsigned g, c, k, d, split;

    DEVICE explicit BlockTile(Unsigned index)
        : g(index / (CS * KS) % GS * BLOCK_G), c(index % CS * BLOCK_C), k(index / CS % KS * BLOCK_K),
          d(index / (CS * KS * GS) % TAPS_D), split(index / (CS * KS * GS * TAPS_D)) {}
};

// From one worker's sums of some filter columns to the next worker's. An odd pitch spreads them over the banks.
CONSTANT int table_pitch(int columns) { return next_odd(columns * ThisWorker::CELLS); }

// As many filter columns as shared memory holds the sums of.
CONSTANT int columns_per_round() {
    int columns = TAPS_W;
    while (TAPS_W % columns != 0 || WORKERS * table_pitch(columns) * sizeof(Acc) > SHARED_BYTES) --columns;
    return columns;
}

// Adds the layers' sums through shared memory.
template <class Sink>
DEVICE void write_weights(const ThisWorker& worker, const BlockTile& tile, unsigned thread, const Sink& sink) {
    constexpr int ROUND = columns_per_round(), PITCH = table_pitch(ROUND);
    constexpr int PER_COLUMN = BLOCK_G * BLOCK_K * BLOCK_C * TAPS_H;
    Acc* const table = shared_memory<Acc>();
    const unsigned rank = thread / ThisWorker::LANES;
#pragma unroll
    for (int first = 0; first < TAPS_W; first += ROUND) {
        __syncthreads();
#pragma unroll
        for (int s = 0; s < ROUND; ++s)
            if (rank < WORKERS) worker.store_sums(first + s, table + rank * PITCH + s * ThisWorker::CELLS);
        __syncthreads();
#pragma unroll 2
        for (unsigned index = thread; index < ROUND * PER_COLUMN; index += THREADS) {
            const unsigned s = index / PER_COLUMN, r = index % TAPS_H, c = index / TAPS_H % BLOCK_C;
            const unsigned k = index / (TAPS_H * BLOCK_C) % BLOCK_K, g = index / (TAPS_H * BLOCK_C * BLOCK_K) % BLOCK_G;
            const Acc* const cells = table + Task::owning(g, c, k, r) * PITCH + s * ThisWorker::CELLS;
            Vector<Acc, 1> sum = {};
#pragma unroll 16
            for (int layer = 0; layer < LAYERS; ++layer) {
                const Acc* const layer_cells = cells + layer * Task::COUNT * PITCH;
                sum.at[0] += ThisWorker::total(layer_cells, g % TASK_G, c % TASK_C, k % TASK_K, r % TASK_R);
            }
            const Unsigned channel = (tile.g + g) * GROUP_K + tile.k + k;
            const Unsigned column = ((channel * TAPS_D + tile.d) * GROUP_C + tile.c + c) * TAPS_H + r;
            if (tile.g + g < GROUPS) sink.put(first + s, column, sum);
        }
    }
}

KERNEL(THREADS, RESIDENT) patch_wgrad(const Element* x, const Element* dy, ElementOut* out, Acc* partials) {
    await_earlier_launches();
    constexpr Unsigned PATCHES_W = ceil_div(OUT_W, TILE_W), PER_PLANE = ceil_div(OUT_H, TILE_H) * PATCHES_W;
    constexpr Unsigned PATCHES = Unsigned(IMAGES) * OUT_D * PER_PLANE;
    const BlockTile tile(block_index());
    if (tile.split >= Weights::SPLITS) return;
    const unsigned thread = thread_index<THREADS>(), rank = thread / ThisWorker::LANES;
    Element *const windows = shared_memory<Element>(), *const patches = windows + Window::SIZE;
    Window window = {thread};
    Patch patch = {thread};
    const auto load_global = [&](Unsigned index) {
        const Index image = index / (PER_PLANE * OUT_D);
        const int h = index % PER_PLANE / PATCHES_W * TILE_H, w = index % PATCHES_W * TILE_W;
        const int d = index / PER_PLANE % OUT_D, in_d = d * STRIDE_D + int(tile.d) * DILATION_D - PAD_D;
        window.load_global(x + (image * X_STRIDE_N + in_d * Index(X_STRIDE_D)), tile.g * GROUP_C + tile.c,
                           h * STRIDE_H - PAD_H, w * STRIDE_W - PAD_W - LEAD, unsigned(in_d) < IN_D);
        patch.load_global(dy + (image * Y_STRIDE_N + d * Index(Y_STRIDE_D)), tile.g * GROUP_K + tile.k, h, w, true);
    };

    load_global(tile.split);
    ThisWorker worker(Task(rank % Task::COUNT), thread % ThisWorker::LANES);
    const unsigned first_step = rank < WORKERS ? rank / Task::COUNT : STRIPS;
#pragma unroll 1
    for (Unsigned index = tile.split; index < PATCHES; index += Weights::SPLITS) {
        __syncthreads();
        window.store_shared(windows);
        patch.store_shared(patches);
        wait_for_shared_stores();
        __syncthreads();
        if (index + Weights::SPLITS < PATCHES) load_global(index + Weights::SPLITS);
#pragma unroll 1
        for (unsigned step = first_step; step < STRIPS / ThisWorker::SHARES; step += LAYERS) {
            const unsigned strip = step * ThisWorker::SHARES + worker.share();
            const unsigned h = strip / STRIPS_W * BAND, w = strip % STRIPS_W * RUN;
            worker.add(windows + (h * STRIDE_H * Window::ROW + w * STRIDE_W), patches + (h * Patch::ROW + w));
        }
    }
    const LinearEpilogue epilogue = {{out, out, out}, partials};
    write_weights(worker, tile, thread, epilogue.sink(WorkTile<Weights, 1, 1>{0, tile.split}));
}
