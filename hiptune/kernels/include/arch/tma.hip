// Hopper's copy engine, which moves boxes of a tensor between global and shared memory.

#include "arch/hopper.hip"

struct alignas(64) TensorMap { unsigned long long opaque[16]; };

// A box's corner: five coordinates, the contiguous one first, then three offsets of a filter tap for im2col.
struct Corner { int at[8]; };

#if HIPTUNE_NVIDIA
// Each instruction has its own form for each rank. Operands 0 to 4 are the coordinates, and 5 to 7 the offsets.
#define BOX_COPY(TEXT)                                                                                             \
    asm volatile("cp.async.bulk.tensor." TEXT ::"r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4]),             \
                 "h"(short(c[5])), "h"(short(c[6])), "h"(short(c[7])), "l"(&map), "r"(shared), "r"(barrier),       \
                 "h"(short(3)) : "memory")
#define BOX_LOAD(RANK, MODE, CORNER, OFFSETS)                                                                      \
    if constexpr (TO_PAIR)                                                                                         \
        BOX_COPY(RANK ".shared::cluster.global" MODE ".mbarrier::complete_tx::bytes.multicast::cluster "           \
                      "[%9], [%8, {" CORNER "}], [%10]" OFFSETS ", %11;");                                         \
    else                                                                                                           \
        BOX_COPY(RANK ".shared::cluster.global" MODE ".mbarrier::complete_tx::bytes "                              \
                      "[%9], [%8, {" CORNER "}], [%10]" OFFSETS ";")
#define BOX_STORE(RANK, CORNER) BOX_COPY(RANK ".global.shared::cta.bulk_group [%8, {" CORNER "}], [%9];")

// With TO_PAIR, the box arrives in both blocks of the cluster, and counts on both their barriers.
template <int RANK, bool IM2COL, bool TO_PAIR>
DEVICE void load_box(const TensorMap& map, const Corner& corner, unsigned shared, unsigned barrier) {
    const int* const c = corner.at;
    if constexpr (IM2COL && RANK == 3) { BOX_LOAD("3d", ".im2col", "%0, %1, %2", ", {%5}"); }
    else if constexpr (IM2COL && RANK == 4) { BOX_LOAD("4d", ".im2col", "%0, %1, %2, %3", ", {%5, %6}"); }
    else if constexpr (IM2COL) { BOX_LOAD("5d", ".im2col", "%0, %1, %2, %3, %4", ", {%5, %6, %7}"); }
    else if constexpr (RANK == 2) { BOX_LOAD("2d", "", "%0, %1", ""); }
    else if constexpr (RANK == 3) { BOX_LOAD("3d", "", "%0, %1, %2", ""); }
    else if constexpr (RANK == 4) { BOX_LOAD("4d", "", "%0, %1, %2, %3", ""); }
    else { BOX_LOAD("5d", "", "%0, %1, %2, %3, %4", ""); }
}

template <int RANK> DEVICE void store_box(const TensorMap& map, const Corner& corner, unsigned shared) {
    const int* const c = corner.at;
    const unsigned barrier = 0;
    if constexpr (RANK == 2) BOX_STORE("2d", "%0, %1");
    else if constexpr (RANK == 3) BOX_STORE("3d", "%0, %1, %2");
    else if constexpr (RANK == 4) BOX_STORE("4d", "%0, %1, %2, %3");
    else BOX_STORE("5d", "%0, %1, %2, %3, %4");
    asm volatile("cp.async.bulk.commit_group;");
}

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Waits until at most LEFT of this thread's stores still need their shared memory.
template <int LEFT> DEVICE void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(LEFT) : "memory");
}
#endif
