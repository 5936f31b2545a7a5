// The last launch of a split reduction: adds the partial sums in a fixed order and runs the epilogue.
// Constants: PRODUCTS, REDUCE_LANES, REDUCE_LAYERS.

#include "epilogue/sinks.hip"

// Where the output is small and the splits are many, each of several layers of threads adds a share of them.
template <class P> struct SplitReduction {
    using Sink = ResultSink<P, 1, 1>;
    static constexpr int VECTOR = smaller(Sink::VECTOR, WIDEST<Acc>);
    static constexpr Unsigned PER_ROW = P::N / VECTOR;
    static constexpr long long VECTORS = P::BATCH * P::M * PER_ROW, BLOCKS = ceil_div(VECTORS, REDUCE_LANES);

    static DEVICE bool exists(Unsigned index, const Sink& sink) {
        return index < (P::RUN_TIME_M ? sink.end * PER_ROW : Unsigned(VECTORS));
    }

    template <class Walk> static DEVICE void run(Unsigned block, Walk walk, const Acc* partials, Output output) {
        const Unsigned index = block * REDUCE_LANES + threadIdx.x, row = index / PER_ROW, n = index % PER_ROW * VECTOR;
        const Acc* const first = partials + P::PARTIALS + Index(row * Unsigned(P::PARTIAL_PITCH) + n);
        const int layer = REDUCE_LAYERS > 1 ? threadIdx.y : 0;
        Sink sink = {output, row / Unsigned(P::M)};
        if constexpr (P::RUN_TIME_M) {
            const RowRun rows = walk.run_from(row);
            sink = {output, rows.batch, rows.end};
        }
        const auto inputs = sink.template inputs<VECTOR>(row % Unsigned(P::M), n, exists(index, sink) & (layer == 0));
        Vector<Acc, VECTOR> total = {};
#pragma unroll 8
        for (int base = 0; base < P::SPLITS; base += REDUCE_LAYERS) {
            const int split = base + layer;
            total += load<VECTOR>(first + split * P::PARTIAL_SIZE, exists(index, sink) & (split < P::SPLITS));
        }
        if constexpr (REDUCE_LAYERS > 1) {
            Acc* const column = shared_memory<Acc>() + threadIdx.x * VECTOR;
            store(column + layer * REDUCE_LANES * VECTOR, total);
            __syncthreads();
            if (layer > 0) return;
#pragma unroll
            for (int other = 1; other < REDUCE_LAYERS; ++other)
                total += load<VECTOR>(column + other * REDUCE_LANES * VECTOR);
        }
        if (exists(index, sink)) sink.put(row % Unsigned(P::M), n, total, inputs);
    }
};

template <class Walk, class P, class... Others, class... Arguments>
DEVICE void reduce_products(Walk walk, List<P, Others...> products, Arguments... arguments) {
    if constexpr (P::RUN_TIME_M) SplitReduction<P>::run(block_index(), walk, arguments...);
    else run_block<SplitReduction>(products, block_index(), walk, arguments...);
}

KERNEL(REDUCE_LANES * REDUCE_LAYERS, 1)
reduce_splits(const Acc* partials, const ElementOut* bias, const ElementOut* addend, ElementOut* out WALK_PARAMETERS) {
    await_earlier_launches();
    reduce_products(WALK, PRODUCTS{}, partials, Output{bias, addend, out});
}
