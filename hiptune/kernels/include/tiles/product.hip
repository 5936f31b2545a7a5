// The product that a main loop computes.
//
// A loop has three parts that can be exchanged: its Operands, a scheduler that gives it tiles (scheduler.hip), and
// an epilogue that takes its sums (epilogue/sinks.hip).

#include "memory.hip"
#include "tiles/view.hip"

// A gated product has two sums for each result. Its view of B takes the gates' and the values' rows in turns.
constexpr int SUMS_PER_RESULT = GATED ? 2 : 1;

// C[m][n] = sum over k of A[m][k] * B[n][k], for each matrix of a batch. Bias views the channel of each element
// of C, or is void for an intermediate result, which has no epilogue. With PARTIALS >= 0 the reduction is cut
// into SPLITS, whose sums go to the workspace from that offset on, as [split][batch][m][n].
//
// Where C has RunTimeRows, M is only their most, and partial sums lie as [m][split][n]. Then A and C are one matrix
// each, and the batch of B and Bias is the groups of a grouped product.
template <class A_, class B_, class C_, class Bias_, int SPLITS_, long long PARTIALS_> struct Product {
    using A = A_;
    using B = B_;
    using C = C_;
    using Bias = Bias_;
    static constexpr long long BATCH = C::Batch::EXTENT, M = C::Rows::EXTENT;
    static constexpr long long N = C::Columns::EXTENT * SUMS_PER_RESULT, K = A::Columns::EXTENT;
    static constexpr int SPLITS = SPLITS_;
    static constexpr bool RUN_TIME_M = RUN_TIME<typename C::Rows>;
    // The steps to the next row, matrix and split of the partial sums.
    static constexpr long long PARTIALS = PARTIALS_, PARTIAL_WIDTH = round_up(N, WIDEST<Acc>);
    static constexpr long long PARTIAL_PITCH = PARTIAL_WIDTH * (RUN_TIME_M ? SPLITS : 1);
    static constexpr long long PARTIAL_MATRIX = RUN_TIME_M ? 0 : M * PARTIAL_PITCH;
    static constexpr long long PARTIAL_SIZE = RUN_TIME_M ? PARTIAL_WIDTH : BATCH * PARTIAL_MATRIX;

    // Where each split but the last takes equally many tiles of this depth.
    static CONSTANT long long tiles_per_split(int tile_k) { return ceil_div(ceil_div(K, tile_k), SPLITS); }
};

// Where an operand's view starts, and those of its scales (scales.hip) and zero points (weights.hip). A loader that
// needs neither takes it as a plain pointer.
template <class Element> struct Operand {
    const Element* values;
    const float* scales;
    const void* zeros;

    DEVICE Operand(const Element* values, const float* scales = nullptr, const void* zeros = nullptr)
        : values(values), scales(scales), zeros(zeros) {}
    DEVICE operator const Element*() const { return values; }
};

// A main loop gets its operands through this, or anything with these members.
template <class ElementA, class ElementB> struct Operands {
    Operand<ElementA> a;
    Operand<ElementB> b;
};
