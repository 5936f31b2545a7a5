// The last launch of every template for `moe`: each token adds up its experts' outputs, in the order of its choices.
// `places` has the row of `outputs` for each choice, or -1. Constants: HIDDEN, TOP_K, SUM_THREADS, SUM_VECTOR.

#include "memory.hip"

KERNEL(SUM_THREADS, 1)
weighted_sum(const ElementOut* outputs, const int* places, const float* routing, ElementOut* out, long long m) {
    constexpr Unsigned VECTORS = HIDDEN / SUM_VECTOR;
    constexpr int BATCH = smaller(TOP_K, 8);  // loads in flight
    await_earlier_launches();
    const Unsigned vector = block_index() * SUM_THREADS + threadIdx.x;
    const Unsigned token = vector / VECTORS, column = vector % VECTORS * SUM_VECTOR;
    if (token >= Unsigned(m)) return;
    Vector<Acc, SUM_VECTOR> total = {};
#pragma unroll 1
    for (int first = 0; first < TOP_K; first += BATCH) {
        int rows[BATCH];
        float weights[BATCH];
        Vector<ElementOut, SUM_VECTOR> values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const bool exists = TOP_K % BATCH == 0 || first + i < TOP_K;
            rows[i] = exists ? places[token * TOP_K + first + i] : -1;
            weights[i] = exists ? routing[token * TOP_K + first + i] : 0;
        }
#pragma unroll
        for (int i = 0; i < BATCH; ++i)
            values[i] = load<SUM_VECTOR>(outputs + Index(rows[i]) * HIDDEN + column, rows[i] >= 0);
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const auto wide = widen(values[i]);
            const float weight = rows[i] >= 0 ? weights[i] : 0;
#pragma unroll
            for (int e = 0; e < SUM_VECTOR; ++e) total.at[e] += weight * wide.at[e];
        }
    }
    store(out + token * HIDDEN + column, narrow<ElementOut>(total));
}
