// out = activation(ALPHA * sum + BETA * addend + bias), rounded once.
// With GATED, out = activation(ALPHA * gate + its bias) * (ALPHA * value + its bias) + BETA * addend.
// Constants: ElementOut, ALPHA, BETA, HAS_BIAS, BIAS_COUNT (of all groups), BIAS_WIDTH (of one), ACTIVATION, GATED.

#include "epilogue/activations.hip"
#include "memory.hip"

// What N sums that lie side by side need from memory. Their channels are CHANNEL_STEP (0 or 1) apart.
// No compiler moves a read ahead of a store to `out`, so a kernel saves waits by reading several of these first.
template <int CHANNEL_STEP, int N> struct EpilogueInputs {
    using Bias = Vector<ElementOut, CHANNEL_STEP ? N : 1>;
    Vector<ElementOut, N> addend;
    Bias bias;

    DEVICE Vector<ElementOut, N> finished(Vector<Acc, N> sums) const {
        const auto addends = widen(addend);
        const auto biases = widen(bias);
#pragma unroll
        for (int e = 0; e < N; ++e) {
            Acc value = ALPHA * sums.at[e];
            if constexpr (BETA != 0) value += BETA * addends.at[e];
            if constexpr (HAS_BIAS) value += biases.at[e * CHANNEL_STEP];
            sums.at[e] = activate(value);
        }
        return narrow<ElementOut>(sums);
    }
};

// The same for N results of a gated product, whose sums come in pairs: a gate, and then the value that it lets through.
template <int N> struct GatedInputs {
    Vector<ElementOut, N> addend, gate_bias, value_bias;

    DEVICE Vector<ElementOut, N> finished(const Vector<Acc, 2 * N>& sums) const {
        const auto addends = widen(addend), gate_biases = widen(gate_bias), value_biases = widen(value_bias);
        Vector<Acc, N> results;
#pragma unroll
        for (int e = 0; e < N; ++e) {
            Acc gate = ALPHA * sums.at[2 * e], value = ALPHA * sums.at[2 * e + 1];
            if constexpr (HAS_BIAS) gate += gate_biases.at[e], value += value_biases.at[e];
            results.at[e] = activate(gate) * value;
            if constexpr (BETA != 0) results.at[e] += BETA * addends.at[e];
        }
        return narrow<ElementOut>(results);
    }
};

// `addend` may be `out`: each element is read before it is written, and by the same warp.
struct Output {
    const ElementOut* bias;
    const ElementOut* addend;
    ElementOut* out;

    DEVICE Output moved(Index offset) const { return {bias, pinned(addend + offset), pinned(out + offset)}; }

    // Finishes N sums that lie side by side at `offset`. With a CHANNEL_STEP, `channel` is a multiple of N.
    template <int CHANNEL_STEP, int N>
    DEVICE void finish(Index offset, Index channel, const Vector<Acc, N>& sums) const {
        store(out + offset, inputs<CHANNEL_STEP, N>(offset, channel, true).finished(sums));
    }

    template <int CHANNEL_STEP, int N>
    DEVICE EpilogueInputs<CHANNEL_STEP, N> inputs(Index offset, Index channel, bool valid) const {
        return {addend_at<N>(offset, valid), bias_at<CHANNEL_STEP ? N : 1>(channel)};
    }

    template <int N> DEVICE GatedInputs<N> gated_inputs(Index offset, Index channel, bool valid) const {
        return {addend_at<N>(offset, valid), bias_at<N>(channel), bias_at<N>(channel + BIAS_WIDTH / 2)};
    }

    template <int N> DEVICE Vector<ElementOut, N> addend_at(Index offset, bool valid) const {
        if constexpr (BETA != 0) return load<N>(addend + offset, valid);
        else return {};
    }

    // A channel past the last reads the first. With no mask, reads of one channel for several rows become one.
    template <int N> DEVICE Vector<ElementOut, N> bias_at(Index channel) const {
        if constexpr (HAS_BIAS) return load<N, true>(bias + (Unsigned(channel) < BIAS_COUNT ? channel : 0));
        else return {};
    }

    // The first block asks for the bias as the kernel starts, so that none waits for memory as it ends.
    template <int THREADS> DEVICE void prefetch_bias(unsigned thread) const {
        constexpr Unsigned SECTOR = 32 / sizeof(ElementOut);
        if (!HAS_BIAS || block_index() > 0) return;
#pragma unroll 1
        for (Unsigned i = thread * SECTOR; i < BIAS_COUNT; i += THREADS * SECTOR) prefetch_to_cache(bias + i);
    }
};
