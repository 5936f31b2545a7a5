// The fp32 scales of a quantized operand.
//
// They are a view with the operand's batch and rows. Its columns are the blocks of SCALE_BLOCK values of depth, or
// there is one if a scale holds for a whole row. Rows that share a scale are a digit whose stride is 0.

#include "tiles/product.hip"

constexpr int SCALE_BLOCK = 128;

template <class Values, class Scales_> struct Scaled : Values {
    using Scales = Scales_;
};

template <class Scales> constexpr bool VARIES_IN_DEPTH = Scales::Columns::EXTENT > 1;
template <> constexpr bool VARIES_IN_DEPTH<void> = false;

// The scale of the value at depth k, in row i of a tile of TILE rows. What lies past an end gets some scale that
// exists. Rows that share a scale share the load, wherever the tile's size shows that they do.
template <class Scales, int TILE>
DEVICE const float& scale_at(const float* scales, const RowRun& tile, unsigned i, Unsigned k) {
    using Rows = typename Scales::Rows;
    constexpr Unsigned ROWS = Rows::EXTENT, BLOCKS = Scales::Columns::EXTENT;
    Index row;
    if constexpr (RUN_TIME<Rows>) {
        row = row_place<Rows>(tile, tile.first + i).offset;
    } else if constexpr (Rows::splits(TILE)) {
        const Unsigned start = smaller(tile.first, Unsigned(round_up(ROWS, TILE) - TILE));
        row = (Rows::at(start) + Rows::template at<TILE>(i)).offset;
        if constexpr (ROWS % TILE != 0) row = smaller(row, Rows::at(ROWS - 1).offset);
    } else {
        row = Rows::at(smaller(tile.first + i, ROWS - 1)).offset;
    }
    const Place block = Scales::matrix(tile.batch) + Scales::Columns::at(smaller(k / SCALE_BLOCK, BLOCKS - 1));
    return scales[block.offset + row];
}

// Asks for the scales of a tile's depth from `first_k` to `last_k`, so that its loop finds them cached.
template <class Source, int TILE, int THREADS>
DEVICE void prefetch_scales(const float* scales, const RowRun& tile, Unsigned first_k, Unsigned last_k, unsigned thread) {
    using Scales = typename Source::Scales;
    constexpr Unsigned SECTOR_K = 32 / sizeof(float) * SCALE_BLOCK;
    if constexpr (VARIES_IN_DEPTH<Scales>) {
#pragma unroll 1
        for (unsigned row = thread; row < TILE; row += THREADS)
#pragma unroll 1
            for (Unsigned k = first_k; k < last_k + SECTOR_K; k += SECTOR_K)
                prefetch_to_cache(&scale_at<Scales, TILE>(scales, tile, row, smaller(k, last_k)));
    } else if constexpr (!SAME<Scales, void>) {
        static_assert(2 * THREADS >= TILE);
        const unsigned row = thread / 2 * 4 + thread % 2;  // gates and values lie apart
        if (row < TILE) prefetch_to_cache(&scale_at<Scales, TILE>(scales, tile, row, 0));
    }
}
