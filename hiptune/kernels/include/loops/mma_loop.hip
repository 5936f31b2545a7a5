// The main loop on warp-level matrix instructions: MFMA, WMMA or mma.sync.
//
// WARPS_M x WARPS_N warps compute a TILE_M x TILE_N tile, each a grid of instructions whose sums stay in its
// registers. Tiles of A and B, TILE_K deep, pass through a pipeline of STAGES buffers in shared memory.
// Constants: Instruction, SCHEDULE, WARPS_M, WARPS_N, TILE_M, TILE_N, TILE_K, STAGES, STORE_FRAGMENTS, SHARED_BYTES.

#include "epilogue/fragments.hip"
#include "epilogue/sinks.hip"
#include "loops/mma_loader.hip"
#include "loops/mma_schedules.hip"
#include "loops/pipeline.hip"
#include "loops/promotion.hip"

constexpr int THREADS = WARP_SIZE * WARPS_M * WARPS_N;

template <class P, class I = Instruction> struct MmaLoopOn {
    using Tile = WorkTile<P, TILE_M, TILE_N>;
    using LoaderA = MmaLoader<I, typename P::A, TILE_M, THREADS>;
    using LoaderB = MmaLoader<I, typename P::B, TILE_N, THREADS>;
    using LayoutA = typename LoaderA::Layout;
    using LayoutB = typename LoaderB::Layout;
    using Stages = Pipeline<P, LoaderA, LoaderB, SCHEDULE != Schedule::READ_AHEAD>;
    using Table = FragmentTable<I, STORE_FRAGMENTS>;

    static constexpr int ROWS = TILE_M / WARPS_M / I::M, COLUMNS = TILE_N / WARPS_N / I::N;
    static constexpr int INSTRUCTIONS = LayoutA::INSTRUCTIONS, STEP = INSTRUCTIONS * I::K;
    static_assert(TILE_K % STEP == 0 && WARPS_M * WARPS_N * Table::SIZE * sizeof(Acc) <= SHARED_BYTES);
    using Accumulators = typename I::D[ROWS][COLUMNS];
    template <Extent EXTENT> using RowScales = FragmentScales<I, typename P::A, ROWS, OF_ROWS, EXTENT>;
    template <Extent EXTENT> using ColumnScales = FragmentScales<I, typename P::B, COLUMNS, OF_COLUMNS, EXTENT>;
    static_assert(!PROMOTES || (SCALE_BLOCK % TILE_K == 0 && SCHEDULE != Schedule::INTERLEAVED));

    // A thread's lane, its warp, and that warp's corner in the tile.
    struct WarpCoord {
        unsigned lane, warp, m, n;

        DEVICE explicit WarpCoord(unsigned thread)
            : lane(thread % WARP_SIZE), warp(thread / WARP_SIZE), m(warp / WARPS_N * (ROWS * I::M)),
              n(warp % WARPS_N * (COLUMNS * I::N)) {}
    };

    // What a warp needs for one step.
    struct Fragments {
        static constexpr int STEPS = TILE_K / STEP;
        typename I::A a[ROWS][INSTRUCTIONS];
        typename I::B b[COLUMNS][INSTRUCTIONS];

        DEVICE void read(const Stages& pipeline, const WarpCoord& coord, int step) {
            LayoutA::read(Stages::tile_a(pipeline.read_stage), coord.m, step, coord.lane, a);
            read_b(pipeline, coord, step);
        }

        DEVICE void read_a(const Stages& pipeline, const WarpCoord& coord, int step, int row) {
            LayoutA::read_one(Stages::tile_a(pipeline.read_stage), coord.m, row, step, coord.lane, a[row]);
        }

        DEVICE void read_b(const Stages& pipeline, const WarpCoord& coord, int step) {
            LayoutB::read(Stages::tile_b(pipeline.read_stage), coord.n, step, coord.lane, b);
        }

        DEVICE void multiply_into(Accumulators& sums, int first_row = 0, int end_row = ROWS) const {
#pragma unroll
            for (int n = 0; n < INSTRUCTIONS; ++n)
#pragma unroll
                for (int i = 0; i < ROWS; ++i)
#pragma unroll
                    for (int j = 0; j < COLUMNS; ++j)
                        if (first_row <= i && i < end_row) I::multiply(a[i][n], b[j][n], sums[i][j]);
        }
    };

    template <class Operands, class Epilogue>
    static DEVICE void run(const Tile& tile, const Operands& operands, const Epilogue& epilogue) {
        const unsigned thread = thread_index<THREADS>();
        const WarpCoord coord(thread);
        epilogue.template prefetch<THREADS>(thread);
        Stages pipeline(tile, thread, operands);
        const RowRun rows = tile.rows_of_a().after(coord.m), columns = tile.rows_of_b().after(coord.n);
        Accumulators unit = {};
        typename I::Finished sums[ROWS][COLUMNS] = {};
        const auto end_tile = [&](Index index) {
            const Unsigned k = (pipeline.first + index) * TILE_K;
            if constexpr (PROMOTES)
                promote_all(sums, unit, RowScales<OF_BLOCK>(operands.a.scales, rows, k, coord.lane),
                            ColumnScales<OF_BLOCK>(operands.b.scales, columns, k, coord.lane));
        };
        if constexpr (SCHEDULE == Schedule::READ_AHEAD) accumulate_ahead<Fragments>(pipeline, coord, unit, end_tile);
        else if constexpr (SCHEDULE == Schedule::PHASES)
            accumulate_in_phases<Fragments>(pipeline, coord, unit, end_tile);
        else accumulate_interleaved<Fragments>(pipeline, coord, unit);
        const RowScales<OF_DEPTH> of_rows(operands.a.scales, rows, 0, coord.lane);
        const ColumnScales<OF_DEPTH> of_columns(operands.b.scales, columns, 0, coord.lane);
        if constexpr (PROMOTES) scale_totals(sums, sums, of_rows, of_columns);
        else scale_totals(sums, unit, of_rows, of_columns);

        __syncthreads();
        const auto sink = epilogue.sink(tile);
        Acc* const table = shared_memory<Acc>() + coord.warp * Table::SIZE;
#pragma unroll
        for (int i = 0; i < ROWS; ++i)
            write_fragments<I, STORE_FRAGMENTS>(sink, rows.first + i * I::M, columns.first, sums[i], table, coord.lane);
    }
};

template <class P> using MmaLoop = MmaLoopOn<P>;
