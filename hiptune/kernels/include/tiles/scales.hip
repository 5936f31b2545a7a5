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

// Asks for the scales that a tile needs after its loop, so that they are cached by then. It takes TILE / 2 threads.
// Many requests for one address hold the cache up, so there are no more than there are scales.
template <class Source, int TILE>
DEVICE void prefetch_scales(const float* scales, const RowRun& tile, unsigned thread) {
    using Scales = typename Source::Scales;
    const unsigned row = thread / 2 * 4 + thread % 2;  // gates and values lie apart
    if constexpr (!SAME<Scales, void> && !VARIES_IN_DEPTH<Scales>)
        if (row < smaller(TILE, Scales::Rows::EXTENT)) prefetch_to_cache(&scale_at<Scales, TILE>(scales, tile, row, 0));
}
