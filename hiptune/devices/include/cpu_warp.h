// Shuffles and votes on the CPU. HIP's forms meet the lanes that wait on the same line of the source, and CUDA's
// meet the lanes of their mask.

constexpr int warpSize = hiptune_cpu::WARP_SIZE;

namespace hiptune {

using Lanes = unsigned long long;
constexpr int ANY_LINE = 1 << 30;

// `choose` gives the lane to read, from this one's place in its group of `width`. Outside the group, it reads its own.
template <class T, class Choose> T shuffle(T value, int width, Lanes mask, int line, Choose choose) {
  static_assert(sizeof value <= 8, "a shuffle moves at most 8 bytes");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  const int lane = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
  const int first = lane / width * width, source = choose(lane - first, first);
  const hiptune_cpu::Exchange& met = hiptune_cpu::warp_exchange(bits, mask, line);
  if (source >= -first && source < width) __builtin_memcpy(&value, &met.values[first + source], sizeof value);
  return value;
}

inline Lanes ballot(bool vote, Lanes mask, int line) {
  const hiptune_cpu::Exchange& met = hiptune_cpu::warp_exchange(vote, mask, line);
  Lanes votes = 0;
  for (int lane = 0; lane < warpSize; ++lane) votes |= Lanes{met.values[lane] == 1} << lane;
  return votes;
}

}  // namespace hiptune

#define HIPTUNE_SHUFFLE(name, source)                                                                            \
  template <class T> T name(T value, int by, int width = warpSize, int line = __builtin_LINE()) {                \
    return hiptune::shuffle(value, width, ~0ULL, line, [=](int lane, int first) { return source; });             \
  }                                                                                                              \
  template <class T> T name##_sync(unsigned mask, T value, int by, int width = warpSize) {                       \
    return hiptune::shuffle(value, width, mask, hiptune::ANY_LINE, [=](int lane, int first) { return source; }); \
  }
HIPTUNE_SHUFFLE(__shfl, by & (width - 1))
HIPTUNE_SHUFFLE(__shfl_up, lane < by ? lane : lane - by)
HIPTUNE_SHUFFLE(__shfl_down, lane + by)
HIPTUNE_SHUFFLE(__shfl_xor, ((first + lane) ^ by) - first)

inline hiptune::Lanes __ballot(int vote, int line = __builtin_LINE()) { return hiptune::ballot(vote, ~0ULL, line); }
inline int __any(int vote, int line = __builtin_LINE()) { return __ballot(vote, line) != 0; }
inline int __all(int vote, int line = __builtin_LINE()) { return __ballot(!vote, line) == 0; }

inline unsigned __ballot_sync(unsigned mask, int vote) { return hiptune::ballot(vote, mask, hiptune::ANY_LINE); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline unsigned __activemask(int line = __builtin_LINE()) { return __ballot(1, line); }
inline void __syncwarp(unsigned mask = ~0U) { __ballot_sync(mask, 0); }
