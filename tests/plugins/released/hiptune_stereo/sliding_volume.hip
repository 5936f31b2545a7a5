// A stereo cost volume. A thread owns a run of VECTOR pixels in one row, at TILE_D disparities. For each channel it
// loads TILE_D + 2 * VECTOR values, and makes TILE_D * VECTOR multiply-adds from them.
// Constants: N, C, H, W, D (disparities), THREADS, VECTOR, TILE_D, UNROLL.

#include "memory.hip"

static_assert(W % VECTOR == 0 && TILE_D % VECTOR == 0, "a vector lies wholly inside a row, or wholly before it");
constexpr Index PLANE = Index(H) * W, RUNS = N * PLANE / VECTOR, TILES = ceil_div(D, TILE_D);
constexpr int WINDOW = TILE_D / VECTOR + 1;

KERNEL(THREADS, 1) sliding_volume(const T* left, const T* right, T* out) {
    await_earlier_launches();
    // Neighbouring blocks take the same pixels, so all but the first find them in the cache.
    const Index run = block_index() / TILES * THREADS + threadIdx.x, first_d = block_index() % TILES * TILE_D;
    if (run >= RUNS) return;
    const Index n = run * VECTOR / PLANE, pixel = run * VECTOR % PLANE, x = pixel % W;

    Vector<Acc, VECTOR> sums[TILE_D] = {};
#pragma unroll UNROLL
    for (int c = 0; c < C; ++c) {
        const Index offset = (n * C + c) * PLANE + pixel;
        const auto own = widen(load<VECTOR>(left + offset));
        Vector<Acc, VECTOR> window[WINDOW];
#pragma unroll
        for (int i = 0; i < WINDOW; ++i) {
            const Index back = first_d + TILE_D - i * VECTOR;
            window[i] = widen(load<VECTOR>(right + offset - back, back <= x));
        }
#pragma unroll
        for (int d = 0; d < TILE_D; ++d)
#pragma unroll
            for (int e = 0; e < VECTOR; ++e) {
                const int place = TILE_D - d + e;
                sums[d].at[e] += own.at[e] * window[place / VECTOR].at[place % VECTOR];
            }
    }

#pragma unroll
    for (int d = 0; d < TILE_D; ++d)
        if (first_d + d < D) store(out + (n * D + first_d + d) * PLANE + pixel, narrow<T>(sums[d]));
}
