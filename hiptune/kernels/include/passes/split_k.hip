// The last launch of a split reduction: adds the partial sums in a fixed order and runs the epilogue.
// Constants: PRODUCTS, REDUCE_LANES, REDUCE_LAYERS.

#include "epilogue/sinks.hip"

// Where the output is small and the splits are many, each of several layers of threads adds a share of them.
template <class P> struct SplitReduction {
    using Sink = ResultSink<P, 1, 1>;
    static constexpr int VECTOR = smaller(Sink::VECTOR, WIDEST<Acc>);
    static constexpr Unsigned PER_ROW = P::N / VECTOR, VECTORS = P::BATCH * P::M * PER_ROW;
    static constexpr long long BLOCKS = ceil_div(VECTORS, REDUCE_LANES);

    static DEVICE void run(Unsigned block, const Acc* partials, Output output) {
        const Unsigned index = block * REDUCE_LANES + threadIdx.x, row = index / PER_ROW, n = index % PER_ROW * VECTOR;
        const Acc* const first = partials + P::PARTIALS + Index(row * Unsigned(P::PARTIAL_PITCH) + n);
        const int layer = REDUCE_LAYERS > 1 ? threadIdx.y : 0;
        const Sink sink = {output, row / Unsigned(P::M)};
        const auto inputs = sink.template inputs<VECTOR>(row % Unsigned(P::M), n, (index < VECTORS) & (layer == 0));
        Vector<Acc, VECTOR> total = {};
#pragma unroll 8
        for (int base = 0; base < P::SPLITS; base += REDUCE_LAYERS) {
            const int split = base + layer;
            total += load<VECTOR>(first + split * P::PARTIAL_SIZE, (index < VECTORS) & (split < P::SPLITS));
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
        if (index < VECTORS) sink.put(row % Unsigned(P::M), n, total, inputs);
    }
};

KERNEL(REDUCE_LANES * REDUCE_LAYERS, 1)
reduce_splits(const Acc* partials, const ElementOut* bias, const ElementOut* addend, ElementOut* out) {
    await_earlier_launches();
    run_block<SplitReduction>(PRODUCTS{}, block_index(), partials, Output{bias, addend, out});
}
