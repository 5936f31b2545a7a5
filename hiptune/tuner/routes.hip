// Inputs that send rows to groups, or tokens to experts. judge.py explains the patterns.

enum Pattern { AT_RANDOM, UNEVEN, ALL_ON_ONE, SPARSE, NOWHERE, HOSTILE };

// Of `groups` groups that share `rows` rows, where this one ends.
FUNCTION Long group_end(Long pattern, Long seed, Long group, Long groups, Long rows) {
    constexpr Long MOST_DRAWS = 1 << 18, WILD[] = {-0x80000000LL, 0x7fffffff, -1};
    const Bits bits = random_bits(seed, group);
    if (pattern == NOWHERE) return 0;
    if (pattern == HOSTILE) return bits % 8 < 3 ? WILD[bits % 8] : Long(bits / 8 % (3 * rows / 2 + 2));
    if (pattern == ALL_ON_ONE) return group >= groups / 2 ? rows : 0;
    if (pattern == AT_RANDOM) {
        const Long draws = rows < MOST_DRAWS ? rows : MOST_DRAWS;
        Long below = 0;
        for (Long row = 0; row < draws; ++row) below += ((random_bits(seed, row) >> 32) * groups >> 32) <= Bits(group);
        return rows * below / draws;
    }
    const Long used = pattern == SPARSE ? rows - 1 - rows / 3 : rows, before = group - (group % 3 == 1);
    return group == groups - 1 ? used : used * (256 * before + random_bits(seed, before) % 256) / (256 * groups);
}

FUNCTION Long greatest_divisor(Long a, Long b) {
    while (b) {
        const Long rest = a % b;
        a = b, b = rest;
    }
    return a;
}

// A token's choices take equal steps around a circle of `count` experts, and so meet none twice.
FUNCTION Long distinct_choice(Long seed, Long token, Long choice, Long count) {
    Long step = random_bits(~seed, token) % count;
    while (greatest_divisor(step, count) > 1) ++step;
    return choice < count ? (random_bits(seed, token) % count + choice * step) % count : -1;
}

// Some of those outside the range would be inside it if they were cut to 8 or 16 bits.
FUNCTION Long chosen(Long pattern, Long seed, Long token, Long choice, Long count) {
    const Bits bits = random_bits(seed + 1 + choice, token);
    const Long strays[] = {-1, count, -0x80000000LL, 0x7fffffff, -256, count + 65535};
    const Bits eighths_outside = pattern == NOWHERE ? 8 : pattern == SPARSE ? 5 : pattern == UNEVEN;
    if (bits % 8 < eighths_outside && (token + choice > 0 || pattern == NOWHERE)) return strays[bits / 8 % 6];
    if (pattern == ALL_ON_ONE) return count - 1;
    if (pattern == AT_RANDOM) return distinct_choice(seed, token, choice, count);
    const Long expert = bits / 64 % count;
    return expert - (expert % 3 == 1);
}
