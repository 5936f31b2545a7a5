// A mixture-of-experts layer, in two stages. Weights are seen as [expert][k][n], and `Hidden` as [token][choice][n].
// Constants: STORED_ROUNDOFF and LEAST_NORMAL, of the type to which a kernel may round each expert's output.

#include "column.hip"

struct Unscaled {
    FUNCTION double operator()(Long) const { return 1; }
};

template <class Weights> FUNCTION bool is_expert(Weights, double index) {
    return index >= 0 && index < Weights::template Along<0>::EXTENT;
}

// The gate of a hidden value. What it lets through has a number that is Hidden::COUNT more.
template <class, class X, class Up, class Scales, class Zeros, class Down, class DownScales, class DownZeros,
          class Indices, class Routing>
FUNCTION Sum reference(X x, Up up, Scales scales, Zeros zeros, Down, DownScales, DownZeros, Indices indices, Routing,
                       Long element) {
    const Long token = Hidden::coordinate<0>(element);
    const Long n = Hidden::coordinate<2>(element) + element / Hidden::COUNT * Hidden::Along<2>::EXTENT;
    const double expert = indices(token, Hidden::coordinate<1>(element));
    if (!is_expert(up, expert)) return {};
    return times_column([&](Long k) { return x(0, token, k); }, Unscaled{}, up, scales, zeros, Long(expert), n);
}

// The routing weights that a token gives to one expert, which it may name more than once.
struct Routed {
    Sum weights;
    double size = 0;
    Long first_choice = -1;

    template <class Indices, class Routing>
    FUNCTION Routed(Indices indices, Routing routing, Long token, double expert) {
        for (Long choice = Hidden::Along<1>::EXTENT - 1; choice >= 0; --choice) {
            if (indices(token, choice) != expert) continue;
            weights.add(routing(token, choice));
            size += fabs(routing(token, choice));
            first_choice = choice;
        }
    }
};

// The errors of an expert's hidden values are independent, so their bounds add up as squares. A token that names the
// expert again may get the very same errors again, which add up as its weights do.
template <class X, class Up, class UpScales, class UpZeros, class Down, class Scales, class Zeros, class Indices,
          class Routing>
FUNCTION Bounded from_hidden(const Bounded* hidden, X, Up, UpScales, UpZeros, Down down, Scales scales, Zeros zeros,
                             Indices indices, Routing routing, Long element) {
    constexpr Long TOP_K = Hidden::Along<1>::EXTENT;
    const Long token = Out::coordinate<0>(element), n = Out::coordinate<1>(element);
    double value = 0, squared_error = 0, rounding = 0;
    for (Long choice = 0; choice < TOP_K; ++choice) {
        const double expert = indices(token, choice);
        const Routed routed(indices, routing, token, expert);
        if (!is_expert(down, expert) || choice != routed.first_choice) continue;
        const double weight = routed.weights.value, apart = routed.weights.squares;
        const double squared_weight = weight * weight > apart ? weight * weight : apart;
        const Bounded* const row = hidden + (token * TOP_K + choice) * Hidden::Along<2>::EXTENT;
        const auto sum = [&](auto at) { return times_column(at, Unscaled{}, down, scales, zeros, Long(expert), n); };
        const double output = sum([&](Long k) { return row[k].value; }).value;
        value += weight * output;
        squared_error += squared_weight * sum([&](Long k) { return row[k].error; }).squares;
        rounding += routed.size * ((STORED_ROUNDOFF + TOP_K * ROUNDOFF) * fabs(output) + LEAST_NORMAL);
    }
    return {value, sqrt(squared_error) + rounding};
}
