// The pipeline of the main loop for Hopper: the copy engine fills STAGES tiles, and CONSUMERS warpgroups empty them.
//
// One thread of the producer warpgroup asks for boxes, as far ahead as the stages allow and on into the block's
// next tile. The copy engine cannot gather rows. With GATHERS_A, all the producer's threads copy those of A themselves.
// A cluster is either a pair of neighbouring tiles (CLUSTER_M or CLUSTER_N is 2) that each load half of the
// operand they share, or CLUSTER_K blocks that share one tile's depth.
// Constants: those above, TILE_M, TILE_N, TILE_K, LOOPS, PRODUCER_REGISTERS, CONSUMER_REGISTERS (0 leaves both as they
// are), SHARED_BYTES, STORE_STAGES, and TRANSPOSE_A and TRANSPOSE_B for tiles that lie as [k][row].

#include "tiles/boxes.hip"
#include "tiles/walks.hip"
#include "tiles/weights.hip"

constexpr int WARPGROUP = 128, THREADS = (CONSUMERS + 1) * WARPGROUP;
constexpr int PAIR = CLUSTER_M * CLUSTER_N, CLUSTER = PAIR * CLUSTER_K;

// One operand's part of a stage: strips of lines, each as wide as a box. A shared strip comes in two boxes.
template <class Box, int ROWS, long long EXTENT, bool K_MAJOR, bool SHARED> struct OperandStage {
    using Element = typename Box::Element;
    static constexpr int PACK = VALUES_PER_BYTE<Element>, LINES = Box::HEIGHT * (SHARED ? 2 : 1);
    static constexpr int STRIPS = (K_MAJOR ? TILE_K / PACK : ROWS) / Box::WIDTH;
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
                K_MAJOR ? Box::corner(batch, safe, k / PACK + strip * Box::WIDTH) : Box::corner(batch, k + line, safe);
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

    // Gathered rows were written by threads, and wgmma reads shared memory as the copy engine does.
    DEVICE void acquire() const {
        full().wait(parity);
        if constexpr (GATHERS_A) publish_to_copy_engine();
    }

    // For a consumer's whole warp. In a pair, the other block's producer fills this stage too.
    DEVICE void release(unsigned lane) const {
        if (PAIR == 1 && lane == 0) empty().arrive();
        if (PAIR == 2 && lane < 2) empty().arrive_in_block(lane);
    }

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

// A loop adds the consumers' side to this, as consume().
template <class P, class BoxesA, class BoxesB> struct WgmmaPipeline {
    using Tile = WorkTile<P, TILE_M * CLUSTER_M, TILE_N * CLUSTER_N>;
    using StageA = OperandStage<BoxesA, TILE_M, P::M, !TRANSPOSE_A, CLUSTER_N == 2>;
    using StageB = OperandStage<BoxesB, TILE_N, P::N, !TRANSPOSE_B, CLUSTER_M == 2>;
    using Element = typename P::A::Element;

    static constexpr int STAGE_BYTES = StageA::SIZE + StageB::SIZE, RING_BYTES = STAGES * STAGE_BYTES;
    static constexpr long long DEPTH_TILES = ceil_div(P::K, TILE_K), PARTS = P::SPLITS * CLUSTER_K;

    // The copy engine is slower to fill a line past a tensor's end than to read one. So a matrix's last tile of rows
    // moves back over rows that exist, by whole warps' shares, and drops its sums for those.
    static constexpr bool RAGGED = P::RUN_TIME_M ? SAME<KernelWalk, RunWalk> : P::M % (TILE_M * CLUSTER_M) != 0;
    static constexpr bool MOVES_BACK = RAGGED && P::M > TILE_M && P::A::Rows::INNER_EXTENT == P::M && !TRANSPOSE_A;

    // A block's work on one tile: its part of the cluster's, and its tiles of depth.
    struct BlockWork {
        Tile tile;
        Unsigned first, count;

        DEVICE BlockWork(const Tile& of_cluster, unsigned rank) : tile(of_cluster) {
            tile.m += CLUSTER_M > 1 ? rank * TILE_M : 0;
            tile.n += CLUSTER_N > 1 ? rank * TILE_N : 0;
            if constexpr (MOVES_BACK) {
                tile.own_from = tile.m;
                if constexpr (!P::RUN_TIME_M) tile.end = P::M;
                if (tile.m + TILE_M > tile.end) tile.m -= smaller(tile.m + TILE_M - tile.end, tile.m) / 16 * 16;
            }
            constexpr Unsigned EACH = DEPTH_TILES / PARTS, LONGER = DEPTH_TILES % PARTS;
            const Unsigned share = tile.split * CLUSTER_K + (CLUSTER_K > 1 ? rank : 0);
            first = share * EACH + smaller(share, LONGER);
            count = EACH + (LONGER > 0 && share < LONGER);
        }

        // Whether it has results to store in the `height` rows from `row` on.
        DEVICE bool owns_any(Unsigned row, Unsigned height) const {
            if constexpr (MOVES_BACK) return larger(row, tile.own_from) < smaller(row + height, tile.end);
            else return is_row<typename P::C::Rows, TILE_M * CLUSTER_M>(row, tile.end);
        }
    };

    // For one thread of the producer, or for all of them with GATHERS_A.
    template <class Scheduler> static DEVICE void produce(Scheduler scheduler, const TensorMaps& operands) {
        const unsigned ring = shared_address(aligned_shared_memory()), rank = blockIdx.x % CLUSTER;
        const unsigned thread = threadIdx.x % WARPGROUP;
        PipelineState state;
        scheduler.template for_each_tile<Tile>([&](const Tile& of_cluster) {
            const BlockWork work(of_cluster, blockIdx.x % CLUSTER);
            const Tile& tile = work.tile;
            const auto rows = gathered_rows(tile, thread);
#pragma unroll 1
            for (Unsigned step = work.first; step < work.first + work.count; ++step, state.advance()) {
                const unsigned offset = state.stage * STAGE_BYTES, to = ring + offset;
                const Unsigned k = step * TILE_K;
                state.empty().wait(state.parity ^ 1);
                if (!GATHERS_A || thread == 0) {
                    state.full().arrive_and_announce((GATHERS_A ? 0 : StageA::BYTES) + StageB::BYTES);
                    if constexpr (!GATHERS_A) StageA::load(operands.a, tile.batch, tile.m, k, rank, to, state.full());
                    StageB::load(operands.b, tile.batch, tile.n, k, rank, to + StageA::SIZE, state.full());
                }
                if constexpr (GATHERS_A) {
                    rows.copy(reinterpret_cast<const Element*>(operands.a_scale), k, aligned_shared_memory() + offset);
                    state.full().arrive_after_copies();
                }
            }
        });
        if constexpr (GATHERS_A) {
            end_copy_group();
            wait_for_copies<0>();
        }
        // A block of a pair may not end while the other's consumers have yet to arrive on its barriers.
#pragma unroll 1
        for (int left = PAIR > 1 ? STAGES : 0; left > 0; --left, state.advance()) state.empty().wait(state.parity ^ 1);
    }

    static DEVICE auto gathered_rows(const Tile& tile, unsigned thread) {
        if constexpr (GATHERS_A) return GatheredRows<typename P::A, BoxesA, StageA>(tile.rows_of_a(), thread);
        else return nullptr;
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
template <class Scheduler, class Maps = TensorMaps, class Epilogue>
DEVICE void wgmma_loop(long long product, Scheduler scheduler, const Maps& operands, const Epilogue& epilogue) {
    const unsigned warp = warp_index();
    if (warp >= 4 * CONSUMERS) {
        if constexpr (CONSUMER_REGISTERS > 0) give_registers<PRODUCER_REGISTERS>();
        if (GATHERS_A || (warp == 4 * CONSUMERS && is_elected()))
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
