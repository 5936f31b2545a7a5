// The main loop for Hopper: the copy engine fills a pipeline of STAGES tiles, and wgmma empties it.
//
// One thread of the producer warpgroup asks for boxes, as far ahead as the stages allow and on into the block's
// next tile. CONSUMERS warpgroups each take some rows of a TILE_M x TILE_N tile.
// A cluster is either a pair of neighbouring tiles (CLUSTER_M or CLUSTER_N is 2) that each load half of the
// operand they share, or CLUSTER_K blocks that share one tile's depth.
// The copy engine cannot gather rows. With GATHERS_A, all the producer's threads copy those of A themselves.
// Constants: those above, TILE_K, LOOPS, PRODUCER_REGISTERS, CONSUMER_REGISTERS (0 leaves both as they are),
// SHARED_BYTES, and TRANSPOSE_A and TRANSPOSE_B for tiles that lie as [k][row].

#include "arch/wgmma.hip"
#include "epilogue/wgmma_writers.hip"
#include "loops/promotion.hip"

constexpr int WARPGROUP = 128, THREADS = (CONSUMERS + 1) * WARPGROUP;
constexpr int PAIR = CLUSTER_M * CLUSTER_N, CLUSTER = PAIR * CLUSTER_K;

// One operand's part of a stage: strips of lines, each as wide as a box. A shared strip comes in two boxes.
template <class Box, int ROWS, long long EXTENT, bool K_MAJOR, bool SHARED> struct OperandStage {
    using Element = typename Box::Element;
    static constexpr int LINES = Box::HEIGHT * (SHARED ? 2 : 1), STRIPS = (K_MAJOR ? TILE_K : ROWS) / Box::WIDTH;
    static constexpr int STRIP_BYTES = LINES * Box::LINE_BYTES, BYTES = STRIPS * STRIP_BYTES;
    static constexpr int SIZE = round_up(BYTES, 1024);

    static DEVICE void load(const TensorMap& map, Unsigned batch, Unsigned row, Unsigned k, unsigned rank, unsigned to,
                            Barrier full) {
        const unsigned line = SHARED ? rank * Box::HEIGHT : 0;
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) {
            // Rows past the end are never stored. Any others may stand in, which keeps a tap's offsets in range.
            const Unsigned first = row + (K_MAJOR ? line : strip * Box::WIDTH);
            const Unsigned safe = first < Unsigned(EXTENT) ? first : 0;
            const Corner corner =
                K_MAJOR ? Box::corner(batch, safe, k + strip * Box::WIDTH) : Box::corner(batch, k + line, safe);
            Box::template load<SHARED>(map, corner, to + strip * STRIP_BYTES + line * Box::LINE_BYTES, full);
        }
    }

    static DEVICE unsigned offset(unsigned row, unsigned k) {
        const unsigned line = K_MAJOR ? row : k, across = K_MAJOR ? k : row;
        return across / Box::WIDTH * STRIP_BYTES + line * Box::LINE_BYTES + across % Box::WIDTH * sizeof(Element);
    }

    static DEVICE unsigned long long describe(unsigned address) {
        return describe_tile<Box::LINE_BYTES, K_MAJOR ? 16 : STRIP_BYTES>(address);
    }
};

// A producer thread's share of a tile of gathered rows: the same 16 bytes of every so many lines, in each strip. Lines
// past the end keep what they held, and what that adds up to is never stored.
template <class Source, class Box, class Stage> struct GatheredRows {
    using Element = typename Source::Element;
    static constexpr int LANES = Box::LINE_BYTES / 16, APART = WARPGROUP / LANES;
    static constexpr int PASSES = ceil_div(Stage::LINES, APART);

    Index starts[PASSES];
    unsigned line, lane, lines;

    DEVICE GatheredRows(const RowRun& rows, unsigned thread)
        : line(thread / LANES), lane(thread % LANES),
          lines(rows.first < rows.end ? smaller(rows.end - rows.first, Unsigned(Stage::LINES)) : 0) {
#pragma unroll
        for (int i = 0; i < PASSES; ++i)
            starts[i] = row_place<typename Source::Rows>(rows, rows.first + line + i * APART).offset;
    }

    DEVICE void copy(const Element* data, Unsigned first_k, unsigned char* stage) const {
        unsigned char* const to = stage + Box::swizzled(line * Box::LINE_BYTES + lane * 16);
#pragma unroll
        for (int strip = 0; strip < Stage::STRIPS; ++strip) {
            const Unsigned k = first_k + strip * Box::WIDTH + lane * WIDEST<Element>;
            const Element* const from = pinned(data + k);
#pragma unroll
            for (int i = 0; i < PASSES; ++i)
                if (line + i * APART < lines)
                    copy_async<16>(to + strip * Stage::STRIP_BYTES + i * APART * Box::LINE_BYTES, from + starts[i],
                                   on_axis<typename Source::Columns, TILE_K>(k));
        }
    }
};

// A stage and its phase. Its `full` barrier counts bytes, and its `empty` one the warps that have used them.
struct PipelineState {
    static constexpr int BARRIERS = SHARED_BYTES - 16 * STAGES;
    unsigned stage = 0, parity = 0;

    DEVICE Barrier full() const { return {shared_address(aligned_shared_memory()) + BARRIERS + 16 * stage}; }
    DEVICE Barrier empty() const { return {full().address + 8}; }

    DEVICE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// The operands as the copy engine reads them, and the result as it writes it. Consumers read scales themselves.
// A gathered A has neither a map nor scales, and `a_scale` brings its values.
struct TensorMaps {
    const TensorMap &a, &b, &c;
    const float *a_scale, *b_scale;
};

template <class P, class BoxesA, class BoxesB, class BoxesC> struct WgmmaLoop {
    using Tile = WorkTile<P, TILE_M * CLUSTER_M, TILE_N * CLUSTER_N>;
    using StageA = OperandStage<BoxesA, TILE_M, P::M, !TRANSPOSE_A, CLUSTER_N == 2>;
    using StageB = OperandStage<BoxesB, TILE_N, P::N, !TRANSPOSE_B, CLUSTER_M == 2>;
    using Element = typename P::A::Element;
    using Sum = Choose<SAME<Element, signed char>, int, float>;  // of the instruction
    using Writer = TmaWriter<BoxesC>;
    using Reduction = ClusterReduction<smaller(TILE_M, round_up(P::M, 16)), CONSUMERS * WARPGROUP>;

    static constexpr int ROWS = TILE_M / CONSUMERS / 64, STEP = 32 / sizeof(Element);
    static constexpr int STAGE_BYTES = StageA::SIZE + StageB::SIZE;
    static constexpr long long DEPTH_TILES = ceil_div(P::K, TILE_K), PARTS = P::SPLITS * CLUSTER_K;
    static constexpr bool MAY_IDLE = P::RUN_TIME_M && CONSUMERS * CLUSTER_M > 1 && CLUSTER_K == 1;
    static constexpr int RING_BYTES = STAGES * STAGE_BYTES;
    static constexpr int BIASES = RING_BYTES + 4 * CONSUMERS * Writer::BYTES;
    static_assert(PipelineState::BARRIERS >=
                  (CLUSTER_K > 1 ? larger(RING_BYTES, Reduction::BYTES) : BIASES + 4 * CONSUMERS * Writer::BIAS_BYTES));

    // A block's work on one tile: its part of the cluster's, and its tiles of depth.
    struct BlockWork {
        Tile tile;
        Unsigned first, count;

        DEVICE BlockWork(const Tile& of_cluster, unsigned rank) : tile(of_cluster) {
            tile.m += CLUSTER_M > 1 ? rank * TILE_M : 0;
            tile.n += CLUSTER_N > 1 ? rank * TILE_N : 0;
            constexpr Unsigned EACH = DEPTH_TILES / PARTS, LONGER = DEPTH_TILES % PARTS;
            const Unsigned share = tile.split * CLUSTER_K + (CLUSTER_K > 1 ? rank : 0);
            first = share * EACH + smaller(share, LONGER);
            count = EACH + (LONGER > 0 && share < LONGER);
        }
    };

    template <class Scheduler> static DEVICE void produce(Scheduler scheduler, const TensorMaps& operands) {
        const unsigned ring = shared_address(aligned_shared_memory()), rank = blockIdx.x % CLUSTER;
        PipelineState state;
        scheduler.template for_each_tile<Tile>([&](const Tile& of_cluster) {
            const BlockWork work(of_cluster, blockIdx.x % CLUSTER);
            const Tile& tile = work.tile;
#pragma unroll 1
            for (Unsigned step = work.first; step < work.first + work.count; ++step, state.advance()) {
                const unsigned stage = ring + state.stage * STAGE_BYTES;
                state.empty().wait(state.parity ^ 1);
                state.full().arrive_and_announce(StageA::BYTES + StageB::BYTES);
                StageA::load(operands.a, tile.batch, tile.m, step * TILE_K, rank, stage, state.full());
                StageB::load(operands.b, tile.batch, tile.n, step * TILE_K, rank, stage + StageA::SIZE, state.full());
            }
        });
        await_pair(state);
    }

    template <class Scheduler> static DEVICE void produce_gathering(Scheduler scheduler, const TensorMaps& operands) {
        const unsigned thread = threadIdx.x % WARPGROUP, rank = blockIdx.x % CLUSTER;
        PipelineState state;
        scheduler.template for_each_tile<Tile>([&](const Tile& of_cluster) {
            const BlockWork work(of_cluster, rank);
            const Tile& tile = work.tile;
            const GatheredRows<typename P::A, BoxesA, StageA> rows(tile.rows_of_a(), thread);
#pragma unroll 1
            for (Unsigned step = work.first; step < work.first + work.count; ++step, state.advance()) {
                unsigned char* const stage = aligned_shared_memory() + state.stage * STAGE_BYTES;
                state.empty().wait(state.parity ^ 1);
                if (thread == 0) {
                    state.full().arrive_and_announce(StageB::BYTES);
                    const unsigned to = shared_address(stage) + StageA::SIZE;
                    StageB::load(operands.b, tile.batch, tile.n, step * TILE_K, rank, to, state.full());
                }
                rows.copy(reinterpret_cast<const Element*>(operands.a_scale), step * TILE_K, stage);
                state.full().arrive_after_copies();
            }
        });
        end_copy_group();
        wait_for_copies<0>();
        await_pair(state);
    }

    // A block of a pair may not end while the other's consumers have yet to arrive on its barriers.
    static DEVICE void await_pair(PipelineState& state) {
#pragma unroll 1
        for (int left = PAIR > 1 ? STAGES : 0; left > 0; --left, state.advance()) state.empty().wait(state.parity ^ 1);
    }

    template <class Scheduler, class Epilogue>
    static DEVICE void consume(Scheduler scheduler, unsigned warp, const TensorMaps& operands,
                               const Epilogue& epilogue) {
        const unsigned lane = threadIdx.x % 32, row = warp / 4 * (64 * ROWS) + warp % 4 * 16;
        Writer writer = {aligned_shared_memory() + RING_BYTES + warp * Writer::BYTES,
                         aligned_shared_memory() + BIASES + warp * Writer::BIAS_BYTES, lane};
        if constexpr (!BIAS_IN_SHARED) epilogue.template prefetch<CONSUMERS * WARPGROUP>(32 * warp + lane);
        PipelineState state;
        scheduler.template for_each_tile<Tile>([&](const Tile& of_cluster) {
            const BlockWork work(of_cluster, blockIdx.x % CLUSTER);
            const Tile& tile = work.tile;
            if constexpr (MAY_IDLE)
                if (tile.m + warp / 4 * (64 * ROWS) >= tile.end)
                    return pass_stages_on(Consumer{operands, work, warp, lane}, state);
            const auto sink = epilogue.sink(tile);
            writer.template prefetch<ROWS>(sink, tile.m + row, tile.n);
            AccumulatorRow sums[ROWS] = {};
            multiply(Consumer{operands, work, warp, lane}, state, sums);
            if constexpr (BIAS_IN_SHARED || ADDEND_IN_SHARED) wait_for_copies<0>();
            if constexpr (CLUSTER_K > 1) {
                sync_threads_of_role<CONSUMERS * WARPGROUP>();  // the table takes the ring's place
#pragma unroll
                for (int i = 0; i < ROWS; ++i) Reduction::publish(row + 64 * i, sums[i], lane);
                sync_cluster();
                Reduction::reduce(sink, tile.m, tile.n, blockIdx.x % CLUSTER, 32 * warp + lane);
                sync_cluster();  // no block may end while another still reads its table
            } else {
#pragma unroll
                for (int i = 0; i < ROWS; ++i)
                    if (is_row<typename P::C::Rows, TILE_M * CLUSTER_M>(tile.m + row + 64 * i, tile.end))
                        writer.write(sink, operands.c, i, tile.m + row + 64 * i, tile.n, sums[i]);
            }
        });
        writer.finish();
    }

    struct Descriptors { unsigned long long a, b; };

    // One thread's view of its block's work.
    struct Consumer {
        const TensorMaps& operands;
        const BlockWork& work;
        unsigned warp, lane;

        template <Extent EXTENT> DEVICE auto row_scales(Unsigned k) const {
            return FragmentScales<Layout, typename P::A, ROWS, OF_ROWS, EXTENT, 64>(
                operands.a_scale, work.tile.rows_of_a().after(warp / 4 * (64 * ROWS)), k, lane, warp % 4 * 16);
        }

        template <Extent EXTENT> DEVICE auto column_scales(Unsigned k) const {
            return FragmentScales<Layout, typename P::B, FRAGMENTS, OF_COLUMNS, EXTENT>(
                operands.b_scale, work.tile.rows_of_b(), k, lane);
        }

        // Waits for a stage, and gives the descriptors of the warpgroup's tiles in it.
        DEVICE Descriptors acquire(PipelineState state) const {
            const unsigned stage = shared_address(aligned_shared_memory()) + state.stage * STAGE_BYTES;
            const auto a = StageA::describe(stage + StageA::offset(warp / 4 * (64 * ROWS), 0));
            const auto b = StageB::describe(stage + StageA::SIZE);
            state.full().wait(state.parity);
            return {a, b};
        }

        DEVICE void release(PipelineState state) const {
            if (PAIR == 1 && lane == 0) state.empty().arrive();
            if (PAIR == 2 && lane < 2) state.empty().arrive_in_block(lane);
        }
    };

    // For a warpgroup whose rows all lie past the end. It leaves the matrix units to the others.
    static DEVICE void pass_stages_on(const Consumer& consumer, PipelineState& state) {
#pragma unroll 1
        for (Unsigned step = 0; step < consumer.work.count; ++step, state.advance()) {
            state.full().wait(state.parity);
            sync_warp();  // no lane may still wait for this phase when the next one ends
            consumer.release(state);
        }
    }

    static DEVICE void multiply(const Consumer& consumer, PipelineState& state, AccumulatorRow (&sums)[ROWS]) {
        const unsigned thread = 32 * consumer.warp + consumer.lane;
        prefetch_scales<typename P::A, TILE_M>(consumer.operands.a_scale, consumer.work.tile.rows_of_a(), thread);
        prefetch_scales<typename P::B, TILE_N>(consumer.operands.b_scale, consumer.work.tile.rows_of_b(), thread);
        Vector<Choose<PROMOTES, Acc, Sum>, 4> totals[ROWS][FRAGMENTS] = {};
        if constexpr (PROMOTES) accumulate_by_blocks(consumer, state, totals);
        else accumulate(consumer, state, totals);
        scale_totals(sums, totals, consumer.template row_scales<OF_DEPTH>(0),
                     consumer.template column_scales<OF_DEPTH>(0));
    }

    // Keeps one stage's instructions running while it starts the next's.
    template <class Totals>
    static DEVICE void accumulate(const Consumer& consumer, PipelineState& state, Totals& sums) {
        PipelineState last;
        fence_accumulators(sums);
#pragma unroll 1
        for (Unsigned step = 0; step < consumer.work.count; ++step, last = state, state.advance()) {
            const auto [a, b] = consumer.acquire(state);
            begin_wgmma_group();
#pragma unroll
            for (int k = 0; k < TILE_K; k += STEP)
#pragma unroll
                for (int i = 0; i < ROWS; ++i)
                    wgmma(a + StageA::offset(64 * i, k) / 16, b + StageB::offset(0, k) / 16, sums[i]);
            end_wgmma_group();
            wait_for_wgmma<1>();
            if (step > 0) consumer.release(last);
        }
        wait_for_wgmma<0>();
        fence_accumulators(sums);
        consumer.release(last);
    }

    // A block of depth goes in waves of 64 x WGMMA_N sums, since only one wave's fit beside the accumulators. While a
    // warpgroup promotes a wave, another one's instructions keep the matrix units busy. Scales are read a block ahead.
    template <class Totals>
    static DEVICE void accumulate_by_blocks(const Consumer& consumer, PipelineState& state, Totals& sums) {
        constexpr int DEPTH = smaller(TILE_K, SCALE_BLOCK), WAVE = WGMMA_N / Layout::N, WAVES = FRAGMENTS / WAVE;
        Unsigned next_k = consumer.work.first * TILE_K;
        auto next_rows = consumer.template row_scales<OF_BLOCK>(next_k);
        auto next_columns = consumer.template column_scales<OF_BLOCK>(next_k);
        Vector<Sum, 4> wave[1][WAVE] = {};
#pragma unroll 1
        for (Unsigned step = 0; step < consumer.work.count; ++step, state.advance()) {
            const auto [a, b] = consumer.acquire(state);
#pragma unroll
            for (int first_k = 0; first_k < TILE_K; first_k += DEPTH) {
                const auto of_rows = next_rows;
                const auto of_columns = next_columns;
                next_k += DEPTH;
                next_rows = consumer.template row_scales<OF_BLOCK>(next_k);
                next_columns = consumer.template column_scales<OF_BLOCK>(next_k);
#pragma unroll
                for (int number = 0; number < ROWS * WAVES; ++number) {
                    const int i = number / WAVES, j = number % WAVES;
                    fence_accumulators(wave);
                    begin_wgmma_group();
#pragma unroll
                    for (int k = first_k; k < first_k + DEPTH; k += STEP)
                        wgmma(a + StageA::offset(64 * i, k) / 16, b + StageB::offset(WGMMA_N * j, k) / 16, wave[0],
                              k > first_k);
                    end_wgmma_group();
                    wait_for_wgmma<0>();
                    fence_accumulators(wave);
                    if (first_k + DEPTH == TILE_K && number + 1 == ROWS * WAVES) consumer.release(state);
#pragma unroll
                    for (int f = 0; f < WAVE; ++f)
                        promote(sums[i][j * WAVE + f], wave[0][f], of_rows.at[i], of_columns.at[j * WAVE + f]);
                }
            }
        }
    }
};

// Calls body(Loop{}) for the loop with this number.
template <class Body, class Loop, class... Rest>
DEVICE void with_loop(List<Loop, Rest...>, long long number, Body&& body) {
    if (sizeof...(Rest) == 0 || number == 0) body(Loop{});
    else if constexpr (sizeof...(Rest) > 0) with_loop(List<Rest...>{}, number - 1, body);
}

// Touches no operand, so it need not wait for earlier launches.
DEVICE void prepare_pipeline(const TensorMap& a, const TensorMap& b, const TensorMap& c) {
    if (threadIdx.x < STAGES) {
        PipelineState{threadIdx.x}.full().create(GATHERS_A ? 1 + WARPGROUP : 1);
        PipelineState{threadIdx.x}.empty().create(4 * CONSUMERS * PAIR);
    } else if (threadIdx.x == CONSUMERS * WARPGROUP) {
        prefetch(a);
        prefetch(b);
        if (STORE_STAGES) prefetch(c);
    }
    __syncthreads();
    if constexpr (PAIR > 1) start_cluster();
}

// Gives each warpgroup its role.
template <class Scheduler, class Epilogue>
DEVICE void wgmma_loop(long long product, Scheduler scheduler, const TensorMaps& operands, const Epilogue& epilogue) {
    const unsigned warp = warp_index();
    if (warp >= 4 * CONSUMERS) {
        if constexpr (CONSUMER_REGISTERS > 0) give_registers<PRODUCER_REGISTERS>();
        if constexpr (GATHERS_A)
            with_loop(LOOPS{}, product, [&](auto loop) { loop.produce_gathering(scheduler, operands); });
        else if (warp == 4 * CONSUMERS && is_elected())
            with_loop(LOOPS{}, product, [&](auto loop) { loop.produce(scheduler, operands); });
        if constexpr (CLUSTER_K > 1) {  // the two at which the consumers meet
            sync_warp();
            sync_cluster();
            sync_cluster();
        }
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) take_registers<CONSUMER_REGISTERS>();
        with_loop(LOOPS{}, product, [&](auto loop) { loop.consume(scheduler, warp, operands, epilogue); });
    }
}
