// A first launch that writes quantized weights to the workspace as a dense matrix of the tokens' type, so that a main
// loop for that type can read them. Each thread converts DEQUANTIZE_OCTETS runs of eight values along the depth.
// Constants: that, DEQUANTIZE_THREADS, QuantizedWeights, DenseWeights, and WHOLE_OCTETS if one load can read each.

#include "tiles/weight_pairs.hip"

template <class From, class To> struct Dequantization {
    using Stored = typename From::Stored;
    using H = typename To::Element;
    static constexpr Unsigned ROWS = To::Rows::EXTENT, PER_ROW = To::Columns::EXTENT / OCTET;
    static constexpr Unsigned COUNT = To::Batch::EXTENT * ROWS * PER_ROW;
    static constexpr int WORDS = OCTET / 4 / VALUES_PER_BYTE<Stored>;
    static constexpr bool SCALED = !SAME<typename From::Scales, void>;

    // Neighbouring threads read neighbouring bytes.
    struct Octet {
        Unsigned batch, row, k;

        DEVICE explicit Octet(Unsigned index)
            : batch(index / (ROWS * PER_ROW)), row((From::ALONG_COLUMNS ? index / PER_ROW : index) % ROWS),
              k((From::ALONG_COLUMNS ? index : index / ROWS) % PER_ROW * OCTET) {}

        template <class Side> DEVICE Index offset(int e = 0) const {
            return (Side::matrix(batch) + Side::Rows::at(row) + Side::Columns::at(k + e)).offset;
        }
    };

    static DEVICE Pairs converted(const Operand<Stored>& weights, const Octet& octet) {
        const auto group = From::group(weights, octet.batch, octet.row, octet.k);
        if constexpr (WHOLE_OCTETS) {
            const auto* const from = reinterpret_cast<const unsigned*>(weights.values + octet.template offset<From>());
            return in_memory_order<Stored>(convert_octet<H, From, SCALED>(load<WORDS>(from).at, group));
        } else {
            Vector<float, OCTET> values = {};
#pragma unroll
            for (int e = 0; e < OCTET; ++e)
                if (octet.k + e < Unsigned(From::Columns::EXTENT))
                    values.at[e] = group.weight(weights.values[octet.template offset<From>(e)], e);
            return bit_cast<Pairs>(narrow<H>(values));
        }
    }

    // Threads past the end repeat the last octet, and store nothing.
    static DEVICE void run(Unsigned first, const Operand<Stored>& weights, H* dense) {
        Pairs pairs[DEQUANTIZE_OCTETS];
#pragma unroll
        for (int i = 0; i < DEQUANTIZE_OCTETS; ++i)
            pairs[i] = converted(weights, Octet(smaller(first + i * DEQUANTIZE_THREADS, COUNT - 1)));
#pragma unroll
        for (int i = 0; i < DEQUANTIZE_OCTETS; ++i)
            if (const Unsigned index = first + i * DEQUANTIZE_THREADS; index < COUNT)
                store(reinterpret_cast<unsigned*>(dense + Octet(index).template offset<To>()), pairs[i]);
    }
};

KERNEL(DEQUANTIZE_THREADS, 1)
dequantize(const QuantizedWeights::Stored* b, const void* b_zero, const float* b_scale, DenseWeights::Element* dense) {
    await_earlier_launches();
    const Unsigned first = block_index() * (DEQUANTIZE_THREADS * DEQUANTIZE_OCTETS) + threadIdx.x;
    Dequantization<QuantizedWeights, DenseWeights>::run(first, {b, b_scale, b_zero}, dense);
}
