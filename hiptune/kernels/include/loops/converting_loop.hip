// Half-precision tokens times quantized weights on Hopper. The pipeline brings both as they are stored. Consumers
// convert the weights in registers, which wgmma takes as its first operand, so the sums are the result's transpose.
//
// Each consumer warpgroup takes SLICES of 64 rows of the weights, and all the tile's tokens. It converts one batch of
// the depth while the matrix units work on the one before. The instruction gives a lane rows r and r + 8 of its warp's
// 16. Here those stand for rows 2r and 2r + 1, so that a lane's sums are neighbours in the result, or a gate and its
// value.
// Constant: BATCH_K.

#include "arch/wgmma.hip"
#include "epilogue/wgmma_writers.hip"
#include "loops/wgmma_pipeline.hip"
#include "tiles/weight_pairs.hip"

constexpr int SLICES = TILE_N / CONSUMERS / 64, LANE_ROWS = 2 * SLICES;
static_assert(TILE_K % (2 * BATCH_K) == 0);

// How far a lane's row i is from its first.
CONSTANT unsigned lane_row(int i) { return i / 2 * 64 + i % 2; }

struct WeightMaps : TensorMaps { const void* b_zero; };

// The scales and zero points of a lane's rows, one group after another. The four lanes that have the same rows each
// read every fourth group, a round ahead, and pass them on.
template <class Source> struct GroupStream {
    using Group = typename Source::Group;
    using Scale = typename Source::Scale;
    using Bits = Bytes<sizeof(Scale)>;
    static constexpr bool VARIES = VARIES_IN_DEPTH<typename Source::Scales>;
    static constexpr int DEPTH = smaller(Source::GROUP, TILE_K);

    // Whole words, since the compiler would wait for narrower loads at once, to pack them.
    struct Words { unsigned scales[LANE_ROWS], zeros[LANE_ROWS]; };

    Operand<ElementB> operand;
    Unsigned batch, row, k;
    unsigned turn = 0;
    Words coming, held = {};
    Group current[LANE_ROWS];

    DEVICE GroupStream(const Operand<ElementB>& operand, Unsigned batch, Unsigned row, Unsigned first_k, unsigned lane)
        : operand(operand), batch(batch), row(row), k(first_k + lane % 4 * DEPTH), coming(read()) {
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i)
            current[i] = {bit_cast<Scale>(Bits(coming.scales[i])), int(coming.zeros[i])};
    }

    DEVICE Words read() const {
        Words words;
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i) {
            const Group group = Source::group(operand, batch, row + lane_row(i), k);
            words.scales[i] = bit_cast<Bits>(group.scale), words.zeros[i] = group.zero;
        }
        return words;
    }

    DEVICE void advance() {
        if (turn == 0) {  // plain copies would be put off until after the next loads, and then wait for them
#pragma unroll
            for (int i = 0; i < LANE_ROWS; ++i) {
                held.scales[i] = from_quad(coming.scales[i], threadIdx.x);
                if constexpr (Source::HAS_ZEROS) held.zeros[i] = from_quad(coming.zeros[i], threadIdx.x);
            }
            k += 4 * DEPTH, coming = read();
        }
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i) {
            current[i].scale = bit_cast<Scale>(Bits(from_quad(held.scales[i], turn)));
            if constexpr (Source::HAS_ZEROS) current[i].zero = from_quad(held.zeros[i], turn);
        }
        turn = (turn + 1) % 4;
    }
};

template <class P, class BoxesA, class BoxesB, class> struct ConvertingLoop : WgmmaPipeline<P, BoxesA, BoxesB> {
    using Pipeline = WgmmaPipeline<P, BoxesA, BoxesB>;
    using Tile = typename Pipeline::Tile;
    using Tokens = typename Pipeline::StageA;
    using Weights = typename Pipeline::StageB;
    using Groups = GroupStream<typename P::B>;

    static constexpr int STEPS = BATCH_K / Layout::K, COLUMNS = TILE_M / Layout::N;
    static constexpr int REDUCED_ROWS = smaller(TILE_M, round_up(P::M, 16));
    using Fragments = Layout::A[STEPS][SLICES];
    using Sums = Layout::D[SLICES][COLUMNS];
    using Reduction = ClusterReduction<REDUCED_ROWS, CONSUMERS * WARPGROUP>;
    static_assert(PipelineState::BARRIERS >= larger(Pipeline::RING_BYTES, CLUSTER_K > 1 ? Reduction::BYTES : 0));

    template <class Scheduler, class Epilogue>
    static DEVICE void consume(Scheduler scheduler, unsigned warp, const WeightMaps& operands,
                               const Epilogue& epilogue) {
        const unsigned lane = threadIdx.x % 32, row = warp / 4 * (64 * SLICES) + warp % 4 * 16 + lane / 4 * 2;
        epilogue.template prefetch<CONSUMERS * WARPGROUP>(32 * warp + lane);
        PipelineState state;
        scheduler.template for_each_tile<Tile>([&](const Tile& of_cluster) {
            const typename Pipeline::BlockWork work(of_cluster, blockIdx.x % CLUSTER);
            const Tile& tile = work.tile;
            Groups groups({nullptr, operands.b_scale, operands.b_zero}, tile.batch, tile.n + row, work.first * TILE_K,
                          lane);
            Sums sums = {};
            accumulate(work.count, row, lane, groups, state, sums);
            if constexpr (!Groups::VARIES) scale(sums, groups);
            const auto sink = epilogue.sink(tile);
            if constexpr (CLUSTER_K > 1)
                Reduction::run(sink, tile.m, tile.n, 32 * warp + lane, [&] { write(TableSink{}, 0, row, lane, sums); });
            else write(sink, tile.m, tile.n + row, lane, sums);
        });
    }

    // Batches take the two sets of fragments in turns.
    static DEVICE void accumulate(Unsigned count, unsigned row, unsigned lane, Groups& groups, PipelineState& state,
                                  Sums& sums) {
        PipelineState last;
        Fragments fragments[2];
        fence_accumulators(sums);
#pragma unroll 1
        for (Unsigned step = 0; step < count; ++step, last = state, state.advance()) {
            const unsigned char* const stage = aligned_shared_memory() + state.stage * Pipeline::STAGE_BYTES;
            const auto tokens = Tokens::describe(shared_address(stage));
            state.acquire();
#pragma unroll
            for (int first_k = 0; first_k < TILE_K; first_k += BATCH_K) {
                Fragments& batch = fragments[first_k / BATCH_K % 2];
                convert(stage + Tokens::SIZE, row, first_k, lane, groups, batch);
                fence_accumulators(batch);
                begin_wgmma_group();
#pragma unroll
                for (int s = 0; s < STEPS; ++s)
#pragma unroll
                    for (int i = 0; i < SLICES; ++i)
                        wgmma(batch[s][i], tokens + Tokens::offset(0, first_k + s * Layout::K) / 16, sums[i]);
                end_wgmma_group();
                wait_for_wgmma<1>();
                if (first_k == 0 && step > 0) last.release(lane);
            }
        }
        wait_for_wgmma<0>();
        fence_accumulators(sums);
        last.release(lane);
    }

    // Four lanes read the same bytes of a row, and each takes its own pair of every octet.
    static DEVICE void convert(const unsigned char* weights, unsigned row, int first_k, unsigned lane, Groups& groups,
                               Fragments& batch) {
        constexpr int BYTES = BATCH_K / Weights::PACK, LINE = BoxesB::LINE_BYTES;
        unsigned words[LANE_ROWS][BYTES / 4];
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i) {
            // The swizzle repeats every 8 lines, and commutes with a step along a line.
            const unsigned start = BoxesB::swizzled((row + i % 2) * LINE);
#pragma unroll
            for (int byte = 0; byte < BYTES; byte += 16) {
                const int at = first_k / Weights::PACK + byte;
                const unsigned offset = (start ^ (at % LINE)) + Weights::offset(i / 2 * 64, at - at % LINE);
                scatter(words[i] + byte / 4, load<4>(reinterpret_cast<const unsigned*>(weights + offset)));
            }
        }
#pragma unroll
        for (int k = 0; k < BATCH_K; k += OCTET) {
            if constexpr (Groups::VARIES)
                if ((first_k + k) % Groups::DEPTH == 0) groups.advance();
#pragma unroll
            for (int i = 0; i < LANE_ROWS; ++i)
                batch[k / Layout::K][i / 2].at[k / OCTET % 2 * 2 + i % 2] =
                    convert_neighbours<ElementA, typename P::B, Groups::VARIES>(words[i] + k / Weights::PACK / 4,
                                                                                lane % 4, groups.current[i]);
        }
    }

    static DEVICE void scale(Sums& sums, const Groups& groups) {
#pragma unroll
        for (int f = 0; f < SLICES * COLUMNS; ++f)
#pragma unroll
            for (int e = 0; e < 4; ++e)
                sums[f / COLUMNS][f % COLUMNS].at[e] *= widen(groups.current[f / COLUMNS * 2 + e / 2].scale);
    }

    // Leaves a block's sums where its cluster adds them up.
    struct TableSink {
        static constexpr int VECTOR = 2;

        template <int N> DEVICE NoEpilogue inputs(unsigned, unsigned, bool) const { return {}; }

        DEVICE void put(unsigned m, unsigned n, const Vector<Acc, 2>& sums, NoEpilogue) const {
            if (m < REDUCED_ROWS) store(Reduction::table() + m * Reduction::Table::PITCH + n, sums);
        }
    };

    // Straight from the registers: a warp writes 16 neighbours for each of four tokens. `n` is the lane's first column.
    template <class Sink>
    static DEVICE void write(const Sink& sink, Unsigned m, Unsigned n, unsigned lane, const Sums& sums) {
        constexpr int RUN = smaller(Sink::VECTOR, 2), TOGETHER = 2;  // fragments whose inputs are read before any store
#pragma unroll
        for (int first = 0; first < COLUMNS; first += TOGETHER) {
            const auto each_run = [&](auto&& visit) {
#pragma unroll
                for (int slot = 0; slot < TOGETHER * 2 * LANE_ROWS; slot += RUN) {
                    const int j = first + slot / (2 * LANE_ROWS), token = slot / LANE_ROWS % 2, i = slot % LANE_ROWS;
                    Vector<Acc, RUN> run;
#pragma unroll
                    for (int e = 0; e < RUN; ++e) run.at[e] = sums[i / 2][j].at[(i + e) % 2 * 2 + token];
                    visit(slot / RUN, m + j * Layout::N + lane % 4 * 2 + token, n + lane_row(i), run);
                }
            };
            decltype(sink.template inputs<RUN>(0, 0, true)) inputs[TOGETHER * 2 * LANE_ROWS / RUN];
            each_run([&](int index, Unsigned at_m, Unsigned at_n, const auto&) {
                inputs[index] = sink.template inputs<RUN>(at_m, at_n, true);
            });
            each_run([&](int index, Unsigned at_m, Unsigned at_n, const auto& run) {
                sink.put(at_m, at_n, run, inputs[index]);
            });
        }
    }
};
