// The table in which a grouped product finds its tiles, and how it is made from the offsets.

#include "memory.hip"

// Each group's rows are cut into row tiles, which follow this in memory. A row tile names its group, that group's rows,
// and the number of the group's first row tile.
struct alignas(16) GroupTiles {
    struct alignas(16) RowTile { int group, first_row, end_row, first_tile; };

    int count;

    DEVICE RowTile* row_tiles() { return reinterpret_cast<RowTile*>(this + 1); }
    DEVICE RowTile operator[](Unsigned i) const {
        return bit_cast<RowTile>(load<4>(reinterpret_cast<const int*>(this + 1 + i)));
    }
};

// For all the THREADS of one block, with an int of `shared` memory for each. Whatever the offsets are, each row tile
// lies within the m rows, and there are no more of them than offsets that never fall can need.
template <int GROUPS, int HEIGHT, int THREADS>
DEVICE void cut_row_tiles(const int* offsets, GroupTiles* tiles, long long m, int* shared) {
    constexpr int EACH = ceil_div(GROUPS, THREADS);  // neighbouring groups of one thread
    const int thread = threadIdx.x, first_group = thread * EACH, capacity = smaller(m / HEIGHT + GROUPS, m);
    int starts[EACH + 1], counts[EACH];
#pragma unroll
    for (int i = 0; i <= EACH; ++i) {
        const int before = smaller(first_group + i, GROUPS) - 1;
        starts[i] = before < 0 ? 0 : smaller(larger(offsets[before], 0), int(m));
    }
    long long own = 0, earlier = 0;
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        counts[i] = (unsigned(larger(starts[i + 1] - starts[i], 0)) + HEIGHT - 1) / HEIGHT;
        own += counts[i];
    }
    shared[thread] = smaller(own, capacity);
    __syncthreads();
#pragma unroll 16
    for (int other = 0; other < smaller(THREADS, GROUPS); ++other) earlier += other < thread ? shared[other] : 0;

    int next = smaller(earlier, capacity);
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const GroupTiles::RowTile tile = {first_group + i, starts[i], starts[i + 1], next};
        for (const int end = next + smaller(counts[i], capacity - next); next < end; ++next)
            tiles->row_tiles()[next] = tile;
    }
    if (thread == THREADS - 1) tiles->count = next;
}
