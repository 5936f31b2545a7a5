// Promotion: moves a matrix unit's sums of 8-bit products into ordinary accumulators, and scales them on the way.
//
// A loop promotes after each block of depth if scales change from block to block, or if fp8 sums must not stay in the
// unit's narrow accumulator. Scales that hold for the whole depth are applied once, after the loop.
// Constant: PROMOTES, which says whether a loop promotes.

#include "arch/matrix.hip"
#include "tiles/scales.hip"

enum Side { OF_ROWS, OF_COLUMNS };
enum Extent { OF_BLOCK, OF_DEPTH };

// The scales of a lane's sums in COUNT fragments along one side. Those that are absent, or of the other extent, are 1.
template <class I, class Source, int COUNT, Side SIDE, Extent EXTENT, int STEP = SIDE == OF_ROWS ? I::M : I::N>
struct FragmentScales {
    using Scales = typename Source::Scales;
    static constexpr bool PRESENT = !SAME<Scales, void> && VARIES_IN_DEPTH<Scales> == (EXTENT == OF_BLOCK);

    float at[COUNT][I::D_SLOTS];  // the compiler merges those that are the same

    FragmentScales() = default;

    // Fragments are STEP apart, from `offset` on in a tile of COUNT * STEP rows.
    DEVICE FragmentScales(const float* scales, const RowRun& tile, Unsigned k, unsigned lane, unsigned offset = 0) {
#pragma unroll
        for (int slot = 0; slot < COUNT * I::D_SLOTS; ++slot) {
            const int f = slot / I::D_SLOTS, e = slot % I::D_SLOTS;
            const Cell cell = I::d_cell(lane, e);
            const unsigned i = offset + f * STEP + (SIDE == OF_ROWS ? cell.row : cell.column);
            if constexpr (PRESENT) at[f][e] = scale_at<Scales, COUNT * STEP>(scales, tile, i, k);
            else at[f][e] = 1;
        }
    }
};

// Adds a block's sums to a fragment of accumulators.
template <class Sum, int SLOTS>
DEVICE void promote(Vector<Acc, SLOTS>& sums, const Vector<Sum, SLOTS>& block, const float* of_rows,
                    const float* of_columns) {
#pragma unroll
    for (int e = 0; e < SLOTS; ++e) sums.at[e] += block.at[e] * (of_rows[e] * of_columns[e]);
}

// The same for a grid of fragments, which it leaves at zero for the next block.
template <class Finished, class Block, int ROWS, int COLUMNS, class RowScales, class ColumnScales>
DEVICE void promote_all(Finished (&sums)[ROWS][COLUMNS], Block (&block)[ROWS][COLUMNS], const RowScales& of_rows,
                        const ColumnScales& of_columns) {
#pragma unroll
    for (int f = 0; f < ROWS * COLUMNS; ++f) {
        const int i = f / COLUMNS, j = f % COLUMNS;
        promote(sums[i][j], block[i][j], of_rows.at[i], of_columns.at[j]);
        block[i][j] = {};
    }
}

// The finished sums of a grid of fragments. `totals` may be the same array.
template <class Sum, int SLOTS, int ROWS, int COLUMNS, class RowScales, class ColumnScales>
DEVICE void scale_totals(Vector<Acc, SLOTS> (&sums)[ROWS][COLUMNS], const Vector<Sum, SLOTS> (&totals)[ROWS][COLUMNS],
                         const RowScales& of_rows, const ColumnScales& of_columns) {
#pragma unroll
    for (int f = 0; f < ROWS * COLUMNS; ++f) {
        const int i = f / COLUMNS, j = f % COLUMNS;
#pragma unroll
        for (int e = 0; e < SLOTS; ++e) {
            Acc sum = totals[i][j].at[e];
            if constexpr (RowScales::PRESENT || ColumnScales::PRESENT) sum *= of_rows.at[i][e] * of_columns.at[j][e];
            sums[i][j].at[e] = sum;
        }
    }
}
