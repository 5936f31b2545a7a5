// The main loop on warp-level matrix instructions: MFMA, WMMA or mma.sync.
//
// WARPS_M x WARPS_N warps compute a TILE_M x TILE_N tile, each a grid of instructions whose sums stay in its
// registers. Tiles of A and B, TILE_K deep, pass through a pipeline of STAGES buffers in shared memory.
// Constants: Instruction, WARPS_M, WARPS_N, TILE_M, TILE_N, TILE_K, STAGES, STORE_FRAGMENTS, SHARED_BYTES.

#include "epilogue/fragments.hip"
#include "epilogue/sinks.hip"
#include "loops/mma_loader.hip"
#include "loops/pipeline.hip"

constexpr int THREADS = WARP_SIZE * WARPS_M * WARPS_N;

template <class P, class I = Instruction> struct MmaLoopOn {
    using Tile = WorkTile<P, TILE_M, TILE_N>;
    using LoaderA = MmaLoader<I, typename P::A, TILE_M, THREADS>;
    using LoaderB = MmaLoader<I, typename P::B, TILE_N, THREADS>;
    using Stages = Pipeline<P, LoaderA, LoaderB>;
    using Table = FragmentTable<I, STORE_FRAGMENTS>;

    static constexpr int ROWS = TILE_M / WARPS_M / I::M, COLUMNS = TILE_N / WARPS_N / I::N;
    static constexpr int STEPS = TILE_K / LoaderA::STEP, INSTRUCTIONS = LoaderA::INSTRUCTIONS;
    static_assert(STEPS * LoaderA::STEP == TILE_K && WARPS_M * WARPS_N * Table::SIZE * sizeof(Acc) <= SHARED_BYTES);
    using Accumulators = typename I::D[ROWS][COLUMNS];

    // A thread's lane, its warp, and that warp's corner in the tile.
    struct WarpCoord {
        unsigned lane, warp, m, n;

        DEVICE explicit WarpCoord(unsigned thread)
            : lane(thread % WARP_SIZE), warp(thread / WARP_SIZE), m(warp / WARPS_N * (ROWS * I::M)),
              n(warp % WARPS_N * (COLUMNS * I::N)) {}
    };

    struct Fragments {
        typename I::A a[ROWS][INSTRUCTIONS];
        typename I::B b[COLUMNS][INSTRUCTIONS];

        DEVICE void read(const Stages& pipeline, const WarpCoord& coord, int step) {
            LoaderA::read(Stages::tile_a(pipeline.read_stage), coord.m, step, coord.lane, a);
            LoaderB::read(Stages::tile_b(pipeline.read_stage), coord.n, step, coord.lane, b);
        }

        DEVICE void multiply_into(Accumulators& sums, unsigned lane) const {
#pragma unroll
            for (int n = 0; n < INSTRUCTIONS; ++n)
#pragma unroll
                for (int i = 0; i < ROWS; ++i)
#pragma unroll
                    for (int j = 0; j < COLUMNS; ++j) I::multiply(a[i][n], b[j][n], sums[i][j], lane);
        }
    };

    template <class Operands, class Epilogue>
    static DEVICE void run(const Tile& tile, const Operands& operands, const Epilogue& epilogue) {
        const unsigned thread = thread_index<THREADS>();
        const WarpCoord coord(thread);
        epilogue.template prefetch<THREADS>(thread);
        Stages pipeline(tile, thread, operands);
        Accumulators sums = {};
        if constexpr (I::NVIDIA) accumulate_ahead(pipeline, coord, sums);
        else accumulate_in_phases(pipeline, coord, sums);

        __syncthreads();
        const auto sink = epilogue.sink(tile);
        Acc* const table = shared_memory<Acc>() + coord.warp * Table::SIZE;
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
            const Unsigned m = tile.m + coord.m + i * I::M;
            write_fragments<I, STORE_FRAGMENTS>(sink, m, tile.n + coord.n, sums[i], table, coord.lane);
        }
    }

    // NVIDIA: copies land by themselves, and fragments are read a step ahead, across the barrier too.
    static DEVICE void accumulate_ahead(Stages& pipeline, const WarpCoord& coord, Accumulators& sums) {
        Fragments next;
        next.read(pipeline, coord, 0);
#pragma unroll 1
        for (Index index = 0; index < pipeline.count; ++index) {
            pipeline.prefetch(index);
#pragma unroll
            for (int step = 1; step <= STEPS; ++step) {
                const Fragments current = next;
                if (step == STEPS && Stages::ADVANCES) pipeline.advance(index);
                next.read(pipeline, coord, step % STEPS);
                current.multiply_into(sums, coord.lane);
            }
        }
    }

    // AMD: the next tile waits in registers, so there is room for only one set of fragments. Its loads go out
    // first, and a wave that multiplies has priority over its neighbours that load.
    static DEVICE void accumulate_in_phases(Stages& pipeline, const WarpCoord& coord, Accumulators& sums) {
#pragma unroll 1
        for (Index index = 0; index < pipeline.count; ++index) {
            pipeline.prefetch(index);
#pragma unroll
            for (int step = 0; step < STEPS; ++step) {
                schedule_barrier();
                Fragments fragments;
                fragments.read(pipeline, coord, step);
                set_priority<1>();
                fragments.multiply_into(sums, coord.lane);
                pin_accumulators(sums);
                set_priority<0>();
            }
            schedule_barrier();
            if (Stages::ADVANCES) pipeline.advance(index);
        }
    }
};

template <class P> using MmaLoop = MmaLoopOn<P>;
