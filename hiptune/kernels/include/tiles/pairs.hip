// A pair is a token with one of the experts that it chose. Sorted by expert, and then by their own number, the pairs
// are the rows of a layer's two grouped products. Those whose index is no expert's come last, and are in no group.
// Constants: EXPERTS, TOP_K.

#include "memory.hip"

// A bit for each lane of the warp that votes yes. All lanes must come here.
DEVICE unsigned long long votes(bool yes) {
#if HIPTUNE_CPU
    bool all[WARP_SIZE];
    hiptune_cpu::warp_gather(&yes, all, 1);
    unsigned long long bits = 0;
    for (int lane = 0; lane < WARP_SIZE; ++lane) bits |= 1ULL * all[lane] << lane;
    return bits;
#elif HIPTUNE_AMD
    return __ballot(yes);
#else
    return __ballot_sync(~0u, yes);
#endif
}

DEVICE int count_of(unsigned long long bits) {
#if HIPTUNE_NVIDIA
    return __popc(bits);
#else
    return __builtin_popcountll(bits);
#endif
}

DEVICE unsigned expert_of(int index) { return smaller(unsigned(index), unsigned(EXPERTS)); }

// The pairs from `first` to `end`, as one warp reads them: BATCH loads of each lane at a time.
template <int BATCH> struct PairRun {
    struct Census { int before, own; };  // the pairs of earlier experts, and those of this one

    const int* indices;
    int first, end, lane;

    // Calls visit(pair, expert) in all lanes. Those past the end get an expert after all others.
    template <class Visit> DEVICE void each(Visit&& visit) const {
#pragma unroll 1
        for (int start = first; start < end; start += BATCH * WARP_SIZE) {
            unsigned experts[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const int pair = start + i * WARP_SIZE + lane;
                experts[i] = pair < end ? expert_of(indices[pair]) : ~0u;
            }
#pragma unroll
            for (int i = 0; i < BATCH; ++i) visit(start + i * WARP_SIZE + lane, experts[i]);
        }
    }

    DEVICE Census census(unsigned expert) const {
        Census found = {};
        each([&](int, unsigned other) {
            found.before += count_of(votes(other < expert));
            found.own += count_of(votes(other == expert));
        });
        return found;
    }

    // Numbers an expert's pairs from `row` on, and calls visit(pair, its row) in one lane for each.
    template <class Visit> DEVICE void number(unsigned expert, int row, Visit&& visit) const {
        each([&](int pair, unsigned other) {
            const unsigned long long own = votes(other == expert);
            if (other == expert) visit(pair, row + count_of(own & ((1ULL << lane) - 1)));
            row += count_of(own);
        });
    }
};
