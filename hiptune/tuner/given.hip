// Kernels that restore and compare the arrays that a user gave. given.py runs them, and adds one for each output.

#define JUDGE extern "C" __global__ void
#define FOR_EACH(i, first, end) \
    for (Long i = (first) + blockIdx.x * Long(blockDim.x) + threadIdx.x; i < (end); i += gridDim.x * Long(blockDim.x))

// Keeps the lowest place that is reported. The CPU backend runs these kernels on one thread.
FUNCTION void report(Bits* finding, Bits place) {
#if HIPTUNE_CPU
    if (place < *finding) *finding = place;
#else
    atomicMin(finding, place);
#endif
}

// Every buffer is followed by a guard band, so the last word may run past its end.
JUDGE copy(const Bits* from, Bits* to, Long bytes) { FOR_EACH(i, 0, (bytes + 7) / 8) to[i] = from[i]; }

// Reports the first byte from `first` to `end` that differs. `end` is a multiple of 8.
JUDGE find_change(const Bits* before, const Bits* after, Bits* finding, Long first, Long end) {
    FOR_EACH(word, first / 8, end / 8) {
        const Bits difference = before[word] ^ after[word];
        for (int byte = 0; difference && byte < 8; ++byte)
            if (8 * word + byte >= first && difference >> 8 * byte & 0xff) return report(finding, 8 * word + byte);
    }
}

// As NumPy's isclose, with NaN equal to NaN. The value that is nearest in the output's format also passes.
template <class Format> FUNCTION bool is_close(double value, double expected, double rtol, double atol) {
    if (expected != expected) return value != value;
    if (value == Format::decode(Format::encode(expected))) return true;
    return fabs(expected) <= 0x1.fffffffffffffp1023 && fabs(value - expected) <= atol + rtol * fabs(expected);
}

// Reports the first element that is wrong. Run again with that place, it gives the element and its expected value.
template <class Format, class Expected>
FUNCTION void compare(const void* output, const Expected* expected, Bits* finding, Long count, double rtol, double atol,
                      bool explain) {
    const auto value = [=](Long i) { return Format::decode(static_cast<const typename Format::Raw*>(output)[i]); };
    if (explain) FOR_EACH(i, 0, 2) finding[1 + i] = Fp64::encode(i ? expected[*finding] : value(*finding));
    else FOR_EACH(i, 0, count) if (!is_close<Format>(value(i), expected[i], rtol, atol)) return report(finding, i);
}
