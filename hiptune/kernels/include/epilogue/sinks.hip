// Where a main loop's sums go: through the epilogue into the result, or as they are into the workspace.
//
// A sink takes vectors of up to VECTOR sums by their row and column. inputs() reads what a vector needs from memory,
// so that a loop can read for several before it put()s any. For a gated product, a vector holds whole pairs.

#include "epilogue.hip"
#include "tiles/scheduler.hip"

template <class P, int TILE_M, int TILE_N>
DEVICE bool has_sum(Unsigned m, Unsigned n, Unsigned own_from, Unsigned end) {
    return is_row<typename P::C::Rows, TILE_M>(m, end) & on_axis<Digit<P::N, 1>, TILE_N>(n) & (m >= own_from);
}

struct NoEpilogue {
    template <int N> DEVICE auto finished(const Vector<Acc, N>& sums) const { return narrow<ElementOut>(sums); }
};

// Takes finished sums, up to VECTOR at a time along a row, and drops those outside C.
template <class P, int TILE_M, int TILE_N> struct ResultSink {
    using C = typename P::C;
    using Bias = typename P::Bias;
    static constexpr int VECTOR = (C::ALONG_COLUMNS ? C::VECTOR : 1) * SUMS_PER_RESULT;

    Output output;
    Unsigned batch, end, own_from = 0;  // as in a WorkTile

    template <int N> DEVICE void put(Unsigned m, Unsigned n, const Vector<Acc, N>& sums) const {
        if (holds(m, n)) store(output.out + place(m, n).offset, inputs<N>(m, n, true).finished(sums));
    }

    template <int N, class Read>
    DEVICE void put(Unsigned m, Unsigned n, const Vector<Acc, N>& sums, const Read& inputs) const {
        if (holds(m, n)) store(output.out + place(m, n).offset, inputs.finished(sums));
    }

    // Nothing is read for a place outside C, or unless `wanted`.
    template <int N> DEVICE auto inputs(Unsigned m, Unsigned n, bool wanted) const {
        const bool valid = wanted & holds(m, n);
        if constexpr (GATED) {
            return output.gated_inputs<N / 2>(place(m, n).offset, channel(m, n), valid);
        } else if constexpr (SAME<Bias, void> || (BETA == 0 && !HAS_BIAS && ALPHA == 1 && ACTIVATION == NONE)) {
            return NoEpilogue{};
        } else {
            return output.inputs<Bias::Columns::INNER_STRIDE, N>(place(m, n).offset, channel(m, n), valid);
        }
    }

    DEVICE Place place(Unsigned m, Unsigned n) const {
        return C::matrix(batch) + C::Rows::at(m) + C::Columns::at(n / SUMS_PER_RESULT);
    }

    DEVICE Index channel(Unsigned m, Unsigned n) const {
        return (Bias::matrix(batch) + Bias::Rows::at(m) + Bias::Columns::at(n / SUMS_PER_RESULT)).offset;
    }

    DEVICE bool holds(Unsigned m, Unsigned n) const {
        return has_sum<P, TILE_M, TILE_N>(m, n, own_from, end) & C::holds(place(m, n));
    }
};

// Takes one split's sums in the same way.
template <class P, int TILE_M, int TILE_N> struct PartialSink {
    static constexpr int VECTOR = WIDEST<Acc>;

    Acc* matrix;
    Unsigned end, own_from;

    template <int N> DEVICE void put(Unsigned m, Unsigned n, const Vector<Acc, N>& sums, NoEpilogue = {}) const {
        if (has_sum<P, TILE_M, TILE_N>(m, n, own_from, end))
            store(matrix + Index(m * Unsigned(P::PARTIAL_PITCH) + n), sums);
    }

    template <int N> DEVICE NoEpilogue inputs(Unsigned, Unsigned, bool) const { return {}; }
};

// The epilogue of epilogue.hip, as a part of a main loop. A split reduction leaves it to passes/split_k.hip.
struct LinearEpilogue {
    Output output;
    Acc* partials;

    template <int THREADS> DEVICE void prefetch(unsigned thread) const { output.prefetch_bias<THREADS>(thread); }

    template <class P, int TILE_M, int TILE_N> DEVICE auto sink(const WorkTile<P, TILE_M, TILE_N>& tile) const {
        if constexpr (P::PARTIALS < 0) {
            return ResultSink<P, TILE_M, TILE_N>{output, tile.batch, tile.end, tile.own_from};
        } else {
            return PartialSink<P, TILE_M, TILE_N>{
                partials + P::PARTIALS + tile.split * P::PARTIAL_SIZE + tile.batch * P::PARTIAL_MATRIX, tile.end,
                tile.own_from};
        }
    }
};
