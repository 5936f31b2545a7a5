// Three ways for the Hopper loop's sums to leave a warp. Each takes rows of 16 x 8 fragments.
// Constants: TILE_N, STORE_STAGES, STORE_FRAGMENTS, CLUSTER_K, BIAS_IN_SHARED, ADDEND_IN_SHARED.

#include "tiles/boxes.hip"
#include "epilogue/fragments.hip"
#include "epilogue/sinks.hip"

using Layout = Mma<Half>;
constexpr int FRAGMENTS = TILE_N / Layout::N;
using AccumulatorRow = Layout::D[FRAGMENTS];

// Finished results go into a warp's ring of STORE_STAGES boxes, and the copy engine writes them while the warp moves
// on. During the arithmetic, a row of bias may be copied in beside them. With ADDEND_IN_SHARED the boxes hold all of
// the warp's rows, and each is filled with the addend that its results replace.
template <class Box> struct TmaWriter {
    static constexpr int BYTES = STORE_STAGES * Box::BYTES;
    static constexpr int BIAS_BYTES = BIAS_IN_SHARED ? TILE_N * sizeof(ElementOut) : 0;
    static constexpr int WIDTH = Box::WIDTH * SUMS_PER_RESULT, PER_ROW = TILE_N / WIDTH;  // in sums
    unsigned char *boxes, *biases;
    unsigned lane, next = 0;

    // Starts those copies, for the warp's rows at m, m + 64, and so on. Wait for them before write().
    template <int ROWS, class Sink> DEVICE void prefetch(const Sink& sink, Unsigned m, Unsigned n) const {
        if constexpr (BIAS_IN_SHARED) {
#pragma unroll
            for (int first = 0; first < TILE_N; first += 32 * WIDEST<ElementOut>) {
                const unsigned column = first + lane * WIDEST<ElementOut>;
                const Index channel = sink.channel(m, n + column);
                if (column < TILE_N)
                    copy_async<16>(biases + column * sizeof(ElementOut), sink.output.bias + channel,
                                   channel < BIAS_COUNT);
            }
        }
        if constexpr (ADDEND_IN_SHARED) {
            static_assert(STORE_STAGES == ROWS * PER_ROW);
            if (lane == 0) wait_for_stores<0>();
            sync_warp();
#pragma unroll
            for (int first = 0; first < BYTES; first += 32 * 16) {
                const unsigned box = first / Box::BYTES, byte = first % Box::BYTES + 16 * lane;
                const Unsigned at_m = m + box / PER_ROW * 64 + byte / Box::LINE_BYTES;
                const Unsigned at_n = n + box % PER_ROW * Box::WIDTH + byte % Box::LINE_BYTES / sizeof(ElementOut);
                copy_async<16>(boxes + box * Box::BYTES + Box::swizzled(byte),
                               sink.output.addend + sink.place(at_m, at_n).offset, sink.holds(at_m, at_n));
            }
        }
        if constexpr (BIAS_IN_SHARED || ADDEND_IN_SHARED) end_copy_group();
    }

    template <class Sink>
    DEVICE void write(const Sink& sink, const TensorMap& map, int row, Unsigned m, Unsigned n,
                      const AccumulatorRow& sums) {
#pragma unroll
        for (int first = 0; first < TILE_N; first += WIDTH) {
            const unsigned stage = ADDEND_IN_SHARED ? row * PER_ROW + first / WIDTH : next++ % STORE_STAGES;
            unsigned char* const box = boxes + stage * Box::BYTES;
            if (!ADDEND_IN_SHARED && lane == 0) wait_for_stores<STORE_STAGES - 1>();
            sync_warp();
            fill(sink, box, m, n, first, sums);
            publish_to_copy_engine();
            sync_warp();
            const Corner corner = Box::corner(sink.batch, m, (n + first) / SUMS_PER_RESULT);
            if (SAME<KernelWalk, GroupedWalk> && m + Box::HEIGHT > sink.end) store_own_rows(sink, box, m, n + first);
            else if (lane == 0) Box::store(map, corner, shared_address(box));
        }
    }

    DEVICE void finish() const { wait_for_stores<0>(); }

  private:
    // The copy engine would go on into the next group's rows. This box leaves no store in flight, so the count of those
    // that are tells nothing about which boxes are free, until they have all ended.
    template <class Sink>
    DEVICE void store_own_rows(const Sink& sink, const unsigned char* box, Unsigned m, Unsigned n) const {
        if (lane == 0) wait_for_stores<0>();
#pragma unroll
        for (int first = 0; first < Box::BYTES; first += 32 * 16) {
            const unsigned byte = first + 16 * lane;
            const Unsigned at_m = m + byte / Box::LINE_BYTES;
            const Unsigned at_n = n + byte % Box::LINE_BYTES / sizeof(ElementOut) * SUMS_PER_RESULT;
            const auto* const results = reinterpret_cast<const ElementOut*>(box + Box::swizzled(byte));
            if (sink.holds(at_m, at_n))
                store(sink.output.out + sink.place(at_m, at_n).offset, load<WIDEST<ElementOut>>(results));
        }
    }

    // Finishes the tile's columns from `first` on, two at a time.
    template <class Sink>
    DEVICE void fill(const Sink& sink, unsigned char* box, Unsigned m, Unsigned n, int first,
                     const AccumulatorRow& sums) const {
        constexpr int PAIRS = WIDTH / 4, SUM_BYTES = sizeof(ElementOut) / SUMS_PER_RESULT;
        const Cell cell = Layout::d_cell(lane, 0);
        const unsigned corner = Box::swizzled(cell.row * Box::LINE_BYTES + cell.column * SUM_BYTES);
        ElementOut* places[PAIRS];
        decltype(sink.template inputs<2>(0, 0, true)) inputs[PAIRS];
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair) {
            // The swizzle repeats every 8 lines, and commutes with a step along a line.
            const int down = pair % 2 * 8, across = pair / 2 * Layout::N;
            const unsigned column = across + cell.column;
            const unsigned offset = (corner ^ (across * SUM_BYTES)) + down * Box::LINE_BYTES;
            places[pair] = reinterpret_cast<ElementOut*>(box + offset);
            inputs[pair] = sink.template inputs<2>(m + cell.row + down, n + first + column, !ADDEND_IN_SHARED);
            if constexpr (ADDEND_IN_SHARED) inputs[pair].addend = load<2>(places[pair]);
            if constexpr (BIAS_IN_SHARED)
                inputs[pair].bias = load<2>(reinterpret_cast<ElementOut*>(biases) + first + column);
        }
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair)
            store(places[pair], inputs[pair].finished(gather<2>(sums[first / Layout::N + pair / 2].at + pair % 2 * 2)));
    }
};

// For partial sums, and for results that the copy engine cannot address.
template <> struct TmaWriter<void> {
    static constexpr int BYTES = FragmentTable<Layout, STORE_FRAGMENTS>::SIZE * sizeof(Acc), BIAS_BYTES = 0;
    unsigned char *table, *biases;
    unsigned lane;

    template <int ROWS, class Sink> DEVICE void prefetch(const Sink&, Unsigned, Unsigned) const {}

    template <class Sink>
    DEVICE void write(const Sink& sink, const TensorMap&, int, Unsigned m, Unsigned n,
                      const AccumulatorRow& sums) const {
        write_fragments<Layout, STORE_FRAGMENTS>(sink, m, n, sums, reinterpret_cast<Acc*>(table), lane);
    }

    DEVICE void finish() const {}
};

// The blocks of a cluster have each summed a part of the depth. They leave ROWS rows of sums in their shared
// memory, and each adds up a share of all of them, in order.
template <int ROWS, int THREADS> struct ClusterReduction {
    using Table = FragmentTable<Layout, FRAGMENTS>;
    static constexpr int BYTES = ROWS * Table::PITCH * sizeof(Acc);

    static DEVICE Acc* table() { return reinterpret_cast<Acc*>(aligned_shared_memory()); }

    static DEVICE void publish(unsigned row, const AccumulatorRow& sums, unsigned lane) {
        if (row < ROWS) Table::fill(table() + row * Table::PITCH, sums, lane);
    }

    // For all THREADS of each block. fill_table() writes a thread's own sums.
    template <class Sink, class Fill>
    static DEVICE void run(const Sink& sink, Unsigned m, Unsigned n, unsigned thread, Fill&& fill_table) {
        sync_threads_of_role<THREADS>();  // the table takes the ring's place
        fill_table();
        sync_cluster();
        reduce(sink, m, n, blockIdx.x % CLUSTER_K, thread);
        sync_cluster();  // no block may end while another still reads its table
    }

    template <class Sink>
    static DEVICE void reduce(const Sink& sink, Unsigned m, Unsigned n, unsigned rank, unsigned thread) {
        constexpr int PER_ROW = TILE_N / 4, COUNT = ROWS * PER_ROW, SHARE = round_up(ceil_div(COUNT, CLUSTER_K), 8);
        constexpr int VECTOR = smaller(Sink::VECTOR, 4), RUNS = 4 / VECTOR, PASSES = ceil_div(SHARE, THREADS);
        constexpr int TOGETHER = smaller(PASSES, 16 / CLUSTER_K);
#pragma unroll 1
        for (int first = 0; first < PASSES; first += TOGETHER) {
            const auto index = [&](int pass) { return (first + pass) * THREADS + thread; };
            const auto each_run = [&](auto&& visit) {
#pragma unroll
                for (int run = 0; run < TOGETHER * RUNS; ++run) {
                    const int pass = run / RUNS, e = run % RUNS * VECTOR;
                    const unsigned cell = rank * SHARE + index(pass);
                    visit(run, m + cell / PER_ROW, n + cell % PER_ROW * 4 + e, (index(pass) < SHARE) & (cell < COUNT));
                }
            };
            decltype(sink.template inputs<VECTOR>(0, 0, true)) inputs[TOGETHER * RUNS];
            each_run([&](int run, Unsigned at_m, Unsigned at_n, bool mine) {
                inputs[run] = sink.template inputs<VECTOR>(at_m, at_n, mine);
            });
            Vector<Acc, 4> totals[TOGETHER] = {};
#pragma unroll
            for (int pass = 0; pass < TOGETHER; ++pass) {
                const unsigned cell = smaller(rank * SHARE + index(pass), COUNT - 1u);
                const unsigned address = shared_address(table() + cell / PER_ROW * Table::PITCH + cell % PER_ROW * 4);
#pragma unroll
                for (int block = 0; block < CLUSTER_K; ++block)
                    totals[pass] += load_from_cluster<Acc>(in_block(block, address));
            }
            each_run([&](int run, Unsigned at_m, Unsigned at_n, bool mine) {
                const Acc* const total = totals[run / RUNS].at + run % RUNS * VECTOR;
                if (mine) sink.put(at_m, at_n, gather<VECTOR>(total), inputs[run]);
            });
        }
    }
};
