// Three ways for the Hopper loop's sums to leave a warp. Each takes rows of 16 x 8 fragments.
// Constants: TILE_N, SLABS, WRITTEN, CLUSTER_K.

#include "boxes.hip"
#include "fragments.hip"
#include "product.hip"

using Layout = Mma<Half>;
constexpr int FRAGMENTS = TILE_N / Layout::N;
using SumRow = Layout::D[FRAGMENTS];

// Finished results go into a warp's ring of SLABS boxes, and the copy engine writes them while the warp moves on.
template <class Slab> struct SlabWriter {
    static constexpr int BYTES = SLABS * Slab::BYTES;
    unsigned char* slabs;
    unsigned lane, next = 0;

    template <class Sink>
    DEVICE void write(const Sink& sink, const TensorMap& map, Unsigned m, Unsigned n, const SumRow& sums) {
#pragma unroll
        for (int first = 0; first < TILE_N; first += Slab::WIDTH) {
            unsigned char* const slab = slabs + next++ % SLABS * Slab::BYTES;
            if (lane == 0) wait_for_stores<SLABS - 1>();
            sync_warp();
#pragma unroll
            for (int pair = 0; pair < Slab::WIDTH / 4; ++pair) {
                const Cell cell = Layout::d_cell(lane, pair % 2 * 2);
                const unsigned column = pair / 2 * Layout::N + cell.column;
                const auto values = gather<2>(sums[first / Layout::N + pair / 2].at + pair % 2 * 2);
                const Unsigned at_m = m + cell.row, at_n = n + first + column;
                store(reinterpret_cast<T*>(slab + Slab::swizzled(cell.row * Slab::LINE_BYTES + column * sizeof(T))),
                      sink.finished(at_m, at_n, values, sink.holds(at_m, at_n)));
            }
            publish_to_copy_engine();
            sync_warp();
            if (lane == 0) Slab::store(map, Slab::corner(sink.batch, m, n + first), shared_address(slab));
        }
    }

    DEVICE void finish() const { wait_for_stores<0>(); }
};

// For partial sums, and for results that the copy engine cannot address.
template <> struct SlabWriter<void> {
    static constexpr int BYTES = FragmentTable<Layout, WRITTEN>::SIZE * sizeof(Acc);
    unsigned char* table;
    unsigned lane;

    template <class Sink>
    DEVICE void write(const Sink& sink, const TensorMap&, Unsigned m, Unsigned n, const SumRow& sums) const {
        write_fragments<Layout, WRITTEN>(sink, m, n, sums, reinterpret_cast<Acc*>(table), lane);
    }

    DEVICE void finish() const {}
};

// The blocks of a cluster have each summed a part of the depth. They leave ROWS rows of sums in their shared
// memory, and each adds up a share of all of them, in order.
template <int ROWS, int THREADS> struct ClusterSum {
    using Table = FragmentTable<Layout, FRAGMENTS>;
    static constexpr int BYTES = ROWS * Table::PITCH * sizeof(Acc);

    static DEVICE Acc* table() { return reinterpret_cast<Acc*>(aligned_shared_memory()); }

    static DEVICE void offer(unsigned row, const SumRow& sums, unsigned lane) {
        if (row < ROWS) Table::fill(table() + row * Table::PITCH, sums, lane);
    }

    template <class Sink>
    static DEVICE void add_up(const Sink& sink, Unsigned m, Unsigned n, unsigned rank, unsigned thread) {
        constexpr int PER_ROW = TILE_N / 4, COUNT = ROWS * PER_ROW, SHARE = round_up(ceil_div(COUNT, CLUSTER_K), 8);
        constexpr int VECTOR = smaller(Sink::VECTOR, 4), PASSES = ceil_div(SHARE, THREADS);
        constexpr int TOGETHER = smaller(PASSES, 16 / CLUSTER_K);
#pragma unroll 1
        for (int first = 0; first < PASSES; first += TOGETHER) {
            const auto index = [&](int pass) { return (first + pass) * THREADS + thread; };
            Vector<Acc, 4> totals[TOGETHER] = {};
#pragma unroll
            for (int pass = 0; pass < TOGETHER; ++pass) {
                const unsigned cell = smaller(rank * SHARE + index(pass), COUNT - 1u);
                const unsigned address = shared_address(table() + cell / PER_ROW * Table::PITCH + cell % PER_ROW * 4);
#pragma unroll
                for (int block = 0; block < CLUSTER_K; ++block)
                    totals[pass] += load_from_cluster(in_block(block, address));
            }
#pragma unroll
            for (int pass = 0; pass < TOGETHER; ++pass) {
                const unsigned cell = rank * SHARE + index(pass);
                if (index(pass) >= SHARE || cell >= COUNT) continue;
#pragma unroll
                for (int e = 0; e < 4; e += VECTOR)
                    sink.put(m + cell / PER_ROW, n + cell % PER_ROW * 4 + e, gather<VECTOR>(totals[pass].at + e));
            }
        }
    }
};
