// The main loop for Hopper: wgmma reads both operands from the pipeline's stages. Each consumer warpgroup takes some
// rows of a TILE_M x TILE_N tile.

#include "arch/wgmma.hip"
#include "epilogue/wgmma_writers.hip"
#include "loops/promotion.hip"
#include "loops/wgmma_pipeline.hip"

template <class P, class BoxesA, class BoxesB, class BoxesC> struct WgmmaLoop : WgmmaPipeline<P, BoxesA, BoxesB> {
    using Pipeline = WgmmaPipeline<P, BoxesA, BoxesB>;
    using Tile = typename Pipeline::Tile;
    using BlockWork = typename Pipeline::BlockWork;
    using StageA = typename Pipeline::StageA;
    using StageB = typename Pipeline::StageB;
    using Sum = Choose<SAME<ElementA, signed char>, int, float>;  // of the instruction
    using Writer = TmaWriter<BoxesC>;
    using Reduction = ClusterReduction<smaller(TILE_M, round_up(P::M, 16)), CONSUMERS * WARPGROUP>;

    static constexpr int ROWS = TILE_M / CONSUMERS / 64, STEP = 32 / sizeof(ElementA);
    static constexpr bool MAY_IDLE = P::RUN_TIME_M && CONSUMERS * CLUSTER_M > 1 && CLUSTER_K == 1;
    static constexpr int STAGE_BYTES = Pipeline::STAGE_BYTES, RING_BYTES = Pipeline::RING_BYTES;
    static constexpr int BIASES = RING_BYTES + 4 * CONSUMERS * Writer::BYTES;
    static_assert(PipelineState::BARRIERS >=
                  (CLUSTER_K > 1 ? larger(RING_BYTES, Reduction::BYTES) : BIASES + 4 * CONSUMERS * Writer::BIAS_BYTES));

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
                if (!work.owns_any(tile.m + warp / 4 * (64 * ROWS), 64 * ROWS))
                    return pass_stages_on(Consumer{operands, work, warp, lane}, state);
            const auto sink = epilogue.sink(tile);
            writer.template prefetch<ROWS>(sink, tile.m + row, tile.n);
            AccumulatorRow sums[ROWS] = {};
            multiply(Consumer{operands, work, warp, lane}, state, sums);
            if constexpr (BIAS_IN_SHARED || ADDEND_IN_SHARED) wait_for_copies<0>();
            if constexpr (CLUSTER_K > 1) {
                Reduction::run(sink, tile.m, tile.n, 32 * warp + lane, [&] {
#pragma unroll
                    for (int i = 0; i < ROWS; ++i) Reduction::publish(row + 64 * i, sums[i], lane);
                });
            } else {
#pragma unroll
                for (int i = 0; i < ROWS; ++i)
                    if (work.owns_any(tile.m + row + 64 * i, 16))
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
            state.acquire();
            return {a, b};
        }
    };

    // For a warpgroup that owns none of its rows. It leaves the matrix units to the others.
    static DEVICE void pass_stages_on(const Consumer& consumer, PipelineState& state) {
#pragma unroll 1
        for (Unsigned step = 0; step < consumer.work.count; ++step, state.advance()) {
            state.full().wait(state.parity);
            sync_warp();  // no lane may still wait for this phase when the next one ends
            state.release(consumer.lane);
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
            if (step > 0) last.release(consumer.lane);
        }
        wait_for_wgmma<0>();
        fence_accumulators(sums);
        last.release(consumer.lane);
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
                    if (first_k + DEPTH == TILE_K && number + 1 == ROWS * WAVES) state.release(consumer.lane);
#pragma unroll
                    for (int f = 0; f < WAVE; ++f)
                        promote(sums[i][j * WAVE + f], wave[0][f], of_rows.at[i], of_columns.at[j * WAVE + f]);
                }
            }
        }
    }
};
