// Kernels that make inputs, work out what a candidate must produce, and compare. verifier.py runs them.
//
// What is expected of each element is an interval [low, high] in the output's own format. Where the two differ
// by no rounding error they are one number. A gap in a strided output has an empty interval, and must not change.
// verifier_source.py explains the constants. `inputs` is the one allocation that holds them all.

#define VERIFIER extern "C" __global__ void __launch_bounds__(THREADS)
#define FOR_EACH(i, count) \
    for (Long i = blockIdx.x * Long(THREADS) + threadIdx.x; i < (count); i += gridDim.x * Long(THREADS))

using Raw = Out::Raw;
using Format = Out::Format;

// Any one offender's report will do, so threads may race to leave theirs.
enum Finding { WRONG_ELEMENT, WRITTEN_GAP, WRITTEN_GUARD, CHANGED_INPUT, WRONG_PROJECTION };
FUNCTION void report(Long* findings, Finding finding, Long where) { findings[finding] = where; }

FUNCTION Bits scramble(Bits x) {  // SplitMix64's finalizer
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}

FUNCTION Bits random_bits(Long seed, Long index) {
    return scramble(scramble(seed) + (index + 1) * 0x9e3779b97f4a7c15ULL);
}
FUNCTION double random_fraction(Long seed, Long index) { return (random_bits(seed, index) >> 11) * 0x1p-53; }

// Between -1 and 1, but never subnormal as an fp16: gfx90a's matrix units take those for zero.
FUNCTION double random_float(Long seed, Long index) {
    const double value = 2 * random_fraction(seed, index) - 1;
    return fabs(value) < 0x1p-14 ? 0x1p-14 : value;
}

FUNCTION double random_integer(Long seed, Long index) {
    const Bits bits = random_bits(seed, index);
    const int magnitude = 1 + unsigned(bits) % MAGNITUDE;
    return bits >> 63 ? -magnitude : magnitude;
}

#include "routes.hip"

enum FillRule { FILL_VALUES, FILL_SCALES, FILL_INTEGERS, FILL_OFFSETS, FILL_ZERO_POINTS, FILL_CHOICES };

// An input that starts START bytes into `inputs`, with the rule that fills it.
//
// A value depends only on its address, so elements that share one agree. To keep long sums of half types small, the
// first input repeats along a summed AXIS with a PERIOD, and the second comes back NEGATED after its own, save for a
// FREE_FRACTION of its elements. Terms then cancel in distant pairs, and none is zero. Scales that change along
// that axis repeat too, and zero points come back negated. Where one zero point holds for the whole axis, the two
// inputs change roles.
//
// The first LARGE_TERMS of each period are 4096 times the others. They cancel without a trace in fp32, but an fp8
// unit's narrow accumulator that still holds them loses the terms that follow.
template <class T, Long START, int RULE, Long LOW, Long HIGH, int AXIS, Long PERIOD, bool NEGATED> struct Filled {
    static constexpr bool ROUTES = RULE == FILL_OFFSETS || RULE == FILL_CHOICES;

    static FUNCTION T in(Byte* inputs) { return {reinterpret_cast<typename T::Raw*>(inputs + START)}; }
    static FUNCTION Long address(Long element) { return 2 * T::offset(element) + T::half(element); }

    static FUNCTION double value(Long element, Long seed, bool integers) {
        constexpr Long MIDDLE = (LOW + HIGH + 1) / 2;
        const Bits bits = random_bits(seed, address(element));
        if (RULE == FILL_SCALES && !integers) return 0.5 + 1.5 * random_fraction(seed, address(element));
        if (RULE == FILL_INTEGERS || (RULE == FILL_ZERO_POINTS && !integers))
            return LOW + Long(bits % (HIGH - LOW + 1));
        if (!integers) return MIDDLE + (HIGH - LOW) / 2. * random_float(seed, address(element));
        Long laps = 0;
        bool large = false;
        if constexpr (PERIOD > 0) {
            const Long place = T::template coordinate<AXIS>(element) % (NEGATED ? B_RUN : T::COUNT);
            laps = place / PERIOD;
            large = laps < 2 && place % PERIOD < LARGE_TERMS;
        }
        if (NEGATED && !large && (laps > 1 || random_fraction(~seed, address(element)) < FREE_FRACTION)) laps = 0;
        const Long original = address(element - laps * PERIOD * T::template Along<AXIS>::PLACE);
        if (RULE == FILL_SCALES) return power_of_two(LOW + Long(random_bits(seed, original) % (HIGH - LOW + 1)));
        const int sign = NEGATED && laps ? -1 : 1;
        if (RULE == FILL_ZERO_POINTS)  // never equal to a value
            return MIDDLE + sign * (MAGNITUDE + 1) * (int(random_bits(seed, original) % 3) - 1);
        return MIDDLE + sign * (large ? 64 : 1) * random_integer(seed, original);
    }

    // The first input of two stages shrinks by a power of two, so that the second stage's sums fit in fp16.
    static FUNCTION double shrunk(double value, bool integers) {
        if (!TWO_STAGES || START != FIRST_START) return value;
        value *= integers ? INTEGERS_SHRINK : FLOATS_SHRINK;
        return fabs(value) >= LEAST_NORMAL ? value : value < 0 ? -LEAST_NORMAL : LEAST_NORMAL;
    }

    static FUNCTION void route(Byte* inputs, Long seed, Long pattern) {
        constexpr Long CHOICES = T::template Along<T::RANK - 1>::EXTENT;
        const Long own_seed = (seed << 48) | START;
        FOR_EACH(i, ROUTES ? T::COUNT : 0) {
            const Long value = RULE == FILL_CHOICES
                ? chosen(pattern, own_seed, i / CHOICES, i % CHOICES, HIGH - LOW + 1)
                : group_end(pattern, own_seed, i, T::COUNT, HIGH - LOW);
            in(inputs).data[T::offset(i)] = T::Format::encode(LOW + value);
        }
    }

    static FUNCTION void fill(Byte* inputs, Long seed, bool integers) {
        if constexpr (ROUTES) return;
        const Long own_seed = (seed << 48) | START;
        const auto raw = [=](Long i) { return T::Format::encode(shrunk(value(i, own_seed, integers), integers)); };
        FOR_EACH(i, T::COUNT) if (!T::half(i))
            in(inputs).data[T::offset(i)] = raw(i) | (T::TO_HIGH_HALF ? raw(i + T::TO_HIGH_HALF) << 4 : 0);
    }
};

template <class... Input> FUNCTION void fill_each(FilledList<Input...>, Byte* inputs, Long seed, bool integers) {
    (Input::fill(inputs, seed, integers), ...);
}

VERIFIER fill(Byte* inputs, Long seed, Long integers) { fill_each(Inputs{}, inputs, seed, integers); }

template <class... Input> FUNCTION void route_each(FilledList<Input...>, Byte* inputs, Long seed, Long pattern) {
    (Input::route(inputs, seed, pattern), ...);
}

// Fills the offsets and the choices, which `fill` leaves out.
VERIFIER route(Byte* inputs, Long seed, Long pattern) { route_each(Inputs{}, inputs, seed, pattern); }

VERIFIER copy_but_gaps(Raw* from, Raw* to, Raw* low, Raw* high) {
    FOR_EACH(offset, Out::SPAN)
        if (!(Format::decode(low[offset]) > Format::decode(high[offset]))) to[offset] = from[offset];
}

// One element's sum. Its second input is `b`, for which a projection may stand in.
template <class Result, class Second, class First, class Replaced, class... Rest>
FUNCTION Sum product(FilledList<First, Replaced, Rest...>, Byte* inputs, Second b, Long element) {
    return reference<Result>(First::in(inputs), b, Rest::in(inputs)..., element);
}

FUNCTION double activated(double x) {
    switch (ACTIVATION) {
        case 1: return x > 0 ? x : 0;
        case 2: return x > 6 ? 6 : x > 0 ? x : 0;
        case 3: return x / (1 + exp(-x));
        case 4: return x / 2 * (1 + erf(x / sqrt(2.)));
        case 5: return x / 2 * (1 + tanh(sqrt(2 / 3.14159265358979323846) * (x + 0.044715 * x * x * x)));
        default: return x;
    }
}

// The group of an element's row: 0 where there are none, and -1 after the last.
FUNCTION Long group_of(FilledList<>, Byte*, Long) { return 0; }
template <class Ends> FUNCTION Long group_of(FilledList<Ends>, Byte* inputs, Long element) {
    const auto ends = Ends::in(inputs);
    const Long group = group_of_row(ends, Out::coordinate<(CHANNEL_AXIS > 0 ? CHANNEL_AXIS - 1 : 0)>(element));
    return group < ends.COUNT ? group : -1;
}

// What the epilogue adds to one element's product. Each list has one input, or none.
template <class... Bias, class... Addend>
FUNCTION Sum additions(FilledList<Bias...>, FilledList<Addend...>, Byte* inputs, Long element) {
    const Long group = group_of(RowEnds{}, inputs, element), line = group * (1 + GATED) + element / Out::COUNT;
    const Long channel = Out::coordinate<CHANNEL_AXIS>(element) + line * Out::Along<CHANNEL_AXIS>::EXTENT;
    Sum sum;
    if (group < 0) return sum;
    (sum.add(Bias::in(inputs).element(channel)), ...);
    (sum.add(BETA * Addend::in(inputs).element(element)), ...);
    return sum;
}

// One sum, with what is added to it. It may be off by `tolerance` times the size of its terms, or of `least`.
template <class Added> FUNCTION Bounded affine(Added, Byte* inputs, Long element, double tolerance, double least) {
    const Sum sum = product<Out>(Arguments{}, inputs, FilledB::in(inputs), element);
    const Sum added = additions(Biases{}, Added{}, inputs, element);
    const double size = sqrt(sum.squares);
    double error = fabs(ALPHA) * tolerance * (size > least ? size : least);
    if (!EXACT_EPILOGUE || (tolerance > 0 && (ALPHA != 1 || added.squares > 0)))
        error += 4 * ROUNDOFF * (fabs(ALPHA * sum.value) + 2 * sqrt(added.squares)) + UNDERFLOW * (1 + fabs(sum.value));
    return {ALPHA * sum.value + added.value, error};
}

FUNCTION Bounded activated(Bounded x) {  // no slope is steeper than 1.13
    return {activated(x.value), ACTIVATION > 2 ? 1.2 * x.error + 8 * ROUNDOFF * fabs(x.value) : x.error};
}

FUNCTION Bounded result(Byte* inputs, Long element, double tolerance, double least) {
    if (!GATED) return activated(affine(Addends{}, inputs, element, tolerance, least));
    const Bounded gate = activated(affine(FilledList<>{}, inputs, element, tolerance, least));
    const Bounded passed = affine(FilledList<>{}, inputs, element + Hidden::COUNT, tolerance, least);
    const double product = gate.value * passed.value;
    const double addend = additions(FilledList<>{}, Addends{}, inputs, element).value;
    const double error = gate.error * (fabs(passed.value) + passed.error) + fabs(gate.value) * passed.error;
    return {product + addend, error + 4 * ROUNDOFF * (fabs(product) + fabs(addend)) + UNDERFLOW};
}

// The first of two stages. Each value's error takes in `carried` times its size, for what the second stage does to it.
VERIFIER expect_hidden(Byte* inputs, Bounded* hidden, Long first, Long count, Long tolerance, Long carried) {
    FOR_EACH(i, TWO_STAGES ? count : 0) {
        const Bounded right = result(inputs, first + i, same_bits<double>(tolerance), 0);
        hidden[first + i] = {right.value, right.error + same_bits<double>(carried) * fabs(right.value) + LEAST_NORMAL};
    }
}

template <class... Input>
FUNCTION Bounded last_stage(FilledList<Input...>, Byte* inputs, Bounded* hidden, Long element, Long tolerance,
                            Long floor) {
    if constexpr (TWO_STAGES) return from_hidden(hidden, Input::in(inputs)..., element);
    else return result(inputs, element, same_bits<double>(tolerance), same_bits<double>(floor));
}

// Sets the intervals of `count` elements, one from each run of `stride`, starting with run `first`. `tolerance` and
// `floor` are doubles' bits.
VERIFIER expect(Byte* inputs, Bounded* hidden, Raw* low, Raw* high, Long first, Long count, Long stride, Long tolerance,
                Long floor) {
    FOR_EACH(run, count) {
        const Long element = (first + run) * stride + random_bits(0, first + run) % stride;
        const Bounded right = last_stage(Arguments{}, inputs, hidden, element, tolerance, floor);
        low[Out::offset(element)] = Format::encode(right.value - right.error);
        high[Out::offset(element)] = Format::encode(right.value + right.error);
    }
}

VERIFIER expect_gaps(Raw* low, Raw* high) {
    FOR_EACH(offset, Out::SPAN) low[offset] = Format::encode(1), high[offset] = Format::encode(0);
}

// The rows after the last group are a gap too.
VERIFIER expect_untouched(Byte* inputs, Raw* low, Raw* high) {
    FOR_EACH(element, Out::COUNT) if (group_of(RowEnds{}, inputs, element) < 0)
        low[Out::offset(element)] = Format::encode(1), high[Out::offset(element)] = Format::encode(0);
}

// For elements that will not be sampled: any number passes, but no NaN.
VERIFIER expect_anything(Raw* low, Raw* high) {
    FOR_EACH(element, Out::COUNT) {
        low[Out::offset(element)] = Format::encode(-1e300);
        high[Out::offset(element)] = Format::encode(1e300);
    }
}

// `background` is what each byte of a gap held before the run.
VERIFIER compare(Raw* out, Raw* low, Raw* high, Long* findings, Long background) {
    FOR_EACH(offset, Out::SPAN) {
        const double value = Format::decode(out[offset]);
        const double least = Format::decode(low[offset]), most = Format::decode(high[offset]);
        if (least > most) {
            if (out[offset] != Raw(background * 0x0101010101010101ULL)) report(findings, WRITTEN_GAP, offset);
        } else if (!(value >= least && value <= most)) {
            report(findings, WRONG_ELEMENT, offset);
        }
    }
}

// An element and its interval as doubles, for a complaint.
VERIFIER decode(Raw* out, Raw* low, Raw* high, double* values, Long offset) {
    FOR_EACH(i, 3) values[i] = Format::decode((i == 0 ? out : i == 1 ? low : high)[offset]);
}

VERIFIER check_guards(Byte* buffer, Long* findings, Long size) {
    FOR_EACH(i, GUARD_BYTES) {
        if (buffer[-1 - i] != 0xff) report(findings, WRITTEN_GUARD, -2 - i);
        if (buffer[size + i] != 0xff) report(findings, WRITTEN_GUARD, size + i);
    }
}

// Each thread hashes its share of the inputs, and either notes the hash or checks it.
VERIFIER digest(Bits* inputs, Bits* hashes, Long* findings, Long words, Long check) {
    Bits hash = 0;
#pragma unroll 8
    FOR_EACH(i, words) hash = hash * 0x9e3779b97f4a7c15ULL + inputs[i];
    Bits& noted = hashes[blockIdx.x * THREADS + threadIdx.x];
    if (!check) noted = hash;
    else if (noted != hash) report(findings, CHANGED_INPUT, 0);
}

// A result too costly to compute again is checked through random projections. Summing B with random weights over
// runs of an axis, and then applying the op, must equal summing the result in the same way. The weights have so
// few bits that both sides are exact.
template <class From, class To, int AXIS, class Visit> FUNCTION void project(Long element, Visit visit) {
    const Long place = From::template Along<AXIS>::PLACE;
    const Long first = To::renumbered(element, From{}) + To::template coordinate<AXIS>(element) * (WIDTH - 1) * place;
    for (Long i = 0; i < WIDTH; ++i) visit(first + i * place, 1 + (random_bits(1, i) & 0xfff) * 0x1p-12);
}

VERIFIER project_b(Byte* inputs, Bits* projected) {
    FOR_EACH(element, PROJECTS ? ProjectedB::COUNT : 0) {
        double sum = 0;
        project<B, ProjectedB, B_LINEAR_AXIS>(
            element, [&](Long source, double weight) { sum += weight * FilledB::in(inputs).element(source); });
        projected[ProjectedB::offset(element)] = Fp64::encode(sum);
    }
}

VERIFIER expect_projection(Byte* inputs, Bits* projected, double* expected) {
    FOR_EACH(element, PROJECTS ? ProjectedOut::COUNT : 0)
        expected[element] = product<ProjectedOut>(Arguments{}, inputs, ProjectedB{projected}, element).value;
}

VERIFIER compare_projection(Raw* out, Byte* inputs, double* expected, Long* findings) {
    FOR_EACH(element, PROJECTS ? ProjectedOut::COUNT : 0) {
        double sum = 0, slack = 0;
        project<Out, ProjectedOut, OUT_LINEAR_AXIS>(element, [&](Long source, double weight) {
            const double value = Out{out}.element(source);
            sum += weight * (value - additions(Biases{}, Addends{}, inputs, source).value);
            if (fabs(value) >= EXACT_RANGE) slack += weight * fabs(value) / EXACT_RANGE;  // it may have been rounded
        });
        if (!(fabs(sum - expected[element]) <= slack && slack < 1e300)) report(findings, WRONG_PROJECTION, element);
    }
}
