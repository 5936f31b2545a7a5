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

enum FillRule { FILL_VALUES, FILL_SCALES, FILL_INTEGERS, FILL_OFFSETS, FILL_ZERO_POINTS };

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
    static FUNCTION T in(Byte* inputs) { return {reinterpret_cast<typename T::Raw*>(inputs + START)}; }
    static FUNCTION Long address(Long element) { return 2 * T::offset(element) + T::half(element); }

    static FUNCTION double value(Long element, Long seed, bool integers) {
        constexpr Long MIDDLE = (LOW + HIGH + 1) / 2;
        const Bits bits = random_bits(seed, address(element));
        if (RULE == FILL_SCALES && !integers) return 0.5 + 1.5 * random_fraction(seed, address(element));
        if (RULE == FILL_INTEGERS || (RULE == FILL_ZERO_POINTS && !integers))
            return LOW + Long(bits % (HIGH - LOW + 1));
        if (RULE == FILL_OFFSETS) {  // every third group is empty, and the last ends at HIGH
            const Long group = element - (element % 3 == 1), share = 256 * group + random_bits(seed, group) % 256;
            return element == T::COUNT - 1 ? HIGH : LOW + (HIGH - LOW) * share / (256 * T::COUNT);
        }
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

    static FUNCTION void fill(Byte* inputs, Long seed, bool integers) {
        const Long own_seed = (seed << 48) | START;
        const auto raw = [=](Long element) { return T::Format::encode(value(element, own_seed, integers)); };
        FOR_EACH(i, T::COUNT) if (!T::half(i))
            in(inputs).data[T::offset(i)] = raw(i) | (T::TO_HIGH_HALF ? raw(i + T::TO_HIGH_HALF) << 4 : 0);
    }
};

template <class... Input> FUNCTION void fill_each(FilledList<Input...>, Byte* inputs, Long seed, bool integers) {
    (Input::fill(inputs, seed, integers), ...);
}

VERIFIER fill(Byte* inputs, Long seed, Long integers) { fill_each(Inputs{}, inputs, seed, integers); }

VERIFIER copy(Raw* from, Raw* to) { FOR_EACH(offset, Out::SPAN) to[offset] = from[offset]; }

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

// What the epilogue adds to one element's product. Each list has one input, or none.
template <class... Bias, class... Addend>
FUNCTION Sum additions(FilledList<Bias...>, FilledList<Addend...>, Byte* inputs, Long element) {
    const Long half = element / Out::COUNT;
    const Long channel = Out::coordinate<CHANNEL_AXIS>(element) + half * Out::Along<CHANNEL_AXIS>::EXTENT;
    Sum sum;
    (sum.add(Bias::in(inputs)(channel)), ...);
    (sum.add(BETA * Addend::in(inputs).element(element)), ...);
    return sum;
}

struct Bounded { double value, error; };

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
    const Bounded passed = affine(FilledList<>{}, inputs, element + Out::COUNT, tolerance, least);
    const double product = gate.value * passed.value;
    const double addend = additions(FilledList<>{}, Addends{}, inputs, element).value;
    const double error = gate.error * (fabs(passed.value) + passed.error) + fabs(gate.value) * passed.error;
    return {product + addend, error + 4 * ROUNDOFF * (fabs(product) + fabs(addend)) + UNDERFLOW};
}

// Sets the intervals of `count` elements, one from each run of `stride`, starting with run `first`. `tolerance` and
// `floor` are doubles' bits.
VERIFIER expect(Byte* inputs, Raw* low, Raw* high, Long first, Long count, Long stride, Long tolerance, Long floor) {
    FOR_EACH(run, count) {
        const Long element = (first + run) * stride + random_bits(0, first + run) % stride;
        const Bounded right = result(inputs, element, same_bits<double>(tolerance), same_bits<double>(floor));
        low[Out::offset(element)] = Format::encode(right.value - right.error);
        high[Out::offset(element)] = Format::encode(right.value + right.error);
    }
}

VERIFIER expect_gaps(Raw* low, Raw* high) {
    FOR_EACH(offset, Out::SPAN) low[offset] = Format::encode(1), high[offset] = Format::encode(0);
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
