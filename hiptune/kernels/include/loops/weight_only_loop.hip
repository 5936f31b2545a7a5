// Half-precision tokens times quantized weights, which become halves in registers on their way to a matrix instruction.
//
// The weights take the instruction's wider side, and go from global memory straight to the lane that needs them, 16
// bytes of a row at a time. The tokens pass through shared memory, where they are put in the order in which conversion
// gives the weights. Both are read one tile ahead of the arithmetic. A block has WARPS_N warps side by side along the
// weights' rows, in WARPS_K layers that each take UNROLL reads of a tile's depth.
// Constants: those, Instruction, TILE_M, TILE_N, TILE_K, and PROMOTES if scales that change along the depth multiply
// each read's sums instead of each weight.

#include "epilogue/fragments.hip"
#include "epilogue/sinks.hip"
#include "loops/tile_reader.hip"
#include "tiles/weight_pairs.hip"

using I = Instruction;
constexpr int THREADS = WARP_SIZE * WARPS_N * WARPS_K;
constexpr int READ = 16 * VALUES_PER_BYTE<ElementB>, STEP = READ * I::SHARES;  // of a lane, and of a warp
static_assert(TILE_K == WARPS_K * UNROLL * STEP);
constexpr int ROWS = TILE_N / WARPS_N / I::M, COLUMNS = TILE_M / I::N;  // of a warp's fragments
constexpr int PIECE = larger(OCTET, I::RUN);                            // values of a read that are converted at a time
using Piece = Vector<unsigned, PIECE / 2>;

// Two stages of tokens in shared memory. The gaps in a line and its odd pitch keep a warp's reads on different banks.
template <class Source> struct TokenStages {
    static constexpr int LINES = smaller(TILE_M, Source::Rows::EXTENT);
    static CONSTANT unsigned place(unsigned k) { return k + k / 64 * 16; }
    static constexpr int PITCH = place(TILE_K) | OCTET, SIZE = LINES * PITCH;
    using Reader = TileReader<Source, LINES, THREADS, OCTET>;
    using Map = typename Reader::Map;

    Reader reader;
    Pairs staged[Map::ROW_PASSES][Map::COLUMN_PASSES];

    static DEVICE unsigned* at(int stage, unsigned line, unsigned k) {
        return reinterpret_cast<unsigned*>(shared_memory<ElementA>() + stage * SIZE + line * PITCH + place(k));
    }

    DEVICE void load_global(Unsigned first_k) {
        reader.each(first_k, [&](int i, int j, const ElementA* from, bool valid) {
            staged[i][j] = load<OCTET / 2>(reinterpret_cast<const unsigned*>(from), valid & reader.map.has(i, j));
        });
    }

    DEVICE void store_shared(int stage) const {
#pragma unroll
        for (int pass = 0; pass < Map::ROW_PASSES * Map::COLUMN_PASSES; ++pass) {
            const int i = pass / Map::COLUMN_PASSES, j = pass % Map::COLUMN_PASSES;
            if (reader.map.has(i, j))
                store(at(stage, reader.map.row(i), reader.map.column(j)), in_converted_order<ElementB>(staged[i][j]));
        }
    }

    // A lane's piece for fragment j, at depth k + step. These have no bit in common, so their places add up.
    static DEVICE Piece piece(int stage, int j, unsigned lane, unsigned k, int step) {
        const unsigned line = j * I::N + b_column<I>(lane);
        const unsigned* const start = at(stage, LINES == TILE_M ? line : smaller(line, LINES - 1u), k);
        return load_words<I, PIECE / 2>(start + place(step) / 2);
    }
};

// A warp's rows of the weights. Those past the end repeat the last, and what they add up to is never stored.
template <class Source> struct WeightRows {
    static constexpr bool GROUPED = VARIES_IN_DEPTH<typename Source::Scales>;
    static constexpr int LANE_ROWS = ROWS * I::A_ROWS, GROUPS = ceil_div(READ, Source::GROUP);
    struct SumScales { typename Source::Scale at[ROWS][I::D_SLOTS]; };  // the compiler merges those that are the same

    // One read of each of a lane's rows, as it lies in memory.
    struct Reads {
        Vector<unsigned, 4> words[LANE_ROWS];
        typename Source::Group groups[LANE_ROWS][GROUPS];
        SumScales of_sums;
    };

    Operand<ElementB> operand;
    Unsigned batch, first_row;
    unsigned lane;

    // The warp's read starts at depth k.
    DEVICE Reads read(Unsigned k) const {
        const Unsigned own_k = k + I::share(lane) * READ, group_k = Source::GROUP < STEP ? own_k : k;
        const bool in_depth = on_axis<typename Source::Columns, TILE_K>(own_k);
        Reads reads;
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i) {
            const Unsigned row = first_row + i / I::A_ROWS * I::M + a_row<I>(lane, i % I::A_ROWS);
            const Place start = Source::matrix(batch) + clamped_place<typename Source::Rows, TILE_N, 1>(row);
            const ElementB* const from = operand.values + start.offset + own_k / VALUES_PER_BYTE<ElementB>;
            reads.words[i] = load_once(reinterpret_cast<const unsigned*>(from), in_depth);
#pragma unroll
            for (int g = 0; g < GROUPS; ++g)
                reads.groups[i][g] = Source::group(operand, batch, row, group_k + g * Source::GROUP);
        }
        if constexpr (PROMOTES) reads.of_sums = sum_scales(k);
        return reads;
    }

    DEVICE SumScales sum_scales(Unsigned k) const {
        SumScales scales;
#pragma unroll
        for (int slot = 0; slot < ROWS * I::D_SLOTS; ++slot) {
            const int i = slot / I::D_SLOTS, e = slot % I::D_SLOTS;
            scales.at[i][e] = Source::group(operand, batch, first_row + i * I::M + I::d_cell(lane, e).row, k).scale;
        }
        return scales;
    }

    // The piece of a lane's row i that starts with value `first` of the read.
    static DEVICE Piece piece(const Reads& reads, int i, int first) {
        Piece piece;
#pragma unroll
        for (int k = 0; k < PIECE; k += OCTET) {
            const unsigned* const words = reads.words[i].at + (first + k) * 4 / READ;
            const auto& group = reads.groups[i][first / Source::GROUP];
            scatter(piece.at + k / 2, convert_octet<ElementA, Source, GROUPED && !PROMOTES>(words, group));
        }
        return piece;
    }
};

template <class P> struct WeightOnly {
    using Tile = WorkTile<P, TILE_M, TILE_N>;
    using Tokens = TokenStages<typename P::A>;
    using Weights = WeightRows<typename P::B>;
    using Reads = typename Weights::Reads;
    using Table = FragmentTable<I, COLUMNS, true>;
    using Accumulators = I::D[ROWS][COLUMNS];
    static constexpr Unsigned DEPTH_TILES = ceil_div(P::K, TILE_K), TILES_PER_SPLIT = P::tiles_per_split(TILE_K);

    template <class Operands, class Epilogue>
    static DEVICE void run(const Tile& tile, const Operands& operands, const Epilogue& epilogue) {
        const unsigned thread = thread_index<THREADS>(), warp = thread / WARP_SIZE, lane = thread % WARP_SIZE;
        const Weights weights = {operands.b, tile.batch, tile.n + warp % WARPS_N * (ROWS * I::M), lane};
        Tokens tokens = {{operands.a, tile.rows_of_a(), thread}};
        Accumulators sums = {};
        if constexpr (Weights::GROUPED) {
            accumulate(tile, tokens, weights, warp / WARPS_N * (UNROLL * STEP), sums);
        } else {
            const auto scales = weights.sum_scales(0);
            Accumulators unscaled = {};
            accumulate(tile, tokens, weights, warp / WARPS_N * (UNROLL * STEP), unscaled);
            add_scaled(sums, unscaled, scales);
        }
        Acc* const tables = shared_memory<Acc>();
        __syncthreads();  // they take the tokens' place
#pragma unroll
        for (int i = 0; i < ROWS; ++i) Table::fill(tables + (warp * ROWS + i) * Table::SIZE, sums[i], lane);
        __syncthreads();
        const auto sink = epilogue.sink(tile);
        write_layers<Table, Tokens::LINES, TILE_N, WARPS_K, THREADS>(sink, tile.m, tile.n, tables, thread);
    }

    // The warp's part of each tile starts at `layer_k`. NVIDIA's assembler counts all loads together, so a wait for one
    // is a wait for all. The loop's exit keeps the first use of the next tile behind the arithmetic on this one.
    static DEVICE void accumulate(const Tile& tile, Tokens& tokens, const Weights& weights, unsigned layer_k,
                                  Accumulators& sums) {
        const Unsigned first = tile.split * TILES_PER_SPLIT;
        const Unsigned count =
            smaller(TILES_PER_SPLIT, DEPTH_TILES % TILES_PER_SPLIT ? DEPTH_TILES - first : DEPTH_TILES);
        struct { Reads at[UNROLL]; } next;
        const auto fetch = [&](Unsigned k) {
            tokens.load_global(k);
#pragma unroll
            for (int slot = 0; slot < UNROLL; ++slot) next.at[slot] = weights.read(k + layer_k + slot * STEP);
        };
        fetch(first * TILE_K);
        auto reads = next;
        tokens.store_shared(0);
#pragma unroll 1
        for (Unsigned index = 0;; ++index) {
            if (index + 1 < count) fetch((first + index + 1) * TILE_K);
            wait_for_shared_stores();
            __syncthreads();
#pragma unroll
            for (int slot = 0; slot < UNROLL; ++slot) {
                Accumulators unscaled = {};
                multiply(reads.at[slot], index % 2, weights.lane, layer_k, slot, PROMOTES ? unscaled : sums);
                if constexpr (PROMOTES) add_scaled(sums, unscaled, reads.at[slot].of_sums);
                schedule_barrier();
            }
            if (index + 1 >= count) return;
            reads = next;
            tokens.store_shared(1 - index % 2);
        }
    }

    static DEVICE void multiply(const Reads& reads, int stage, unsigned lane, unsigned layer_k, int slot,
                                Accumulators& sums) {
        constexpr int RUNS = PIECE / I::RUN;
#pragma unroll
        for (int first = 0; first < READ; first += PIECE) {
            I::A of_weights[RUNS][ROWS];
#pragma unroll
            for (int i = 0; i < Weights::LANE_ROWS; ++i) {
                const Piece piece = Weights::piece(reads, i, first);
#pragma unroll
                for (int run = 0; run < RUNS; ++run)
                    set_run<I>(of_weights[run][i / I::A_ROWS], i % I::A_ROWS, piece.at + run * I::WORDS);
            }
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) {
                const Piece piece = Tokens::piece(stage, j, lane, layer_k + I::share(lane) * READ, slot * STEP + first);
#pragma unroll
                for (int run = 0; run < RUNS; ++run)
#pragma unroll
                    for (int i = 0; i < ROWS; ++i)
                        I::multiply(of_weights[run][i], gather<I::WORDS>(piece.at + run * I::WORDS), sums[i][j]);
            }
        }
    }

    static DEVICE void add_scaled(Accumulators& sums, const Accumulators& unscaled,
                                  const typename Weights::SumScales& scales) {
#pragma unroll
        for (int f = 0; f < ROWS * COLUMNS; ++f) {
            const int i = f / COLUMNS, j = f % COLUMNS;
#pragma unroll
            for (int e = 0; e < I::D_SLOTS; ++e) sums[i][j].at[e] += unscaled[i][j].at[e] * widen(scales.at[i][e]);
        }
    }
};
