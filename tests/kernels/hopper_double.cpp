// The machine behind hopper_double.h. It is the same for every kernel, so it is compiled once.
//
// Asynchronous work happens at the worst moment: a load at once, and wgmma and stores only at their wait.

#include <ucontext.h>

#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "hopper_double.h"

Dim3 threadIdx, blockIdx, gridDim;

namespace gpu {

constexpr unsigned RANK_STEP = 1 << 24;
using Work = std::function<void()>;

struct Thread {
    ucontext_t context;
    Dim3 index, block;
    unsigned rank, number;
    bool done = false;
    std::function<bool()> ready;
    std::deque<Work> stores, copies;
    std::deque<std::vector<Product>> products;
    const void* offered;  // to its warp
};
struct Phase { int arrivals, pending, bytes, parity; };

ucontext_t scheduler;
Thread* self;
unsigned block_threads, cluster_blocks;
std::vector<std::vector<unsigned char>> shared;
std::map<std::pair<int, int>, std::pair<unsigned, unsigned>> meetings;  // those who wait, and the round
std::map<unsigned, Phase> phases;
std::vector<unsigned> running;  // the threads of each block
const char* fault;

void fail(const char* cause) {
    fault = cause;
    setcontext(&scheduler);
}

void wait_until(std::function<bool()> ready) {
    self->ready = ready;
    if (!ready()) swapcontext(&self->context, &scheduler);
}

void meet(int scope, int name, unsigned count) {
    auto& meeting = meetings[{scope, name}];
    const unsigned round = meeting.second;
    if (++meeting.first == count) meeting = {0, round + 1};
    wait_until([&meeting, round] { return meeting.second != round; });
}

void sync_lanes() { meet(self->rank, 2 + self->number / 32, 32); }
Thread& thread_of_lane(unsigned lane) { return (self - self->number % 32)[lane]; }

unsigned char* at(unsigned address, unsigned size) {
    auto& memory = shared.at(address / RANK_STEP);
    if (address % RANK_STEP + size > memory.size() || !running[address / RANK_STEP])
        fail("an access outside shared memory");
    return memory.data() + address % RANK_STEP;
}

void count(unsigned address, int arrivals, int bytes) {
    Phase& phase = phases.at(address);
    if (running.at(address / RANK_STEP) == 0) fail("an arrival in a block that has ended");
    phase.pending -= arrivals, phase.bytes += bytes;
    if (phase.pending < 0) fail("too many arrivals");
    if (!phase.pending && !phase.bytes) phase.pending = phase.arrivals, phase.parity ^= 1;
}

unsigned swizzled(unsigned address, unsigned line_bytes) { return address ^ address / 128 % (line_bytes / 16) * 16; }

// What hopper_double.py puts in a tensor map's place. The walk's arrays leave out the channels. A box with a
// `pair_axis` takes two lines along axis 1 for each step along that one.
struct Map {
    unsigned char* data;
    long long strides[5];
    int extents[5];
    short box[2], size, tf32, pair_axis, lower[3], upper[3], steps[3];
};

// Calls visit(address in shared memory, element or null) for each element of a box.
template <class Visit>
void each_element(const Map& map, int rank, bool im2col, const int* corner, unsigned first, Visit visit) {
    if (first % 128) fail("a misaligned box");
    int place[5], line_bytes = map.box[0] * map.size;
    std::memcpy(place, corner, sizeof place);
    for (int line = 0; line < map.box[1]; ++line) {
        for (int e = 0; e < map.box[0]; ++e) {
            unsigned char* element = map.data;
            bool inside = true;
            for (int d = 0; d < rank; ++d) {
                const int index = place[d] + (d == 0 ? e : im2col && d < rank - 1 ? corner[4 + d] : 0);
                inside &= index >= 0 && index < map.extents[d];
                element += index * map.strides[d];
            }
            visit(swizzled(first + line * line_bytes + e * map.size, line_bytes), inside ? element : nullptr);
        }
        int d = 1;
        for (; im2col && d < rank - 1; ++d) {
            if ((place[d] += map.steps[d - 1]) < map.extents[d] + map.upper[d - 1]) break;
            place[d] = map.lower[d - 1];
        }
        if (!im2col || d == rank - 1) ++place[d];
        if (map.pair_axis && line % 2) place[1] -= 2, ++place[map.pair_axis];
    }
}

void run_cluster(const Work& kernel, unsigned first_block, const Dim3& block, unsigned shared_bytes) {
    constexpr unsigned STACK = 1 << 15;
    static std::vector<char> stacks;
    static const Work* body;
    std::vector<Thread> threads(cluster_blocks * block_threads);
    body = &kernel, stacks.resize(threads.size() * STACK), meetings.clear(), phases.clear();
    running.assign(cluster_blocks, block_threads);
    shared.assign(cluster_blocks, std::vector<unsigned char>(shared_bytes, 0xFF));
    for (unsigned i = 0; i < threads.size(); ++i) {
        Thread& thread = threads[i];
        thread.rank = i / block_threads, thread.number = i % block_threads;
        thread.index = {thread.number % block.x, thread.number / block.x, 0},
        thread.block = {first_block + thread.rank, 0, 0};
        getcontext(&thread.context);
        thread.context.uc_stack = {&stacks[i * STACK], 0, STACK}, thread.context.uc_link = &scheduler;
        makecontext(&thread.context, +[] { (*body)(), self->done = true, --running[self->rank]; }, 0);
    }
    for (bool moved = true; std::exchange(moved, false);) {
        for (Thread& thread : threads) {
            if (fault || thread.done || (thread.ready && !thread.ready())) continue;
            self = &thread, threadIdx = thread.index, blockIdx = thread.block, moved = true;
            swapcontext(&scheduler, &thread.context);
        }
    }
    for (const Thread& thread : threads)
        if (!fault && (!thread.done || !thread.stores.empty() || !thread.copies.empty()))
            fault = "a deadlock, or a copy that outlives its block";
}

const char* launch(void (*kernel)(void**), void** args, const unsigned* sizes) {
    gridDim = {sizes[0], 1, 1}, block_threads = sizes[1] * sizes[2], cluster_blocks = sizes[3];
    const Work body = [&] { kernel(args); };
    for (unsigned block = 0; block < sizes[0] && !fault; block += cluster_blocks)
        run_cluster(body, block, {sizes[1], sizes[2], 1}, sizes[4]);
    return fault;
}

void sync_role(unsigned threads) { meet(self->rank, 1, threads); }

void load_box(const void* opaque, int rank, bool im2col, bool to_pair, const int* corner, unsigned to,
              unsigned barrier) {
    const Map& map = *(const Map*)opaque;
    for (unsigned block = to_pair ? 0 : self->rank; block <= (to_pair ? 1 : self->rank); ++block) {
        each_element(map, rank, im2col, corner, in_block(block, to), [&](unsigned address, const void* element) {
            unsigned bits = 0;
            if (element) std::memcpy(&bits, element, map.size);
            if (map.tf32) bits = (bits + 0x1000) & ~0x1fffu;
            std::memcpy(at(address, map.size), &bits, map.size);
        });
        count(in_block(block, barrier), 0, -map.box[0] * map.box[1] * map.size);
    }
}

void store_box(const void* opaque, int rank, const int* corner, unsigned from) {
    self->stores.push_back([map = *(const Map*)opaque, corner = *(const std::array<int, 5>*)corner, rank, from] {
        each_element(map, rank, false, corner.data(), from, [&](unsigned address, void* element) {
            if (element) std::memcpy(element, at(address, map.size), map.size);
        });
    });
}

void wait_for_stores(unsigned left) {
    for (auto& stores = self->stores; stores.size() > left; stores.pop_front()) stores.front()();
}

void queue(const Product& product) { self->products.back().push_back(product); }

void wait_for_products(unsigned left) {
    for (auto& groups = self->products; groups.size() > left; groups.pop_front()) {
        if (groups.front().at(0).fragment) sync_lanes();
        for (const Product& product : groups.front()) product.multiply(product);
        sync_lanes();
    }
}

const Product& of_lane(const Product& product, unsigned lane) {
    return thread_of_lane(lane).products.at(0).at(&product - self->products.front().data());
}

void read_row(unsigned long long tile, bool transposed, unsigned row, unsigned size, void* elements) {
    const unsigned line_bytes = 256 >> (tile >> 62), leading = (tile >> 16 & 0x3fff) * 16;
    const unsigned stride = (tile >> 32 & 0x3fff) * 16;
    const unsigned run = transposed ? size : 16;  // bytes that no swizzle parts
    for (unsigned byte = 0; byte < DEPTH_BYTES; byte += run) {
        const unsigned line = transposed ? byte / size : row, across = transposed ? row * size : byte;
        const unsigned offset =
            line / 8 * stride + line % 8 * line_bytes + across / line_bytes * leading + across % line_bytes;
        const unsigned address = in_block(self->rank, swizzled((tile & 0x3fff) * 16 + offset, line_bytes));
        std::memcpy((char*)elements + byte, at(address, run), run);
    }
}

}  // namespace gpu

namespace hiptune_cpu {
unsigned char* dynamic_shared() { return gpu::shared[gpu::self->rank].data(); }
void warp_gather(const void* own, void* all, int size) {
    gpu::self->offered = own;
    gpu::sync_lanes();
    for (int lane = 0; lane < 32; ++lane)
        std::memcpy((char*)all + lane * size, gpu::thread_of_lane(lane).offered, size);
    gpu::sync_lanes();
}
void copy_async(void* to, const void* from, int size, bool valid) {
    std::memset(to, 0xFF, size);  // what was there is gone at once, and the data comes late
    gpu::self->copies.push_back([=] { valid ? std::memcpy(to, from, size) : std::memset(to, 0, size); });
}
void commit_async() {}
void wait_async(int groups_left) {
    if (groups_left) gpu::fail("a wait for only some copies, which this double cannot tell apart");
    for (const gpu::Work& copy : std::exchange(gpu::self->copies, {})) copy();
}
}  // namespace hiptune_cpu

void __syncthreads() { gpu::meet(gpu::self->rank, 0, gpu::block_threads); }

unsigned in_block(unsigned rank, unsigned address) { return rank * gpu::RANK_STEP + address % gpu::RANK_STEP; }
unsigned shared_address(const void* pointer) {
    return in_block(gpu::self->rank, (const unsigned char*)pointer - hiptune_cpu::dynamic_shared());
}
void sync_cluster() { gpu::meet(-1, 0, gpu::cluster_blocks * gpu::block_threads); }
void begin_wgmma_group() { gpu::self->products.emplace_back(); }

void Barrier::create(int arrivals) const { gpu::at(address, 8), gpu::phases[address] = {arrivals, arrivals, 0, 0}; }
void Barrier::arrive() const { gpu::count(address, 1, 0); }
void Barrier::arrive_in_block(unsigned rank) const { gpu::count(in_block(rank, address), 1, 0); }
void Barrier::arrive_after_copies() const { hiptune_cpu::wait_async(0), arrive(); }
void Barrier::arrive_and_announce(int bytes) const { gpu::count(address, 1, bytes); }
void Barrier::wait(int parity) const {
    gpu::wait_until([&phase = gpu::phases.at(address), parity] { return phase.parity != parity; });
}
