// How a tile lies in shared memory for mma.sync, and how a warp reads fragments from it.
//
// With K_MAJOR it lies as [row][k], with the 16-byte chunks of each line swizzled across the banks. Otherwise it lies
// as [k][row], and is transposed as it is read.
// Constant: TILE_K.

#include "arch/matrix.hip"

template <class I, class Element, int ROWS, bool K_MAJOR> struct LineLayout {
    using Word = typename I::Word;
    static constexpr int CHUNK = WIDEST<Element>, CHUNKS = TILE_K / CHUNK;
    // Lines of [k][row] start an odd number of bank groups apart.
    static constexpr int BANK_GROUP = sizeof(Element) == 8 ? 4 : 8, PITCH = ((ROWS / BANK_GROUP) | 1) * BANK_GROUP;
    static constexpr int SIZE = K_MAJOR ? ROWS * TILE_K : PITCH * TILE_K;
    static constexpr int INSTRUCTIONS = 1, PERIOD = K_MAJOR ? 8 : 1;

    static DEVICE unsigned offset(unsigned row, unsigned k) {
        if constexpr (!K_MAJOR) return k * PITCH + row;
        constexpr unsigned SWIZZLED = smaller(CHUNKS, 8), SCALE = sizeof(Element) == 8 ? 2 : 1;
        const unsigned swizzle = row * SCALE / (8 / SWIZZLED) % SWIZZLED;
        return row * TILE_K + (k ^ (swizzle * CHUNK));
    }

    template <class Map> static DEVICE unsigned storing_order(unsigned thread) { return thread; }

    template <class Fragment, int COUNT>
    static DEVICE void read(const Element* tile, unsigned first_row, int step, unsigned lane,
                            Fragment (&to)[COUNT][1]) {
        constexpr int LANE_ROWS = sizeof(Fragment) / sizeof(typename I::B);
        if constexpr (sizeof(Element) == 2 || (sizeof(Element) <= 4 && K_MAJOR))
            read_matrices<LANE_ROWS>(tile, first_row, step * I::K, lane, to);
        else read_cells<LANE_ROWS>(tile, first_row, step * I::K, lane, to);
    }

    // One ldmatrix covers 16 rows by two chunks of k. A's words go down first, and B's along first.
    template <int LANE_ROWS, class Fragment, int COUNT>
    static DEVICE void read_matrices(const Element* tile, unsigned first_row, int k, unsigned lane,
                                     Fragment (&to)[COUNT][1]) {
        const unsigned low = lane / 8 % 2, high = lane / 16, line = lane % 8;
        const unsigned row = 8 * (LANE_ROWS == 2 ? low : high), column = k + CHUNK * (LANE_ROWS == 2 ? high : low);
        const Element* const start =
            tile + (K_MAJOR ? offset(row + line, column) + first_row * TILE_K : offset(first_row + row, column + line));
        constexpr int PER_FRAGMENT = 2 * LANE_ROWS, TOTAL = COUNT * PER_FRAGMENT;
        for_each_index<ceil_div(TOTAL, 4)>([&](auto index) {
            constexpr int FIRST = 4 * decltype(index)::VALUE, N = smaller(4, TOTAL - FIRST);
            const auto words = load_matrices<N, !K_MAJOR>(start + offset(4 * FIRST, 0), lane);
#pragma unroll
            for (int w = 0; w < N; ++w)
                to[(FIRST + w) / PER_FRAGMENT][0].at[w % PER_FRAGMENT] = I::rounded(bit_cast<Word>(words.at[w]));
        });
    }

    template <int LANE_ROWS, class Fragment, int COUNT>
    static DEVICE void read_cells(const Element* tile, unsigned first_row, int k, unsigned lane,
                                  Fragment (&to)[COUNT][1]) {
#pragma unroll
        for (int e = 0; e < LANE_ROWS * I::WORDS; ++e) {
            const Cell cell = I::a_cell(lane, LANE_ROWS == 2 ? e : 2 * e);
            const Element* const start = tile + offset(cell.row, k + cell.column) + first_row * (K_MAJOR ? TILE_K : 1);
#pragma unroll
            for (int f = 0; f < COUNT; ++f) to[f][0].at[e] = I::rounded(start[offset(8 * LANE_ROWS * f, 0)]);
        }
    }
};
