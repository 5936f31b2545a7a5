// Hides the differences between hipRTC, NVRTC and the CPU backend.
// Constants: Acc (the type of sums), Index (32 bits unless an offset needs 64).

#if defined(HIPTUNE_CPU)
#elif defined(__HIP_DEVICE_COMPILE__) || defined(__HIPCC_RTC__) || defined(__HIP__)
#define HIPTUNE_AMD 1
#else
#define HIPTUNE_NVIDIA 1
#endif

#define DEVICE __device__ __forceinline__
#define CONSTANT __host__ __device__ constexpr

// RESIDENT blocks should fit on a compute unit together, which caps a thread's registers. AMD reads a second bound as
// waves per SIMD instead. On CDNA, two leave a thread 256 registers, and only then does the compiler keep a matrix
// instruction's sums in ordinary registers, with no copies to and from the accumulation registers.
#if HIPTUNE_NVIDIA
#define KERNEL(THREADS, RESIDENT) extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
#elif defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define KERNEL(THREADS, RESIDENT) extern "C" __global__ void __launch_bounds__(THREADS, 2)
#else
#define KERNEL(THREADS, RESIDENT) extern "C" __global__ void __launch_bounds__(THREADS)
#endif

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Choose = typename Choice<FIRST, A, B>::Type;
template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;
template <class Type> constexpr bool UNKNOWN = false;  // for the assertion that ends a choice by type
using Unsigned = Choose<sizeof(Index) == 4, unsigned, unsigned long long>;  // divides faster than Index

CONSTANT long long ceil_div(long long a, long long b) { return (a + b - 1) / b; }
CONSTANT long long round_up(long long a, long long b) { return ceil_div(a, b) * b; }
CONSTANT long long common_divisor(long long a, long long b) { return b ? common_divisor(b, a % b) : a; }
template <class A, class B> CONSTANT auto smaller(A a, B b) { return a < b ? a : b; }
template <class A, class B> CONSTANT auto larger(A a, B b) { return a < b ? b : a; }

// Calls body(Int<0>), ..., body(Int<COUNT - 1>), for loops whose index is a template argument.
template <int I> struct Int { static constexpr int VALUE = I; };
template <int COUNT, int FIRST = 0, class Body> DEVICE void for_each_index(Body&& body) {
    if constexpr (FIRST < COUNT) {
        body(Int<FIRST>{});
        for_each_index<COUNT, FIRST + 1>(body);
    }
}

// A kernel that calls this before it touches global memory may be launched while the one before it is still ending,
// which hides some of the gap between them. Constant: EARLY_START.
// With the macro LETS_NEXT_START, the next launch need not wait for that end to start its blocks, which then wait here.
DEVICE void await_earlier_launches() {
#if HIPTUNE_NVIDIA
    if constexpr (EARLY_START) asm volatile("griddepcontrol.wait;" ::: "memory");
#if LETS_NEXT_START
    if constexpr (EARLY_START) asm volatile("griddepcontrol.launch_dependents;");
#endif
#endif
}

// Orders a warp's accesses to shared memory.
DEVICE void sync_warp() {
#if HIPTUNE_CPU
    char mine = 0, all[hiptune_cpu::WARP_SIZE];
    hiptune_cpu::warp_gather(&mine, all, 1);
#elif HIPTUNE_AMD
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#else
    __syncwarp();
#endif
}

// No instruction moves across this. AMD's scheduler would otherwise bring later loads forward until it spills.
DEVICE void schedule_barrier() {
#if HIPTUNE_AMD
    __builtin_amdgcn_sched_barrier(0);
#endif
}

// Makes AMD's compiler finish the sums here. It would otherwise put their arithmetic off until after later loads.
template <class Accumulators> DEVICE void pin_accumulators(Accumulators& sums) {
#if HIPTUNE_AMD
    Acc* const flat = reinterpret_cast<Acc*>(&sums);
#pragma unroll
    for (int i = 0; i < sizeof sums / sizeof(Acc); ++i) asm volatile("" : "+v"(flat[i]));
#endif
}

// AMD's compiler starts no work on the result before this point, such as taking apart what is still being loaded.
template <class Value> DEVICE Value from_here(Value value) {
#if HIPTUNE_AMD
    asm volatile("" : "+v"(value));
#endif
    return value;
}

// __syncthreads() should imply this, but AMD's compiler leaves it out where the stores are from a loop's previous pass
// and none are pending as the loop is entered.
DEVICE void wait_for_shared_stores() {
#if HIPTUNE_AMD
    asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory");
#endif
}

template <int LEVEL> DEVICE void set_priority() {
#if HIPTUNE_AMD
    __builtin_amdgcn_s_setprio(LEVEL);
#endif
}

// A grid too long for one dimension folds into two, so a kernel must ignore blocks past its last.
DEVICE Unsigned block_index() { return blockIdx.x + Unsigned(blockIdx.y) * gridDim.x; }

template <int X, int Y = 1, int Z = 1> DEVICE unsigned thread_index() {
    const unsigned thread = threadIdx.x + (Y > 1 ? X * threadIdx.y : 0) + (Z > 1 ? X * Y * threadIdx.z : 0);
#if !HIPTUNE_CPU
    __builtin_assume(thread < X * Y * Z);
#endif
    return thread;
}

template <class Element> DEVICE Element* shared_memory() {
#if HIPTUNE_CPU
    return reinterpret_cast<Element*>(hiptune_cpu::dynamic_shared());
#else
    extern __shared__ __attribute__((aligned(16))) unsigned char dynamic_shared[];
    return reinterpret_cast<Element*>(dynamic_shared);
#endif
}

// Where one launch serves several items, hands a block to the one that owns it. Job<Item> has BLOCKS and run().
template <template <class> class Job, class Item, class... Rest, class... Arguments>
DEVICE void run_block(List<Item, Rest...>, Unsigned block, Arguments... arguments) {
    constexpr Unsigned BLOCKS = Job<Item>::BLOCKS;
    if (block < BLOCKS) Job<Item>::run(block, arguments...);
    else if constexpr (sizeof...(Rest) > 0) run_block<Job>(List<Rest...>{}, block - BLOCKS, arguments...);
}
