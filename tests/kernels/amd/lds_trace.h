// Notes where each thread of a block touches dynamic shared memory. It goes before a kernel for the CPU backend,
// which Clang then compiles with a call to these hooks at every load and store.

namespace lds_trace {

constexpr int SITES = 1024, VISITS = 8, THREADS = 512;  // mirrored in lds.py

// One load or store of the program, with the offsets of its first few visits by each thread.
struct Site {
  void* code;
  int bytes, writes;
  int visits[THREADS], offsets[VISITS][THREADS];
};
Site sites[SITES];

#define UNTRACED __attribute__((no_sanitize("coverage")))

UNTRACED void note(void* code, void* address, int bytes, bool writes) {
  const size_t offset = static_cast<unsigned char*>(address) - hiptune_cpu::dynamic_shared();
  if (offset >= TRACED_BYTES) return;
  size_t index = reinterpret_cast<size_t>(code) % SITES;
  for (int tries = 0; sites[index].code && sites[index].code != code; index = (index + 1) % SITES)
    if (++tries == SITES) __builtin_trap();
  Site& site = sites[index];
  site.code = code, site.bytes = bytes, site.writes = writes;
  const int visit = site.visits[threadIdx.x]++;
  if (visit < VISITS) site.offsets[visit][threadIdx.x] = offset;
}

// Stands in for a matrix instruction, to save time. The compiler must still read the operands.
template <class A, class B, class C> UNTRACED __attribute__((noinline)) C skip(A a, B b, C c) {
  asm volatile("" ::"r"(&a), "r"(&b), "r"(&c) : "memory");
  return c;
}

}  // namespace lds_trace

#define HOOK(name, bytes, writes)                                                             \
  extern "C" UNTRACED __attribute__((noinline)) void __sanitizer_cov_##name##bytes(void* at) { \
    lds_trace::note(__builtin_return_address(0), at, bytes, writes);                          \
  }
#define HOOKS(bytes) HOOK(load, bytes, false) HOOK(store, bytes, true)
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

extern "C" UNTRACED __global__ void copy_trace(lds_trace::Site* to) {
  for (const auto& site : lds_trace::sites)
    if (site.code) *to++ = site;
}
