// Stands in for a Hopper GPU under a host compiler: clusters, barriers, the copy engine and wgmma, as the PTX
// manual describes them. It tests the Hopper loop's logic, not our reading of that manual.
//
// This goes before every kernel, so it includes nothing. hopper_double.cpp is its other half.

#define HIPTUNE_CPU 1
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Dim3 { unsigned x, y, z; };
extern Dim3 threadIdx, blockIdx, gridDim;

#define MATH(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
MATH(erf) MATH(exp) MATH(fabs) MATH(tanh)
#undef MATH

namespace gpu {

constexpr unsigned DEPTH_BYTES = 32;  // of one wgmma

// One thread's part of a wgmma.
struct Product {
    void (*multiply)(const Product&);
    unsigned long long a, b;
    void* sums;
    bool adds;
    const void* fragment;  // in place of `a`
};

// `sizes` are the blocks, the block's x and y, the cluster's blocks and the shared bytes. Gives any fault.
const char* launch(void (*kernel)(void**), void** args, const unsigned* sizes);
unsigned char* at(unsigned address, unsigned size);
void sync_role(unsigned threads);
void load_box(const void* map, int rank, bool im2col, bool to_pair, const int* corner, unsigned to, unsigned barrier);
void store_box(const void* map, int rank, const int* corner, unsigned from);
void wait_for_stores(unsigned left);
void queue(const Product& product);
void wait_for_products(unsigned left);
// The same product of a lane of this warp.
const Product& of_lane(const Product& product, unsigned lane);
// The DEPTH_BYTES of a row of the tile that a descriptor names, whose elements have this size.
void read_row(unsigned long long tile, bool transposed, unsigned row, unsigned size, void* elements);

template <class Value> Value read(const void* bytes) {
    Value value;
    __builtin_memcpy(&value, bytes, sizeof value);
    return value;
}

template <class... Parameters> void call(void (*kernel)(Parameters...), void** args) {
    struct InOrder {  // braces evaluate from left to right
        InOrder(void (*kernel)(Parameters...), const Parameters&... values) { kernel(values...); }
    };
    InOrder{kernel, read<Parameters>(*args++)...};
}

}  // namespace gpu

namespace hiptune_cpu {
constexpr int WARP_SIZE = 32;
unsigned char* dynamic_shared();
void warp_gather(const void*, void*, int);
void copy_async(void* to, const void* from, int size, bool valid);
void commit_async();
void wait_async(int groups_left);
}  // namespace hiptune_cpu

void __syncthreads();

// What hopper.hip, tma.hip and wgmma.hip define on the real device.

template <class Element, int N> struct Vector;
inline unsigned char* aligned_shared_memory() { return hiptune_cpu::dynamic_shared(); }
unsigned in_block(unsigned rank, unsigned address);
unsigned shared_address(const void* pointer);
template <class Element> Vector<Element, 4> load_from_cluster(unsigned address) {
    return *(Vector<Element, 4>*)gpu::at(address, 16);
}
void sync_cluster();
inline void start_cluster() { sync_cluster(); }
template <int COUNT> void sync_threads_of_role() { gpu::sync_role(COUNT); }
inline unsigned warp_index() { return threadIdx.x / 32; }
inline unsigned from_quad(unsigned value, unsigned member) {
    unsigned all[32];
    hiptune_cpu::warp_gather(&value, all, sizeof value);
    return all[threadIdx.x % 32 / 4 * 4 + member % 4];
}
inline bool is_elected() { return threadIdx.x % 32 == 0; }
inline void publish_to_copy_engine() {}
template <int> void give_registers() {}
template <int> void take_registers() {}

struct Barrier {
    unsigned address;

    void create(int arrivals) const;
    void arrive() const;
    void arrive_in_block(unsigned rank) const;
    void arrive_after_copies() const;
    void arrive_and_announce(int bytes) const;
    void wait(int parity) const;
};

template <int RANK, bool IM2COL, bool TO_PAIR, class Map, class Corner>
void load_box(const Map& map, const Corner& corner, unsigned to, unsigned barrier) {
    gpu::load_box(&map, RANK, IM2COL, TO_PAIR, corner.at, to, barrier);
}

template <int RANK, class Map, class Corner> void store_box(const Map& map, const Corner& corner, unsigned from) {
    gpu::store_box(&map, RANK, corner.at, from);
}

template <int LEFT> void wait_for_stores() { gpu::wait_for_stores(LEFT); }
template <class Map> void prefetch(const Map&) {}
template <class Sums> void fence_accumulators(Sums&) {}
void begin_wgmma_group();
inline void end_wgmma_group() {}
template <int LEFT> void wait_for_wgmma() { gpu::wait_for_products(LEFT); }

// Defined by hopper_double.py, after the kernel's types.
extern const int instruction_depth;
void row_of_a(unsigned long long tile, unsigned row, float* values);
void row_of_b(unsigned long long tile, unsigned row, float* values);
float value_of_fragment(const void* fragment, unsigned index);
float kept_by_the_unit(float sum);

template <class Sum, int COUNT> void multiply_tiles(const gpu::Product& product) {
    const unsigned thread = threadIdx.x % 128;
    float left[2][gpu::DEPTH_BYTES], right[gpu::DEPTH_BYTES];
    for (unsigned half = 0; half < 2; ++half) {
        if (!product.fragment) row_of_a(product.a, thread / 32 * 16 + half * 8 + thread % 32 / 4, left[half]);
        for (unsigned k = 0; product.fragment && k < 16; ++k) {
            const void* const fragment = gpu::of_lane(product, thread % 32 / 4 * 4 + k % 8 / 2).fragment;
            left[half][k] = value_of_fragment(fragment, k / 8 * 4 + half * 2 + k % 2);
        }
    }
    for (unsigned e = 0; e < 2 * COUNT; ++e) {
        row_of_b(product.b, e / 2 * 8 + thread % 4 * 2 + e % 2, right);
        for (unsigned half = 0; half < 2; ++half) {
            Sum& held = ((Vector<Sum, 4>*)product.sums)[e / 2].at[2 * half + e % 2];
            Sum sum = product.adds ? held : 0;
            for (int k = 0; k < instruction_depth; ++k) sum += Sum(left[half][k] * right[k]);
            held = Sum(0.5) != 0 ? Sum(kept_by_the_unit(sum)) : sum;
        }
    }
}

template <class Sum, int COUNT>
void wgmma(unsigned long long a, unsigned long long b, Vector<Sum, 4> (&sums)[COUNT], bool adds = true) {
    gpu::queue({multiply_tiles<Sum, COUNT>, a, b, sums, adds});
}

template <int COUNT> void wgmma(const Vector<unsigned, 4>& a, unsigned long long b, Vector<float, 4> (&sums)[COUNT]) {
    gpu::queue({multiply_tiles<float, COUNT>, 0, b, sums, true, &a});
}
