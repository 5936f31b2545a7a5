// Kernels that make inputs, work out what a candidate must produce, and compare. verifier.py runs them.
//
// What is expected of each element is an interval [low, high] in the output's own format. Where the two differ
// by no rounding error they are one number. Gaps in a strided output keep the poison in all three buffers.
// Constants: the tensors A, B, Bias, Addend and Out, and those that verifier_source.py explains.

#define VERIFIER extern "C" __global__ void __launch_bounds__(THREADS)
#define FOR_EACH(i, count) \
    for (Long i = blockIdx.x * Long(THREADS) + threadIdx.x; i < (count); i += gridDim.x * Long(THREADS))

using Raw = Out::Raw;
using Format = Out::Format;
constexpr Raw POISON = Raw(~0ULL);

// Any one offender's report will do, so threads may race to leave theirs.
enum Finding { WRONG_ELEMENT, WRITTEN_GAP, WRITTEN_GUARD, CHANGED_INPUT, WRONG_PROJECTION };
FUNCTION void report(Long* findings, Finding finding, Long where) { findings[finding] = where; }

FUNCTION Bits scramble(Bits x) {  // SplitMix64's finalizer
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
    return x ^ x >> 31;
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

// A value depends only on its offset, so elements that share an address agree. To keep long sums of half
// types small, A repeats along a summed axis with A_PERIOD, and B comes back negated after B_PERIOD, save for a
// FREE_FRACTION of its elements. Terms then cancel in distant pairs, and none is zero.
template <class T, int AXIS = 0, Long PERIOD = 0, bool NEGATED = false>
FUNCTION void fill_with(T tensor, Long seed, bool integers) {
    FOR_EACH(element, T::COUNT) {
        const Long offset = T::offset(element);
        Long laps = 0;
        if constexpr (PERIOD > 0) laps = T::template coordinate<AXIS>(element) % (NEGATED ? B_RUN : T::COUNT) / PERIOD;
        if (NEGATED && (laps > 1 || random_fraction(~seed, offset) < FREE_FRACTION)) laps = 0;
        const double value = integers ? random_integer(seed, offset - laps * PERIOD * T::template Along<AXIS>::STRIDE)
                                      : random_float(seed, offset);
        tensor.data[offset] = Format::encode(integers && NEGATED && laps ? -value : value);
    }
}

VERIFIER fill(Raw* a, Raw* b, Raw* bias, Raw* addend, Long seed, Long integers) {
    fill_with<A, A_AXIS, A_PERIOD>(A{a}, 4 * seed, integers);
    if (HAS_B) fill_with<B, B_AXIS, B_PERIOD, true>(B{b}, 4 * seed + 1, integers);
    if (HAS_BIAS) fill_with(Bias{bias}, 4 * seed + 2, integers);
    if (BETA != 0) fill_with(Addend{addend}, 4 * seed + 3, integers);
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

// What the epilogue adds to one element's product.
FUNCTION Sum additions(Raw* bias, Raw* addend, Long element) {
    Sum sum;
    if (HAS_BIAS) sum.add(Bias{bias}(Out::coordinate<CHANNEL_AXIS>(element)));
    if (BETA != 0) sum.add(BETA * Addend{addend}.element(element));
    return sum;
}

// Sets the intervals of `count` elements, one from each run of `stride`, starting with run `first`. A sum may be
// off by `tolerance` times the size of its terms, which counts as at least `floor`; both are doubles' bits.
VERIFIER expect(Raw* a, Raw* b, Raw* bias, Raw* addend, Raw* low, Raw* high, Long first, Long count, Long stride,
                Long tolerance, Long floor) {
    FOR_EACH(run, count) {
        const Long element = (first + run) * stride + random_bits(0, first + run) % stride;
        const Sum sum = reference<Out>(A{a}, B{b}, element), added = additions(bias, addend, element);
        const double size = sqrt(sum.squares), least = same_bits<double>(floor);
        const double value = ALPHA * sum.value + added.value;
        double error = fabs(ALPHA) * same_bits<double>(tolerance) * (size > least ? size : least);
        if (!EXACT_EPILOGUE || (tolerance && (ALPHA != 1 || added.squares > 0)))
            error +=
                4 * ROUNDOFF * (fabs(ALPHA * sum.value) + 2 * sqrt(added.squares)) + UNDERFLOW * (1 + fabs(sum.value));
        if (ACTIVATION > 2) error = 1.2 * error + 8 * ROUNDOFF * fabs(value);  // no slope is steeper than 1.13
        low[Out::offset(element)] = Format::encode(activated(value) - error);
        high[Out::offset(element)] = Format::encode(activated(value) + error);
    }
}

// For elements that will not be sampled: any number passes, but not the poison.
VERIFIER expect_anything(Raw* low, Raw* high) {
    FOR_EACH(element, Out::COUNT) {
        low[Out::offset(element)] = Format::encode(-1e300);
        high[Out::offset(element)] = Format::encode(1e300);
    }
}

VERIFIER compare(Raw* out, Raw* low, Raw* high, Long* findings) {
    FOR_EACH(offset, Out::SPAN) {
        const double value = Format::decode(out[offset]);
        if (low[offset] == POISON) {
            if (out[offset] != POISON) report(findings, WRITTEN_GAP, offset);
        } else if (!(value >= Format::decode(low[offset]) && value <= Format::decode(high[offset]))) {
            report(findings, WRONG_ELEMENT, offset);
        }
    }
}

VERIFIER check_guards(unsigned char* buffer, Long* findings, Long size) {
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

VERIFIER project_b(Raw* b, Bits* projected) {
    FOR_EACH(element, PROJECTS ? ProjectedB::COUNT : 0) {
        double sum = 0;
        project<B, ProjectedB, B_LINEAR_AXIS>(
            element, [&](Long source, double weight) { sum += weight * B{b}.element(source); });
        projected[ProjectedB::offset(element)] = Fp64::encode(sum);
    }
}

VERIFIER expect_projection(Raw* a, Bits* projected, double* expected) {
    FOR_EACH(element, PROJECTS ? ProjectedOut::COUNT : 0)
        expected[element] = reference<ProjectedOut>(A{a}, ProjectedB{projected}, element).value;
}

VERIFIER compare_projection(Raw* out, Raw* bias, Raw* addend, double* expected, Long* findings) {
    FOR_EACH(element, PROJECTS ? ProjectedOut::COUNT : 0) {
        double sum = 0, slack = 0;
        project<Out, ProjectedOut, OUT_LINEAR_AXIS>(element, [&](Long source, double weight) {
            const double value = Out{out}.element(source);
            sum += weight * (value - additions(bias, addend, source).value);
            if (fabs(value) >= EXACT_RANGE) slack += weight * fabs(value) / EXACT_RANGE;  // it may have been rounded
        });
        if (!(fabs(sum - expected[element]) <= slack && slack < 1e300)) report(findings, WRONG_PROJECTION, element);
    }
}
