// Hopper's warpgroup instruction: four warps add a 64 x WGMMA_N product, 32 bytes deep, to their registers.
// The second operand comes from shared memory, and the first from there or from registers. Each warp's 16 rows lie in
// its lanes as they do for mma.sync.
// Macros, which the instruction's text needs: WGMMA_N, and the strings WGMMA_TYPES and WGMMA_OPTIONS. For a first
// operand in registers also WGMMA_FRAGMENT, which names the four operands after the sums.

#include "arch/hopper.hip"
#include "arch/matrix.hip"

#if HIPTUNE_NVIDIA
// The instruction names every sum. Operands 0 and 1 are the tiles, and 2 is the first sum.
#define SUMS_16(X) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#define SUMS_32(X) SUMS_16(X) X(10) X(11) X(12) X(13) X(14) X(15) X(16) X(17)
#define SUMS_48(X) SUMS_32(X) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25)
#define SUMS_64(X) SUMS_48(X) X(26) X(27) X(28) X(29) X(30) X(31) X(32) X(33)
#define SUMS_80(X) SUMS_64(X) X(34) X(35) X(36) X(37) X(38) X(39) X(40) X(41)
#define SUMS_96(X) SUMS_80(X) X(42) X(43) X(44) X(45) X(46) X(47) X(48) X(49)
#define SUMS_112(X) SUMS_96(X) X(50) X(51) X(52) X(53) X(54) X(55) X(56) X(57)
#define SUMS_128(X) SUMS_112(X) X(58) X(59) X(60) X(61) X(62) X(63) X(64) X(65)
#define SUMS_144(X) SUMS_128(X) X(66) X(67) X(68) X(69) X(70) X(71) X(72) X(73)
#define SUMS_160(X) SUMS_144(X) X(74) X(75) X(76) X(77) X(78) X(79) X(80) X(81)
#define SUMS_176(X) SUMS_160(X) X(82) X(83) X(84) X(85) X(86) X(87) X(88) X(89)
#define SUMS_192(X) SUMS_176(X) X(90) X(91) X(92) X(93) X(94) X(95) X(96) X(97)
#define SUMS_208(X) SUMS_192(X) X(98) X(99) X(100) X(101) X(102) X(103) X(104) X(105)
#define SUMS_224(X) SUMS_208(X) X(106) X(107) X(108) X(109) X(110) X(111) X(112) X(113)
#define SUMS_240(X) SUMS_224(X) X(114) X(115) X(116) X(117) X(118) X(119) X(120) X(121)
#define SUMS_256(X) SUMS_240(X) X(122) X(123) X(124) X(125) X(126) X(127) X(128) X(129)
#define SUM_NAME(I) ", %" #I
#define FLOAT_SUM(I) , "+f"(sums[(I - 2) / 4].at[(I - 2) % 4])
#define INTEGER_SUM(I) , "+r"(sums[(I - 2) / 4].at[(I - 2) % 4])
#define WGMMA_OF_WIDTH(N, SUM, ADDS)                                                                               \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N WGMMA_TYPES " {%2" SUMS_##N(SUM_NAME) "}, %0, %1, " #ADDS  \
                 WGMMA_OPTIONS ";" : "+l"(a), "+l"(b) SUM(2) SUMS_##N(SUM))
#define WGMMA(...) WGMMA_OF_WIDTH(__VA_ARGS__)

// Unless it `adds`, it overwrites the sums. That must be known at compile time.
template <class Sum, int COUNT>
DEVICE void wgmma(unsigned long long a, unsigned long long b, Vector<Sum, 4> (&sums)[COUNT], bool adds = true) {
    if constexpr (SAME<Sum, int>) {
        if (adds) WGMMA(WGMMA_N, INTEGER_SUM, 1);
        else WGMMA(WGMMA_N, INTEGER_SUM, 0);
    } else {
        if (adds) WGMMA(WGMMA_N, FLOAT_SUM, 1);
        else WGMMA(WGMMA_N, FLOAT_SUM, 0);
    }
}

#ifdef WGMMA_FRAGMENT
#define WGMMA_FROM_REGISTERS_OF_WIDTH(N)                                                                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N WGMMA_TYPES " {%2" SUMS_##N(SUM_NAME) "}, " WGMMA_FRAGMENT \
                 ", %1, 1" WGMMA_OPTIONS ";" : "=r"(unused), "+l"(b) FLOAT_SUM(2) SUMS_##N(FLOAT_SUM)              \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]))
#define WGMMA_FROM_REGISTERS(N) WGMMA_FROM_REGISTERS_OF_WIDTH(N)

// The fragment must be complete before its group begins, and stay as it is until that has been waited for.
template <int COUNT>
DEVICE void wgmma(const Vector<unsigned, 4>& a, unsigned long long b, Vector<float, 4> (&sums)[COUNT]) {
    unsigned unused;  // keeps the sums' numbers
    WGMMA_FROM_REGISTERS(WGMMA_N);
}
#endif

DEVICE void begin_wgmma_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void end_wgmma_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int LEFT> DEVICE void wait_for_wgmma() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

// The compiler does not know that the sums change until the wait. This keeps their uses on the right side of it.
// It does the same for the instructions that fill fragments.
template <class Sum, int ROWS, int COLUMNS> DEVICE void fence_accumulators(Vector<Sum, 4> (&sums)[ROWS][COLUMNS]) {
#pragma unroll
    for (int f = 0; f < ROWS * COLUMNS; ++f) {
        Sum* const s = sums[f / COLUMNS][f % COLUMNS].at;
        if constexpr (!SAME<Sum, float>) asm volatile("" : "+r"(s[0]), "+r"(s[1]), "+r"(s[2]), "+r"(s[3])::"memory");
        else asm volatile("" : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])::"memory");
    }
}
#endif

// Describes swizzled lines of LINE_BYTES at an address. Where the lines run along the rows, the next rows are
// STRIP_BYTES further on.
template <int LINE_BYTES, int STRIP_BYTES> DEVICE unsigned long long describe_tile(unsigned address) {
    constexpr unsigned long long SWIZZLE = LINE_BYTES == 128 ? 1 : LINE_BYTES == 64 ? 2 : 3;
    constexpr unsigned long long EIGHT_LINES = 8 * LINE_BYTES;
    const unsigned start_and_strip = ((address & 0x3ffff) / 16) | ((STRIP_BYTES / 16) << 16);
    return (SWIZZLE << 62) | ((EIGHT_LINES / 16) << 32) | start_and_strip;
}
