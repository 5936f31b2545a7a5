// The first launch of a grouped product, of one block. No other kernel reads the offsets.
// Constants: GROUP_COUNT, GROUP_TILE_M, GROUP_THREADS.

#include "tiles/groups.hip"

KERNEL(GROUP_THREADS, 1) group_tiles(const int* offsets, GroupTiles* tiles, long long m) {
    await_earlier_launches();
    cut_row_tiles<GROUP_COUNT, GROUP_TILE_M, GROUP_THREADS>(offsets, tiles, m, shared_memory<int>());
}
