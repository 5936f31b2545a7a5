// GEMM with few rows, whose time is that of reading B (a Linear layer's weights) once.
//
// Both operands go from global memory straight into a matrix instruction's fragments, with no barrier: a lane
// reads 16 or 32 bytes of a row, which feed several instructions. The weights take the instruction's wider
// side. A block takes TILE_N of their rows, and its WARPS warps take turns along the depth, UNROLL reads at a time.
// Constants: Instruction, WARPS, TILE_M, TILE_N, UNROLL.

#include "epilogue/fragments.hip"
#include "epilogue/sinks.hip"
#include "loops/promotion.hip"

using I = Instruction;
constexpr int THREADS = WARP_SIZE * WARPS;
constexpr int READ = larger(WIDEST<I::In>, I::RUN), STEP = READ * I::SHARES, TILE_K = WARPS * UNROLL * STEP;
constexpr int BLOCK_READS = PROMOTES ? smaller(UNROLL, SCALE_BLOCK / STEP) : UNROLL;  // between promotions

// A lane's part of COUNT fragments of one operand, which have LANE_ROWS rows in each lane.
template <class Source, int COUNT, int LANE_ROWS, bool ONCE> struct Stream {
    using Fragment = Vector<I::Word, LANE_ROWS * I::WORDS>;
    static constexpr int HEIGHT = LANE_ROWS * I::N;

    using Element = typename Source::Element;

    const Element* starts[COUNT][LANE_ROWS];
    bool inside[COUNT][LANE_ROWS];
    Vector<I::Word, READ / I::PACK> words[UNROLL][COUNT][LANE_ROWS];

    DEVICE Stream(const Element* data, const RowRun& rows, unsigned lane) {
#pragma unroll
        for (int i = 0; i < COUNT * LANE_ROWS; ++i) {
            const int f = i / LANE_ROWS, r = i % LANE_ROWS;
            const Unsigned row = rows.first + f * HEIGHT + a_row<I>(lane, r);
            inside[f][r] = is_row<typename Source::Rows, COUNT * HEIGHT>(row, rows.end);
            starts[f][r] = data + (Source::matrix(rows.batch) + row_place<typename Source::Rows>(rows, row)).offset;
        }
    }

    DEVICE void read(int slot, Unsigned k) {
        const bool in_depth = on_axis<typename Source::Columns, TILE_K>(k);
#pragma unroll
        for (int i = 0; i < COUNT * LANE_ROWS; ++i) {
            const int f = i / LANE_ROWS, r = i % LANE_ROWS;
            words[slot][f][r] = load_words<I, READ / I::PACK, ONCE>(starts[f][r] + k, in_depth & inside[f][r]);
        }
    }

    DEVICE Fragment fragment(int slot, int f, int instruction) const {
        Fragment fragment;
#pragma unroll
        for (int r = 0; r < LANE_ROWS; ++r) set_run<I>(fragment, r, words[slot][f][r].at + instruction * I::WORDS);
        return fragment;
    }
};

template <class P> struct Skinny {
    static constexpr int ROWS = TILE_N / I::M, COLUMNS = TILE_M / I::N;
    using Tile = WorkTile<P, TILE_M, TILE_N>;
    using Table = FragmentTable<I, COLUMNS, true>;
    using Accumulators = I::D[ROWS][COLUMNS];
    template <Extent EXTENT> using WeightScales = FragmentScales<I, typename P::B, ROWS, OF_ROWS, EXTENT>;
    template <Extent EXTENT> using TokenScales = FragmentScales<I, typename P::A, COLUMNS, OF_COLUMNS, EXTENT>;
    static constexpr long long DEPTH_TILES = ceil_div(P::K, TILE_K);
    static constexpr long long TILES_PER_SPLIT = P::tiles_per_split(TILE_K);

    template <class Operands, class Epilogue>
    static DEVICE void run(const Tile& tile, const Operands& operands, const Epilogue& epilogue) {
        const unsigned thread = thread_index<THREADS>(), warp = thread / WARP_SIZE, lane = thread % WARP_SIZE;
        Stream<typename P::B, ROWS, I::A_ROWS, true> weights(operands.b, tile.rows_of_b(), lane);
        Stream<typename P::A, COLUMNS, 1, false> tokens(operands.a, tile.rows_of_a(), lane);
        const Unsigned first = tile.split * Unsigned(TILES_PER_SPLIT);
        const Unsigned end = smaller(first + Unsigned(TILES_PER_SPLIT), Unsigned(DEPTH_TILES));
        const WeightScales<OF_DEPTH> weight_scales(operands.b.scales, tile.rows_of_b(), 0, lane);
        const TokenScales<OF_DEPTH> token_scales(operands.a.scales, tile.rows_of_a(), 0, lane);

        Accumulators unit = {};
        I::Finished sums[ROWS][COLUMNS] = {};
        const auto multiply = [&](int slot) {
#pragma unroll
            for (int n = 0; n < READ / I::RUN; ++n)
#pragma unroll
                for (int i = 0; i < ROWS; ++i)
#pragma unroll
                    for (int j = 0; j < COLUMNS; ++j)
                        I::multiply(weights.fragment(slot, i, n), tokens.fragment(slot, j, n), unit[i][j]);
        };
#pragma unroll 1
        for (Unsigned index = first; index < end; ++index) {
            WeightScales<OF_BLOCK> of_weights[UNROLL / BLOCK_READS];
            TokenScales<OF_BLOCK> of_tokens[UNROLL / BLOCK_READS];
#pragma unroll
            for (int slot = 0; slot < UNROLL; ++slot) {
                const Unsigned k = index * TILE_K + (warp * UNROLL + slot) * STEP;
                weights.read(slot, k + I::share(lane) * READ);
                tokens.read(slot, k + I::share(lane) * READ);
                if (slot % BLOCK_READS != 0) continue;
                of_weights[slot / BLOCK_READS] = {operands.b.scales, tile.rows_of_b(), k, lane};
                of_tokens[slot / BLOCK_READS] = {operands.a.scales, tile.rows_of_a(), k, lane};
            }
            schedule_barrier();
#pragma unroll
            for (int slot = 0; slot < UNROLL; ++slot) {
                multiply(slot);
                if (PROMOTES && (slot + 1) % BLOCK_READS == 0)
                    promote_all(sums, unit, of_weights[slot / BLOCK_READS], of_tokens[slot / BLOCK_READS]);
            }
        }
        if constexpr (PROMOTES) scale_totals(sums, sums, weight_scales, token_scales);
        else scale_totals(sums, unit, weight_scales, token_scales);
#pragma unroll
        for (int i = 0; i < ROWS; ++i)
            Table::fill(shared_memory<Acc>() + (warp * ROWS + i) * Table::SIZE, sums[i], lane);
        __syncthreads();
        write_layers<Table, smaller(TILE_M, P::M), TILE_N, WARPS, THREADS>(epilogue.sink(tile), tile.m, tile.n,
                                                                           shared_memory<Acc>(), thread);
    }
};
