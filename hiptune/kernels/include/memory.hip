// Vectors of elements: conversions, loads, stores and asynchronous copies.

#include "elements.hip"

template <class Element, int N> struct alignas(sizeof(Element) * N > 16 ? 16 : sizeof(Element) * N) Vector {
    Element at[N];

    DEVICE void operator+=(const Vector& other) {
#pragma unroll
        for (int e = 0; e < N; ++e) at[e] += other.at[e];
    }
};

template <class Element, int N> DEVICE Vector<Acc, N> widen(const Vector<Element, N>& values) {
    Vector<Acc, N> wide;
#if HIPTUNE_NVIDIA
    if constexpr (SAME<Element, Half> && N % 2 == 0) {  // one by one, each would first move to a register of its own
        const auto pairs = bit_cast<Vector<unsigned, N / 2>>(values);
#pragma unroll
        for (int e = 0; e < N; e += 2)
            asm("{\n.reg .f16 low, high;\nmov.b32 {low, high}, %2;\ncvt.f32.f16 %0, low;\ncvt.f32.f16 %1, high;\n}"
                : "=f"(wide.at[e]), "=f"(wide.at[e + 1]) : "r"(pairs.at[e / 2]));
        return wide;
    }
#endif
#pragma unroll
    for (int e = 0; e < N; ++e) wide.at[e] = widen(values.at[e]);
    return wide;
}

template <class Element, int N> DEVICE Vector<Element, N> narrow(const Vector<Acc, N>& values) {
#if HIPTUNE_NVIDIA && __CUDA_ARCH__ >= 800
    if constexpr ((SAME<Element, Half> || SAME<Element, BFloat16>) && N % 2 == 0) {  // one instruction rounds a pair
        Vector<unsigned, N / 2> pairs;
#pragma unroll
        for (int e = 0; e < N; e += 2) {
            const float low = values.at[e], high = values.at[e + 1];
            unsigned& pair = pairs.at[e / 2];
            if constexpr (SAME<Element, Half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
            else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        }
        return bit_cast<Vector<Element, N>>(pairs);
    } else
#endif
    {
        Vector<Element, N> rounded;
#pragma unroll
        for (int e = 0; e < N; ++e) narrow(values.at[e], rounded.at[e]);
        return rounded;
    }
}

// Memory moves as the widest built-in type, because compilers split a copied struct into its members.
#if HIPTUNE_NVIDIA
using Bytes8 = uint2;
using Bytes16 = uint4;
#else
using Bytes8 = unsigned __attribute__((vector_size(8)));
using Bytes16 = unsigned __attribute__((vector_size(16)));
#endif
template <int SIZE>
using Bytes = Choose<SIZE <= 2, Choose<SIZE == 1, unsigned char, unsigned short>,
                     Choose<SIZE == 4, unsigned, Choose<SIZE == 8, Bytes8, Bytes16>>>;

template <class Element> constexpr int WIDEST = 16 / sizeof(Element);

// Gives zeros, and reads nothing, unless `valid`. READ_ONLY goes through NVIDIA's texture cache, but not
// after an early start: a compiler may move such a load ahead of the wait for the launch that writes its data.
template <int N, bool READ_ONLY = false, class Element>
DEVICE Vector<Element, N> load(const Element* from, bool valid = true) {
    using Raw = Bytes<sizeof(Element) * N>;
    const Raw* source = reinterpret_cast<const Raw*>(from);
    Raw raw = {};
#if HIPTUNE_NVIDIA
    if (valid) raw = READ_ONLY && !EARLY_START ? __ldg(source) : *source;
#else
    if (valid) raw = *source;
#endif
    return bit_cast<Vector<Element, N>>(raw);
}

// Loads 16 bytes of a stream that is read only once: they take no room in the L1 cache, and their neighbours are
// asked for at the same time.
template <class Element> DEVICE Vector<Element, WIDEST<Element>> load_once(const Element* from, bool valid) {
    Bytes16 raw = {};
#if HIPTUNE_NVIDIA
    if (valid)
        asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(raw.x), "=r"(raw.y), "=r"(raw.z), "=r"(raw.w) : "l"(from));
#elif HIPTUNE_AMD
    if (valid) raw = __builtin_nontemporal_load(reinterpret_cast<const Bytes16*>(from));
#else
    if (valid) raw = *reinterpret_cast<const Bytes16*>(from);
#endif
    return bit_cast<Vector<Element, WIDEST<Element>>>(raw);
}

DEVICE void prefetch_to_cache(const void* address) {
#if HIPTUNE_NVIDIA
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// The same for a run of bytes. Its start and its size are multiples of 16.
DEVICE void prefetch_to_cache(const void* start, unsigned bytes) {
#if HIPTUNE_NVIDIA && __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#elif HIPTUNE_CPU  // reads both ends, so that a run outside its operand is a fault
    const volatile char* const run = static_cast<const char*>(start);
    (void)(run[0] + run[bytes - 1]);
#endif
}

template <int N, class Element> DEVICE void store(Element* to, const Vector<Element, N>& values) {
    using Raw = Bytes<sizeof(Element) * N>;
    *reinterpret_cast<Raw*>(to) = bit_cast<Raw>(values);
}

// A pointer to global memory that the compiler must keep as it is. NVIDIA's otherwise takes it apart, and puts
// it together again in 64 bits at every use.
template <class Element> DEVICE Element* pinned(Element* pointer) {
#if HIPTUNE_NVIDIA
    asm("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

// N consecutive values of a register array, as a vector and back.
template <int N, class Element> DEVICE Vector<Element, N> gather(const Element* registers) {
    Vector<Element, N> values;
#pragma unroll
    for (int e = 0; e < N; ++e) values.at[e] = registers[e];
    return values;
}

template <int N, class Element> DEVICE void scatter(Element* registers, const Vector<Element, N>& values) {
#pragma unroll
    for (int e = 0; e < N; ++e) registers[e] = values.at[e];
}

// Starts a copy from global to shared memory that passes no register, or a fill with zeros unless `valid`.
// The data is there once wait_for_copies() has let its group through. AMD devices are never asked for one.
template <int SIZE> DEVICE void copy_async(void* to, const void* from, bool valid) {
#if HIPTUNE_CPU
    hiptune_cpu::copy_async(to, from, SIZE, valid);
#elif HIPTUNE_NVIDIA
    const unsigned address = __cvta_generic_to_shared(to);
    const int size = valid ? SIZE : 0;
    if constexpr (SIZE == 16)  // only the widest copy may skip the L1 cache
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(size));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(SIZE), "r"(size));
#else
    static_assert(SIZE < 0, "this device has no asynchronous copy");
#endif
}

DEVICE void end_copy_group() {
#if HIPTUNE_CPU
    hiptune_cpu::commit_async();
#elif HIPTUNE_NVIDIA && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

template <int GROUPS_LEFT> DEVICE void wait_for_copies() {
#if HIPTUNE_CPU
    hiptune_cpu::wait_async(GROUPS_LEFT);
#elif HIPTUNE_NVIDIA && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS_LEFT) : "memory");
#endif
}
