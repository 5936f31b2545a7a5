// The GPUs' matrix instructions for a host compiler, named after AMD's builtins and NVIDIA's PTX. It follows kernel.h.
//
// Each takes a lane's registers of A, B and C, and returns its registers of A * B + C. Which lane holds what is
// written here from the vendors' manuals, and apart from the kernels, so a kernel that has it wrong gets wrong numbers.

namespace hiptune_cpu {

// The item-th element in a lane's registers.
struct Slot {
  int lane, item;
};
struct Entry {
  int row, column;
};

// A layout gives the slots of A[i][k] and B[k][j] that `lane` takes them from, and the entry of C in each of its items.

// CDNA's MFMA, for one block of SIDE x SIDE results. The rows of C are dealt out GROUP at a time.
template <int SIDE, int DEPTH, int GROUP = 4> struct MfmaLayout {
  static constexpr int LANES = 64, M = SIDE, N = SIDE, K = DEPTH, A_ITEMS = SIDE * K / LANES, B_ITEMS = A_ITEMS;

  static Slot a(int, int i, int k) { return {i + SIDE * (k / A_ITEMS), k % A_ITEMS}; }
  static Slot b(int, int k, int j) { return {j + SIDE * (k / B_ITEMS), k % B_ITEMS}; }
  static Entry c(int lane, int item) {
    return {GROUP * (item / GROUP * (LANES / SIDE) + lane / SIDE) + item % GROUP, lane % SIDE};
  }
};

// RDNA 3's WMMA. Each half of a wave must hold all of A and B.
struct Gfx11Layout {
  static constexpr int LANES = 32, M = 16, N = 16, K = 16, A_ITEMS = 16, B_ITEMS = 16;

  static Slot a(int lane, int i, int k) { return {(lane & 16) + i, k}; }
  static Slot b(int lane, int k, int j) { return {(lane & 16) + j, k}; }
  static Entry c(int lane, int item) { return {2 * item + (lane >> 4), lane & 15}; }
};

// RDNA 4's WMMA.
struct Gfx12Layout {
  static constexpr int LANES = 32, M = 16, N = 16, K = 16, A_ITEMS = 8, B_ITEMS = 8;

  static Slot a(int, int i, int k) { return {16 * (k >> 2 & 1) + i, 4 * (k >> 3) + (k & 3)}; }
  static Slot b(int, int k, int j) { return {16 * (k >> 2 & 1) + j, 4 * (k >> 3) + (k & 3)}; }
  static Entry c(int lane, int item) { return {8 * (lane >> 4) + item, lane & 15}; }
};

// With 8-bit elements, each half of a wave holds a run of 8.
struct Gfx12ByteLayout : Gfx12Layout {
  static Slot a(int, int i, int k) { return {16 * (k >> 3) + i, k & 7}; }
  static Slot b(int, int k, int j) { return {16 * (k >> 3) + j, k & 7}; }
};

// NVIDIA's mma.sync. The four lanes of a group share a row of A or a column of B, PACKED elements to a register.
template <int DEPTH, int PACKED> struct MmaLayout {
  static constexpr int LANES = 32, M = 16, N = 8, K = DEPTH, A_ITEMS = K / 2, B_ITEMS = K / 4;

  static Slot a(int, int i, int k) {
    return {4 * (i & 7) + (k / PACKED & 3), (k / (4 * PACKED) * 2 + (i >> 3)) * PACKED + k % PACKED};
  }
  static Slot b(int, int k, int j) { return {4 * j + (k / PACKED & 3), k / (4 * PACKED) * PACKED + k % PACKED}; }
  static Entry c(int lane, int item) { return {(lane >> 2) + 8 * (item >> 1), 2 * (lane & 3) + (item & 1)}; }
};

// The formats of A and B, beside float, double and _Float16.
struct Bf16 {
  unsigned short bits;
  operator float() const { return __builtin_bit_cast(float, unsigned(bits) << 16); }
};
struct Tf32 {
  unsigned bits;
  operator float() const { return __builtin_bit_cast(float, bits & ~0x1fffu); }  // cut off, not rounded
};
// Finite values only.
template <int FRACTION, int BIAS> struct Float8 {
  unsigned char bits;
  operator float() const {
    const int exponent = (bits & 0x7f) >> FRACTION, fraction = bits % (1 << FRACTION);
    const int significand = exponent ? fraction + (1 << FRACTION) : 2 * fraction;
    return (bits >> 7 ? -significand : significand) * float(1LL << exponent) / (1 << (BIAS + FRACTION));
  }
};
using E4m3 = Float8<3, 7>;
using E5m2 = Float8<2, 15>;
using E4m3Fnuz = Float8<3, 8>;
using E5m2Fnuz = Float8<2, 16>;

template <class Layout, class Format, class FormatB, class Sum, class A, class B, class C>
__attribute__((noinline)) C emulate(A a, B b, C c) {
  constexpr int C_ITEMS = Layout::M * Layout::N / Layout::LANES;
  struct {
    Format a[Layout::A_ITEMS];
    FormatB b[Layout::B_ITEMS];
  } mine, all[Layout::LANES];
  Sum sums[C_ITEMS];
  static_assert(Layout::LANES == WARP_SIZE, "the instruction is for another warp size");
  static_assert(sizeof a == sizeof mine.a && sizeof b == sizeof mine.b && sizeof c == sizeof sums, "wrong operands");
  __builtin_memcpy(mine.a, &a, sizeof a);
  __builtin_memcpy(mine.b, &b, sizeof b);
  __builtin_memcpy(sums, &c, sizeof c);
  warp_gather(&mine, all, sizeof mine);
  const int lane = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % WARP_SIZE;
  for (int item = 0; item < C_ITEMS; ++item) {
    const Entry entry = Layout::c(lane, item);
    for (int k = 0; k < Layout::K; ++k) {
      const Slot left = Layout::a(lane, entry.row, k), right = Layout::b(lane, k, entry.column);
      sums[item] += Sum(all[left.lane].a[left.item]) * Sum(all[right.lane].b[right.item]);
    }
  }
  __builtin_memcpy(&c, sums, sizeof c);
  return c;
}

}  // namespace hiptune_cpu

#define HIPTUNE_MIXED(name, Format, FormatB, Sum, ...)          \
  template <class A, class B, class C> C name(A a, B b, C c) {  \
    using namespace hiptune_cpu;                                \
    return emulate<__VA_ARGS__, Format, FormatB, Sum>(a, b, c); \
  }
#define HIPTUNE_MATRIX(name, Format, ...) HIPTUNE_MIXED(name, Format, Format, __VA_ARGS__)
HIPTUNE_MATRIX(mfma_f32_16x16x16f16, _Float16, float, MfmaLayout<16, 16>)
HIPTUNE_MATRIX(mfma_f32_32x32x8f16, _Float16, float, MfmaLayout<32, 8>)
HIPTUNE_MATRIX(mfma_f32_16x16x32_f16, _Float16, float, MfmaLayout<16, 32>)
HIPTUNE_MATRIX(mfma_f32_32x32x16_f16, _Float16, float, MfmaLayout<32, 16>)
HIPTUNE_MATRIX(mfma_f32_16x16x16bf16_1k, Bf16, float, MfmaLayout<16, 16>)
HIPTUNE_MATRIX(mfma_f32_32x32x8bf16_1k, Bf16, float, MfmaLayout<32, 8>)
HIPTUNE_MATRIX(mfma_f32_16x16x32_bf16, Bf16, float, MfmaLayout<16, 32>)
HIPTUNE_MATRIX(mfma_f32_32x32x16_bf16, Bf16, float, MfmaLayout<32, 16>)
HIPTUNE_MATRIX(mfma_f32_16x16x8_xf32, Tf32, float, MfmaLayout<16, 8>)
HIPTUNE_MATRIX(mfma_f32_32x32x4_xf32, Tf32, float, MfmaLayout<32, 4>)
HIPTUNE_MATRIX(mfma_f32_16x16x4f32, float, float, MfmaLayout<16, 4>)
HIPTUNE_MATRIX(mfma_f32_32x32x2f32, float, float, MfmaLayout<32, 2>)
HIPTUNE_MATRIX(mfma_f64_16x16x4f64, double, double, MfmaLayout<16, 4, 1>)
HIPTUNE_MATRIX(wmma_f32_16x16x16_f16_w32, _Float16, float, Gfx11Layout)
HIPTUNE_MATRIX(wmma_f32_16x16x16_bf16_w32, Bf16, float, Gfx11Layout)
HIPTUNE_MATRIX(wmma_f32_16x16x16_f16_w32_gfx12, _Float16, float, Gfx12Layout)
HIPTUNE_MATRIX(wmma_f32_16x16x16_bf16_w32_gfx12, Bf16, float, Gfx12Layout)
HIPTUNE_MATRIX(mma_m16n8k16_f16, _Float16, float, MmaLayout<16, 2>)
HIPTUNE_MATRIX(mma_m16n8k16_bf16, Bf16, float, MmaLayout<16, 2>)
HIPTUNE_MATRIX(mma_m16n8k8_tf32, Tf32, float, MmaLayout<8, 1>)
HIPTUNE_MATRIX(mma_m16n8k4_f64, double, double, MmaLayout<4, 1>)
HIPTUNE_MATRIX(mfma_i32_16x16x16i8, signed char, int, MfmaLayout<16, 16>)
HIPTUNE_MATRIX(mfma_i32_16x16x32_i8, signed char, int, MfmaLayout<16, 32>)
HIPTUNE_MATRIX(wmma_i32_16x16x16_iu8_w32, signed char, int, Gfx11Layout)
HIPTUNE_MATRIX(wmma_i32_16x16x16_iu8_w32_gfx12, signed char, int, Gfx12ByteLayout)
HIPTUNE_MATRIX(mma_m16n8k32_s8, signed char, int, MmaLayout<32, 4>)
HIPTUNE_MIXED(mfma_f32_16x16x32_fp8_fp8, E4m3Fnuz, E4m3Fnuz, float, MfmaLayout<16, 32>)
HIPTUNE_MIXED(mfma_f32_16x16x32_fp8_bf8, E4m3Fnuz, E5m2Fnuz, float, MfmaLayout<16, 32>)
HIPTUNE_MIXED(mfma_f32_16x16x32_bf8_fp8, E5m2Fnuz, E4m3Fnuz, float, MfmaLayout<16, 32>)
HIPTUNE_MIXED(mfma_f32_16x16x32_bf8_bf8, E5m2Fnuz, E5m2Fnuz, float, MfmaLayout<16, 32>)
HIPTUNE_MIXED(wmma_f32_16x16x16_fp8_fp8_w32_gfx12, E4m3, E4m3, float, Gfx12ByteLayout)
HIPTUNE_MIXED(wmma_f32_16x16x16_fp8_bf8_w32_gfx12, E4m3, E5m2, float, Gfx12ByteLayout)
HIPTUNE_MIXED(wmma_f32_16x16x16_bf8_fp8_w32_gfx12, E5m2, E4m3, float, Gfx12ByteLayout)
HIPTUNE_MIXED(wmma_f32_16x16x16_bf8_bf8_w32_gfx12, E5m2, E5m2, float, Gfx12ByteLayout)
HIPTUNE_MIXED(mma_m16n8k32_e4m3_e4m3, E4m3, E4m3, float, MmaLayout<32, 4>)
HIPTUNE_MIXED(mma_m16n8k32_e4m3_e5m2, E4m3, E5m2, float, MmaLayout<32, 4>)
HIPTUNE_MIXED(mma_m16n8k32_e5m2_e4m3, E5m2, E4m3, float, MmaLayout<32, 4>)
HIPTUNE_MIXED(mma_m16n8k32_e5m2_e5m2, E5m2, E5m2, float, MmaLayout<32, 4>)
#undef HIPTUNE_MATRIX
#undef HIPTUNE_MIXED

#line 1 "kernel.hip"
