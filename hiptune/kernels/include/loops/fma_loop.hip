// The register-tiled main loop on plain multiply-adds.
//
// A block of BX x BY x BZ threads computes a TILE_M x TILE_N tile. Tiles of A and B, TILE_K deep, pass through a
// pipeline of STAGES buffers in shared memory, and each thread sums outer products into its own registers. Each of
// the BZ layers of threads takes a part of every tile's depth.
// Constants: BX, BY, BZ, TILE_M, TILE_N, TILE_K, UNROLL, STAGES, SHARED_BYTES.

#include "epilogue/sinks.hip"
#include "loops/fma_loader.hip"
#include "loops/pipeline.hip"

constexpr int THREADS = BX * BY * BZ;

template <class P> struct FmaLoop {
    using Tile = WorkTile<P, TILE_M, TILE_N>;
    using Rows = Strip<TILE_M / BY, BY>;
    using Columns = Strip<TILE_N / BX, BX>;
    using LoaderA = FmaLoader<typename P::A, TILE_M, THREADS>;
    using LoaderB = FmaLoader<typename P::B, TILE_N, THREADS>;
    using Stages = Pipeline<P, LoaderA, LoaderB>;
    using Accumulators = Acc[Rows::COUNT][Columns::COUNT];

    static constexpr int STEPS = TILE_K / BZ;
    static_assert(STEPS % UNROLL == 0);
    static_assert(UNROLL == TILE_K || (UNROLL % LoaderA::GROUP == 0 && UNROLL % LoaderB::GROUP == 0));

    // A thread's place in the tile. Each four neighbours form a square: pairs of lanes then read the same
    // address from either operand, which halves the shared-memory cycles of a 16-byte load on NVIDIA.
    struct ThreadCoord {
        unsigned x, y, z;

        DEVICE explicit ThreadCoord(unsigned thread) : z(BZ > 1 ? thread / (BX * BY) : 0) {
            const unsigned flat = thread % (BX * BY);
            constexpr bool SQUARES = BX % 2 == 0 && BY % 2 == 0;
            x = SQUARES ? flat % (2 * BX) / 4 * 2 + flat % 2 : flat % BX;
            y = SQUARES ? flat / (2 * BX) * 2 + flat / 2 % 2 : flat / BX;
        }
    };

    // A thread's values of A and B at one k.
    struct Fragments {
        Acc a[Rows::COUNT], b[Columns::COUNT];

        DEVICE void read(const Acc* lines_a, const Acc* lines_b, const ThreadCoord& coord, int step) {
            Rows::read(lines_a + LoaderA::line(step), coord.y, a);
            Columns::read(lines_b + LoaderB::line(step), coord.x, b);
        }

        // Goes back and forth along the rows, so that each multiply-add reuses an operand of the last.
        DEVICE void multiply_into(Accumulators& sums) const {
#pragma unroll
            for (int i = 0; i < Rows::COUNT; ++i) {
#pragma unroll
                for (int count = 0; count < Columns::COUNT; ++count) {
                    const int j = i % 2 == 1 ? Columns::COUNT - 1 - count : count;
                    sums[i][j] += a[i] * b[j];
                }
            }
            pin_accumulators(sums);
            schedule_barrier();
        }
    };

    template <class Operands, class Epilogue>
    static DEVICE void run(const Tile& tile, const Operands& operands, const Epilogue& epilogue) {
        const unsigned thread = thread_index<BX, BY, BZ>();
        Accumulators sums = {};
        accumulate(tile, thread, operands, sums);
        const auto sink = epilogue.sink(tile);
        // Registers can go straight out if they are whole sums, in chunks that the output takes as they are.
        constexpr int TAKEN = common_divisor(decltype(sink)::VECTOR, TILE_N);
        if constexpr (BZ == 1 && TAKEN >= Columns::width(0)) store_direct(tile, thread, sums, sink);
        else store_staged(tile, thread, sums, sink);
    }

    template <class Operands>
    static DEVICE void accumulate(const Tile& tile, unsigned thread, const Operands& operands, Accumulators& sums) {
        const ThreadCoord coord(thread);
        Stages pipeline(tile, thread, operands);

        // Reads from shared memory run one step ahead of the arithmetic, across the barrier too.
        const Acc* const layer_a = Stages::tile_a(0) + LoaderA::line(coord.z * STEPS);
        const Acc* const layer_b = Stages::tile_b(0) + LoaderB::line(coord.z * STEPS);
        const Acc *lines_a = layer_a, *lines_b = layer_b;
        Fragments next;
        next.read(lines_a, lines_b, coord, 0);
#pragma unroll 1
        for (Index index = 0; index < pipeline.count; ++index) {
            pipeline.prefetch(index);
#pragma unroll 1
            for (int done = UNROLL; done <= STEPS; done += UNROLL) {
#pragma unroll
                for (int step = 1; step < UNROLL; ++step) {
                    const Fragments current = next;
                    next.read(lines_a, lines_b, coord, step);
                    current.multiply_into(sums);
                }
                if (done < STEPS) {
                    lines_a += LoaderA::line(UNROLL);
                    lines_b += LoaderB::line(UNROLL);
                } else if (Stages::ADVANCES) {
                    pipeline.advance(index);
                    lines_a = layer_a + pipeline.read_stage;
                    lines_b = layer_b + pipeline.read_stage;
                }
                const Fragments last = next;
                next.read(lines_a, lines_b, coord, 0);
                last.multiply_into(sums);
            }
        }
    }

    template <class Sink>
    static DEVICE void store_direct(const Tile& tile, unsigned thread, const Accumulators& sums, const Sink& sink) {
        const ThreadCoord coord(thread);
#pragma unroll
        for (int i = 0; i < Rows::COUNT; ++i) {
            Columns::for_each_run([&](int j, auto run) {
                sink.put(tile.m + Rows::position(coord.y, i), tile.n + Columns::position(coord.x, j),
                         gather<decltype(run)::VALUE>(sums[i] + j));
            });
        }
    }

    // As many of each thread's rows as the pipeline's memory holds at a time.
    static CONSTANT int rows_per_round() {
        int rows = Rows::COUNT;
        while (Rows::COUNT % rows != 0 || rows * BY * BZ * LoaderB::PITCH * sizeof(Acc) > SHARED_BYTES) --rows;
        return rows;
    }

    // Deals the sums out anew, so that the layers are added in order and neighbours write neighbouring elements.
    template <class Sink>
    static DEVICE void store_staged(const Tile& tile, unsigned thread, const Accumulators& sums, const Sink& sink) {
        constexpr int ROUND = rows_per_round(), PITCH = LoaderB::PITCH, LAYER = ROUND * BY * PITCH;
        constexpr int VECTOR = common_divisor(smaller(Sink::VECTOR, WIDEST<Acc>), TILE_N);
        using Map = ThreadMap<ROUND * BY, TILE_N, THREADS, true, VECTOR>;
        Acc* const table = shared_memory<Acc>();
        const ThreadCoord coord(thread);
        const Map map(thread);
#pragma unroll
        for (int first = 0; first < Rows::COUNT; first += ROUND) {
            __syncthreads();
#pragma unroll
            for (int i = 0; i < ROUND; ++i) {
                Acc* const line = table + coord.z * LAYER + (i * BY + coord.y) * PITCH;
                Columns::for_each_run([&](int j, auto run) {
                    store(line + Columns::position(coord.x, j), gather<decltype(run)::VALUE>(sums[first + i] + j));
                });
            }
            __syncthreads();
#pragma unroll 2
            for (int i = 0; i < Map::ROW_PASSES; ++i) {
                const unsigned row = map.row(i);
                const Unsigned m = tile.m + Rows::position(row % BY, first + row / BY);
#pragma unroll
                for (int j = 0; j < Map::COLUMN_PASSES; ++j) {
                    if (!map.has(i, j)) continue;
                    const Acc* const cell = table + row * PITCH + map.column(j);
                    Vector<Acc, VECTOR> total = load<VECTOR>(cell);
#pragma unroll
                    for (int z = 1; z < BZ; ++z) total += load<VECTOR>(cell + z * LAYER);
                    sink.put(m, tile.n + map.column(j), total);
                }
            }
        }
    }
};
