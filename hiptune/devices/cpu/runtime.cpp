// Runs a grid's blocks on the calling core, with a fiber for each thread. kernel.h is its other half.
// device.py owns the cores and their memory, so this needs no system header.
//
// A warp runs as far as it can before the next one starts. That is the widest skew that barriers allow,
// so a missing barrier gives a wrong result in one of the two fiber orders.

#define EXPORT __attribute__((visibility("default")))

using Word = unsigned long long;
using Byte = unsigned char;

// Saves the callee-saved registers on this stack and its pointer in `from`, then resumes the stack `to`.
extern "C" void hiptune_switch(void** from, void* to);

#if defined(__x86_64__)
// Six registers, the address to resume at, and a word that aligns the stack as a call would.
constexpr int FRAME_WORDS = 8, RESUME_WORD = 6;
asm(R"(
  .pushsection .text
  .globl hiptune_switch
  .hidden hiptune_switch
  .p2align 4
hiptune_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int FRAME_WORDS = 20, RESUME_WORD = 11;
asm(R"(
  .pushsection .text
  .globl hiptune_switch
  .hidden hiptune_switch
  .p2align 4
hiptune_switch:
  sub sp, sp, #160
  stp x19, x20, [sp];       stp x21, x22, [sp, #16];  stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48];  stp x27, x28, [sp, #64];  stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96];    stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp];       ldp x21, x22, [sp, #16];  ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48];  ldp x27, x28, [sp, #64];  ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96];    ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .popsection
)");
#else
#error "The CPU backend runs on x86-64 and aarch64."
#endif

namespace hiptune_cpu {

struct Dim3 {
  unsigned x, y, z;
};
EXPORT __thread Dim3 threadIdx, blockIdx, blockDim, gridDim;

struct Exchange {
  Word values[64];
};

namespace {

constexpr int MAX_THREADS = 1024, MAX_ARGS = 32, MAX_COPIES = 1024, MAX_GATHER_BYTES = 64 * 1024;
constexpr int SHARED_ALIGNMENT = 1024, MAX_SHARED_BYTES = 64 * 1024;
constexpr Byte POISON = 0xFF;

// fibers.py places each argument where the calling convention wants it, and a callee ignores the surplus.
using Kernel = void (*)(...);

// Mirrored in fibers.py.
struct Grid {
  Kernel kernel;
  Word args[MAX_ARGS];
  Dim3 blocks, threads;
  int shared_bytes, warp_size, reverse, fixed_shared;
  double floats[8];
  Word next_block;  // shared by the cores
};

enum class State { READY, AT_WARP_BARRIER, AT_EXCHANGE, AT_BLOCK_BARRIER, RETURNED };

struct Fiber {
  void* stack;
  State state;
  Dim3 index;
  const void* mine;  // the arguments of warp_gather
  void* all;
  int bytes;
  int line;  // the arguments of warp_exchange
  Word value, mask;
  unsigned copies_issued, copies_landed, groups_committed;
};

struct Copy {
  void* to;
  const void* from;  // null for zeros
  int bytes;
  unsigned group;
};

// Only the pages that are touched take memory.
struct Core {
  const Grid* grid;
  Byte* shared;
  Fiber* running;
  void* scheduler;
  Fiber fibers[MAX_THREADS];
  Byte gathered[MAX_GATHER_BYTES];
  Exchange exchanged;
  Copy copies[MAX_COPIES][MAX_THREADS];
  // The odd size spreads the stacks' tops over the cache's sets. The compiler limits frames to half of it.
  alignas(64) Byte stacks[MAX_THREADS][HIPTUNE_CPU_STACK_BYTES + 320];
};

__thread Core* core;
// It has no guard page, so a block's writes are looked for in as much again past the end of its share.
alignas(SHARED_ALIGNMENT) __thread Byte fixed_shared_bytes[2 * MAX_SHARED_BYTES + SHARED_ALIGNMENT];

void yield(State state) {
  Fiber& fiber = *core->running;
  fiber.state = state;
  hiptune_switch(&fiber.stack, core->scheduler);
}

template <int... I> void call_kernel(const Grid& grid) {
  if constexpr (sizeof...(I) < MAX_ARGS) {
    call_kernel<I..., sizeof...(I)>(grid);
  } else {
    const double* f = grid.floats;
    grid.kernel(f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7], grid.args[I]...);
  }
}

void fiber_main() {
  call_kernel(*core->grid);
  yield(State::RETURNED);
}

Copy& copy_of_running_fiber(unsigned number) {
  return core->copies[number % MAX_COPIES][core->running - core->fibers];
}

void land_oldest_copy() {
  const Copy& copy = copy_of_running_fiber(core->running->copies_landed++);
  if (copy.from) {
    __builtin_memcpy(copy.to, copy.from, copy.bytes);
  } else {
    __builtin_memset(copy.to, 0, copy.bytes);
  }
}

// Functions that return `const char*` give what went wrong, or null.

const char* gather(Core& c, Fiber* lanes, int count, int bytes) {
  const int all_bytes = bytes * c.grid->warp_size;
  if (all_bytes > MAX_GATHER_BYTES) return "warp_gather was given too many bytes";
  __builtin_memset(c.gathered, POISON, all_bytes);
  for (int lane = 0; lane < count; ++lane) {
    if (lanes[lane].state == State::RETURNED) continue;
    if (lanes[lane].state != State::AT_WARP_BARRIER || lanes[lane].bytes != bytes) {
      return "the lanes of a warp wait at different barriers";
    }
    __builtin_memcpy(c.gathered + lane * bytes, lanes[lane].mine, bytes);
  }
  for (int lane = 0; lane < count; ++lane) {
    if (lanes[lane].state == State::RETURNED) continue;
    __builtin_memcpy(lanes[lane].all, c.gathered, all_bytes);
    lanes[lane].state = State::READY;
  }
  return nullptr;
}

// Lets one group of the `waiting` lanes exchange their values and go on.
void exchange(Core& c, Fiber* lanes, Word waiting) {
  Word chosen = 0;
  for (Word left = waiting; left;) {
    const Fiber& first = lanes[__builtin_ctzll(left)];
    Word group = 0;
    for (Word rest = left; rest; rest &= rest - 1) {
      const int lane = __builtin_ctzll(rest);
      group |= Word{lanes[lane].mask == first.mask && lanes[lane].line == first.line} << lane;
    }
    const bool complete = !(first.mask & waiting & ~group);
    if (complete || !chosen || first.line < lanes[__builtin_ctzll(chosen)].line) chosen = group;
    left = complete ? 0 : left & ~group;
  }
  for (int lane = 0; lane < 64; ++lane) {
    c.exchanged.values[lane] = chosen >> lane & 1 ? lanes[lane].value : ~Word{0};
    if (chosen >> lane & 1) lanes[lane].state = State::READY;
  }
}

// Runs a warp up to the next block barrier.
const char* run_warp(Core& c, Fiber* lanes, int count, int& threads_left) {
  for (State resumed = State::AT_BLOCK_BARRIER;; resumed = State::READY) {
    const Fiber* gathering = nullptr;
    Word exchanging = 0;
    for (int turn = 0; turn < count; ++turn) {
      const int lane = c.grid->reverse ? count - 1 - turn : turn;
      Fiber& fiber = lanes[lane];
      if (fiber.state == resumed) {
        c.running = &fiber;
        threadIdx = fiber.index;
        hiptune_switch(&c.scheduler, fiber.stack);
        if (fiber.state == State::RETURNED) --threads_left;
      }
      if (fiber.state == State::AT_WARP_BARRIER) gathering = &fiber;
      if (fiber.state == State::AT_EXCHANGE) exchanging |= Word{1} << lane;
    }
    if (exchanging) {
      exchange(c, lanes, exchanging);
    } else if (!gathering) {
      return nullptr;
    } else if (const char* fault = gather(c, lanes, count, gathering->bytes)) {
      return fault;
    }
  }
}

int start_fibers(Core& c) {
  const Dim3 size = c.grid->threads;
  int thread = 0;
  for (unsigned z = 0; z < size.z; ++z) {
    for (unsigned y = 0; y < size.y; ++y) {
      for (unsigned x = 0; x < size.x; ++x, ++thread) {
        Word* frame = reinterpret_cast<Word*>(c.stacks[thread] + sizeof c.stacks[0]) - FRAME_WORDS;
        frame[RESUME_WORD] = reinterpret_cast<Word>(&fiber_main);
        c.fibers[thread] = {frame, State::AT_BLOCK_BARRIER, {x, y, z}};
      }
    }
  }
  return thread;
}

const char* run_block(Core& c, Byte* shared_end) {
  const Grid& grid = *c.grid;
  __builtin_memset(c.shared, POISON, shared_end - c.shared);
  const int threads = start_fibers(c), warps = (threads + grid.warp_size - 1) / grid.warp_size;
  for (int threads_left = threads; threads_left;) {
    for (int turn = 0; turn < warps; ++turn) {
      const int first = (grid.reverse ? warps - 1 - turn : turn) * grid.warp_size;
      const int count = threads - first < grid.warp_size ? threads - first : grid.warp_size;
      if (const char* fault = run_warp(c, c.fibers + first, count, threads_left)) return fault;
    }
  }
  // Alignment leaves a gap before the guard page.
  Byte gap = POISON;
  for (const Byte* byte = c.shared + grid.shared_bytes; byte < shared_end; ++byte) gap &= *byte;
  return gap == POISON ? nullptr : "a block wrote past the end of its dynamic shared memory";
}

}  // namespace

EXPORT void block_barrier() { yield(State::AT_BLOCK_BARRIER); }

EXPORT void warp_gather(const void* mine, void* all, int bytes) {
  Fiber& fiber = *core->running;
  fiber.mine = mine;
  fiber.all = all;
  fiber.bytes = bytes;
  yield(State::AT_WARP_BARRIER);
}

EXPORT const Exchange& warp_exchange(Word value, Word mask, int line) {
  Fiber& fiber = *core->running;
  fiber.value = value;
  fiber.mask = mask;
  fiber.line = line;
  yield(State::AT_EXCHANGE);
  return core->exchanged;
}

EXPORT Byte* dynamic_shared() { return core->shared; }

EXPORT Byte* fixed_shared() { return fixed_shared_bytes; }

EXPORT void copy_async(void* to, const void* from, int bytes, bool valid) {
  Fiber& fiber = *core->running;
  if (fiber.copies_issued - fiber.copies_landed == MAX_COPIES) land_oldest_copy();
  // Hardware may write at any moment from now on, so a thread that still reads the old tile is wrong.
  __builtin_memset(to, POISON, bytes);
  copy_of_running_fiber(fiber.copies_issued++) = {to, valid ? from : nullptr, bytes, fiber.groups_committed};
}

EXPORT void commit_async() { ++core->running->groups_committed; }

EXPORT void wait_async(int groups_left_pending) {
  const Fiber& fiber = *core->running;
  while (fiber.copies_landed < fiber.copies_issued &&
         copy_of_running_fiber(fiber.copies_landed).group + groups_left_pending < fiber.groups_committed) {
    land_oldest_copy();
  }
}

extern "C" EXPORT Word hiptune_core_bytes() { return sizeof(Core); }

// Takes blocks from the grid until none is left. A guard page begins at `shared_end`.
extern "C" EXPORT const char* hiptune_run(Grid* grid, void* core_memory, Byte* shared_end) {
  Core& c = *(core = static_cast<Core*>(core_memory));
  c.grid = grid;
  c.shared = shared_end - (grid->shared_bytes + SHARED_ALIGNMENT - 1) / SHARED_ALIGNMENT * SHARED_ALIGNMENT;
  if (grid->fixed_shared) {
    c.shared = fixed_shared_bytes;
    shared_end = c.shared + 2 * grid->shared_bytes + SHARED_ALIGNMENT;
  }
  blockDim = grid->threads;
  const Dim3 size = gridDim = grid->blocks;
  const Word blocks = Word{size.x} * size.y * size.z;
  for (Word turn; (turn = __atomic_fetch_add(&grid->next_block, 1, __ATOMIC_RELAXED)) < blocks;) {
    const Word block = grid->reverse ? blocks - 1 - turn : turn;
    blockIdx = {unsigned(block % size.x), unsigned(block / size.x % size.y), unsigned(block / size.x / size.y)};
    if (const char* fault = run_block(c, shared_end)) return fault;
  }
  return nullptr;
}

}  // namespace hiptune_cpu

// Compilers call these where x86 has no instruction, and we link none of the libraries of ziglang's Clang.
#if defined(__x86_64__) && defined(__FLT16_MAX__)

extern "C" EXPORT _Float16 __truncdfhf2(double value) {
  const Word bits = __builtin_bit_cast(Word, value);
  const double size = __builtin_fabs(value);
  unsigned short half = size == size ? 0x7C00 : 0x7E00;
  if (size < 65520) {
    const int exponent = size < 0x1p-14 ? -14 : int(bits >> 52 & 0x7FF) - 1023;
    const double units = size * __builtin_bit_cast(double, Word(1023 + 10 - exponent) << 52);
    half = ((exponent + 14) << 10) + int(__builtin_rint(units));  // a carry moves on into the exponent
  }
  return __builtin_bit_cast(_Float16, static_cast<unsigned short>(half | (bits >> 48 & 0x8000)));
}

extern "C" EXPORT _Float16 __truncsfhf2(float value) { return __truncdfhf2(value); }

extern "C" EXPORT float __extendhfsf2(_Float16 value) {
  const unsigned bits = __builtin_bit_cast(unsigned short, value);
  const unsigned moved = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13;
  if ((bits & 0x7C00) == 0x7C00) return __builtin_bit_cast(float, moved | 0x7F800000);
  return __builtin_bit_cast(float, moved) * 0x1p112f;
}

#endif
