// Sorts the pairs by expert, in one launch whose blocks need nothing from each other.
//
// Each expert's block reads all the indices. The pairs of earlier experts tell it where its own rows start. A further
// block numbers the pairs of no expert, and the first two each cut all the groups into one product's tiles.
// Constants: SORT_THREADS, SORT_BATCH, UP_TILE_M, DOWN_TILE_M.

#include "tiles/groups.hip"
#include "tiles/pairs.hip"

using WarpsPairs = PairRun<SORT_BATCH>;
constexpr int SORT_WARPS = SORT_THREADS / WARP_SIZE;

// A count is the same in whatever order it is made.
DEVICE void count_in_shared(int* counter) {
#if HIPTUNE_CPU
    ++*counter;  // a block's fibers take turns
#else
    atomicAdd(counter, 1);
#endif
}

// Leaves the end of each expert's rows in `ends`. `scratch` has an int for each thread.
DEVICE void find_ends(const WarpsPairs& run, int* ends, int* scratch) {
    constexpr int EACH = ceil_div(EXPERTS, SORT_THREADS);
    const int thread = threadIdx.x, first = thread * EACH, last = smaller(first + EACH, EXPERTS);
    for (int expert = first; expert < last; ++expert) ends[expert] = 0;
    __syncthreads();
    run.each([=](int, unsigned expert) { if (expert < EXPERTS) count_in_shared(ends + expert); });
    __syncthreads();
    int own = 0, end = 0;
    for (int expert = first; expert < last; ++expert) own += ends[expert];
    scratch[thread] = own;
    __syncthreads();
#pragma unroll 16
    for (int other = 0; other < smaller(SORT_THREADS, EXPERTS); ++other) end += other < thread ? scratch[other] : 0;
    for (int expert = first; expert < last; ++expert) ends[expert] = end += ends[expert];
    __syncthreads();
}

// `tokens` gets the token of each row, and `places` the row of each pair, or -1.
KERNEL(SORT_THREADS, 1)
sort_pairs(const int* indices, int* tokens, int* places, GroupTiles* up_tiles, GroupTiles* down_tiles, long long m) {
    await_earlier_launches();
    const int pairs = m * TOP_K, warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    const int share = (unsigned(pairs) + SORT_THREADS - 1) / SORT_THREADS * WARP_SIZE;
    const WarpsPairs run = {indices, warp * share, smaller((warp + 1) * share, pairs), lane};
    int* const shared = shared_memory<int>();
    if (blockIdx.x < 2) {
        int* const ends = shared + SORT_THREADS;
        find_ends(run, ends, shared);
        if (blockIdx.x == 0) cut_row_tiles<EXPERTS, UP_TILE_M, SORT_THREADS>(ends, up_tiles, pairs, shared);
        else cut_row_tiles<EXPERTS, DOWN_TILE_M, SORT_THREADS>(ends, down_tiles, pairs, shared);
        return;
    }
    const unsigned expert = blockIdx.x - 2;
    const WarpsPairs::Census census = run.census(expert);
    if (lane == 0) shared[warp] = census.before, shared[SORT_WARPS + warp] = census.own;
    __syncthreads();
    int first_row = 0;
#pragma unroll
    for (int other = 0; other < SORT_WARPS; ++other)
        first_row += shared[other] + (other < warp ? shared[SORT_WARPS + other] : 0);
    if (census.own == 0) return;
    run.number(expert, first_row, [=](int pair, int row) {
        tokens[row] = pair / TOP_K;
        places[pair] = expert < EXPERTS ? row : -1;
    });
}
