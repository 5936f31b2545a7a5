// Hopper's barriers and clusters. Addresses in shared memory are plain 32-bit numbers.

#include "memory.hip"

#if HIPTUNE_NVIDIA
// The swizzled tiles need this alignment.
DEVICE unsigned char* aligned_shared_memory() {
    extern __shared__ __attribute__((aligned(1024))) unsigned char aligned_shared[];
    return aligned_shared;
}

DEVICE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The same address in another block of the cluster.
DEVICE unsigned in_block(unsigned rank, unsigned address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

template <class Element> DEVICE Vector<Element, 4> load_from_cluster(unsigned address) {
    Bytes16 raw;
    asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(raw.x), "=r"(raw.y), "=r"(raw.z), "=r"(raw.w) : "r"(address) : "memory");
    return bit_cast<Vector<Element, 4>>(raw);
}

DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// Orders nothing but the creation of barriers, and so need not wait for memory.
DEVICE void start_cluster() { asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory"); }

template <int COUNT> DEVICE void sync_threads_of_role() { asm volatile("bar.sync 1, %0;" ::"n"(COUNT) : "memory"); }

// Through a shuffle, the compiler knows that the whole warp has this value.
DEVICE unsigned warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// The value that another of four neighbouring lanes holds.
DEVICE unsigned from_quad(unsigned value, unsigned member) { return __shfl_sync(~0u, value, member, 4); }

// True for one lane of a warp. Unlike a test of the lane's number, it lets the compiler keep uniform registers.
DEVICE bool is_elected() {
    unsigned elected;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(elected));
    return elected;
}

// Makes the writes to shared memory that this thread has made or waited for visible to the copy engine and to wgmma.
DEVICE void publish_to_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int COUNT> DEVICE void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// A phase ends once all arrivals, and all the bytes that they announced, are in.
struct Barrier {
    unsigned address;

    DEVICE void create(unsigned arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

    DEVICE void arrive_in_block(unsigned rank) const {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(rank, address)) : "memory");
    }

    DEVICE void arrive_and_announce(unsigned bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
    }

    // Arrives once this thread's asynchronous copies have landed.
    DEVICE void arrive_after_copies() const {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
    }

    // A new barrier acts as if a phase of parity 1 had just ended.
    DEVICE void wait(unsigned parity) const {
        asm volatile("{\n.reg .pred done;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra AGAIN;\n}" ::"r"(address), "r"(parity) : "memory");
    }
};
#endif
