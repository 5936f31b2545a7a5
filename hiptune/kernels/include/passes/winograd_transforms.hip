// Winograd convolution has three launches, of which the first and the last are here.
//
// 1. Transform each filter, and each window of the image that lies under a patch of outputs.
// 2. For each position in a window, multiply filters by windows over the channels: the FMA loop.
// 3. Transform the products back into patches of outputs, and run the epilogue.
//
// For a weight gradient, filters and patches change places: patches of the output's gradient are transformed, the
// products are summed over the patches, and filters come back.
//
// A long filter is cut into pieces that start a patch apart. Each piece then meets the window of a later patch, so no
// window is transformed twice, and step 2 sums over the pieces too. Along D, each tap is a piece.
// Constants: the sliding window of planning/sliding.py, TRANSFORM_THREADS, OUT_VECTOR, WEIGHT_GRADIENT, and
//   CONSTANT_FILTERS            a macro: a launch of their own transforms the filters once, when they are bound
//   PATCH_H, PATCH_W            outputs of a patch
//   PIECE_H, PIECE_W            taps of a piece
//   PIECES_H, PIECES_W          pieces of a filter
//   WINDOW_PITCH, PATCH_PITCH   the windows and the patches of the batch, rounded up to whole vectors

#include "epilogue.hip"

constexpr bool CHANNELS_LAST = Y_STRIDE_C == 1;

template <int ROWS, int COLUMNS> struct Coefficients {
    static constexpr int OUT = ROWS, IN = COLUMNS;
    Acc at[ROWS][COLUMNS];
};

// Along one dimension, F(PATCH, PIECE) multiplies two polynomials by their values at SIDE points
// (Lavin and Gray, 2015).
template <int PATCH, int PIECE> struct Interpolation {
    static constexpr int SIDE = PATCH + PIECE - 1, FINITE = SIDE - 1;  // the last point is infinity

    // Points near 1 and -1 keep the coefficients, and so the errors, small.
    static CONSTANT double point(int p) {
        const double few[] = {0, 0.75, -0.75, 1.5, -1.5}, others[] = {0, 1, -1, 2, -2, 0.5, -0.5};
        return SIDE == 5 || SIDE == 6 ? few[p] : others[p];
    }

    // The value of the term of degree i at point p, in a polynomial of `terms` terms.
    static CONSTANT double power(int p, int i, int terms) {
        return p == FINITE ? i == terms - 1 : i == 0 ? 1 : point(p) * power(p, i - 1, terms);
    }

    // Coefficient i of the polynomial whose roots are the first `count` points other than p.
    static CONSTANT double lagrange(int p, int i, int count = FINITE) {
        if (count == 0) return i == 0;
        if (count - 1 == p) return lagrange(p, i, count - 1);
        return lagrange(p, i - 1, count - 1) - point(count - 1) * lagrange(p, i, count - 1);
    }

    static CONSTANT double denominator(int p) {
        double product = 1;
        for (int other = 0; other < FINITE; ++other) product *= p == FINITE || p == other ? 1 : point(p) - point(other);
        return product;
    }
};

enum Part { WINDOW, FILTER, PATCH };

// The matrix that takes a line of a tile to the points or, with BACK, the other way.
template <Part KIND, bool BACK, int OUTPUTS, int TAPS> CONSTANT auto coefficients() {
    using F = Interpolation<OUTPUTS, TAPS>;
    constexpr int LENGTH = KIND == WINDOW ? F::SIDE : KIND == FILTER ? TAPS : OUTPUTS;
    Coefficients<BACK ? LENGTH : F::SIDE, BACK ? F::SIDE : LENGTH> matrix = {};
    for (int p = 0; p < F::SIDE; ++p) {
        for (int i = 0; i < LENGTH; ++i) {
            const double scale = KIND == FILTER ? F::denominator(p) : 1;
            matrix.at[BACK ? i : p][BACK ? p : i] = KIND == WINDOW ? F::lagrange(p, i) : F::power(p, i, LENGTH) / scale;
        }
    }
    return matrix;
}

template <class Matrix> DEVICE void multiply(const Matrix& matrix, const Acc (&line)[Matrix::IN], Acc* result) {
#pragma unroll
    for (int i = 0; i < Matrix::OUT; ++i) {
        result[i] = Acc(-0.0);  // unlike 0, it changes no value that is added to it, and so costs nothing
#pragma unroll
        for (int j = 0; j < Matrix::IN; ++j)
            if (matrix.at[i][j] != 0) result[i] += matrix.at[i][j] * line[j];
    }
}

// Transforms the columns of read(row, column), then the rows, and calls write(row, values).
template <Part KIND, bool BACK, class Read, class Write> DEVICE void transform_tile(Read&& read, Write&& write) {
    constexpr auto DOWN = coefficients<KIND, BACK, PATCH_H, PIECE_H>();
    constexpr auto ACROSS = coefficients<KIND, BACK, PATCH_W, PIECE_W>();
    Acc columns[ACROSS.IN][DOWN.OUT], column[DOWN.IN], row[ACROSS.IN], result[ACROSS.OUT];
#pragma unroll
    for (int j = 0; j < ACROSS.IN; ++j) {
#pragma unroll
        for (int i = 0; i < DOWN.IN; ++i) column[i] = read(i, j);
        multiply(DOWN, column, columns[j]);
    }
#pragma unroll
    for (int i = 0; i < DOWN.OUT; ++i) {
#pragma unroll
        for (int j = 0; j < ACROSS.IN; ++j) row[j] = columns[j][i];
        multiply(ACROSS, row, result);
        write(i, result);
    }
}

// A site is one thread's tile. Each position in a window has a plane of COUNT sites in the workspace.
// offset(i, j) is the place of the tile's element in its tensor, if it has(i, j).

// A plane of windows or patches lies as [tile][channel] or [channel][tile], like the image.
template <Part KIND_> struct ImageSite {
    static constexpr Part KIND = KIND_;
    static constexpr bool X = KIND == WINDOW;
    static constexpr Unsigned CHANNELS = GROUPS * (X ? GROUP_C : GROUP_K), PITCH = X ? WINDOW_PITCH : PATCH_PITCH;
    static constexpr Unsigned DEEP = OUT_D + X * (TAPS_D - 1), HIGH = ceil_div(OUT_H, PATCH_H) + X * (PIECES_H - 1);
    static constexpr Unsigned WIDE = ceil_div(OUT_W, PATCH_W) + X * (PIECES_W - 1);
    static constexpr long long COUNT = (long long)CHANNELS * PITCH;
    Unsigned tile, channel;
    int d, h, w;

    DEVICE explicit ImageSite(Unsigned index)
        : tile(CHANNELS_LAST ? index / CHANNELS : index % PITCH),
          channel(CHANNELS_LAST ? index % CHANNELS : index / PITCH), d(int(tile / (HIGH * WIDE) % DEEP) - X * PAD_D),
          h(int(tile / WIDE % HIGH) * PATCH_H - X * PAD_H), w(int(tile % WIDE) * PATCH_W - X * PAD_W) {}

    DEVICE bool has(int i, int j) const {
        return (tile < IMAGES * DEEP * HIGH * WIDE) & (unsigned(d) < (X ? IN_D : OUT_D)) &
               (unsigned(h + i) < (X ? IN_H : OUT_H)) & (unsigned(w + j) < (X ? IN_W : OUT_W));
    }

    DEVICE Index offset(int i, int j) const {
        constexpr Index ROW = X ? X_STRIDE_H : Y_STRIDE_H, COLUMN = X ? X_STRIDE_W : Y_STRIDE_W;
        const Index plane = Index(tile / (DEEP * HIGH * WIDE)) * (X ? X_STRIDE_N : Y_STRIDE_N) +
                            Index(channel) * (X ? X_STRIDE_C : Y_STRIDE_C) + d * Index(X ? X_STRIDE_D : Y_STRIDE_D);
        return plane + h * ROW + w * COLUMN + (i * ROW + j * COLUMN);
    }
};

// A plane of filters lies as [group][piece][c][k], which the product reads best. A gradient's lies as
// [group][k][piece][c], so that neighbouring threads write neighbouring filters.
struct FilterSite {
    static constexpr Part KIND = FILTER;
    static constexpr Unsigned PIECES = TAPS_D * PIECES_H * PIECES_W, DEPTH = PIECES * GROUP_C;
    static constexpr long long COUNT = (long long)GROUPS * DEPTH * GROUP_K;
    Unsigned group, k, depth;
    int h, w;

    DEVICE explicit FilterSite(Unsigned index)
        : group(index / (DEPTH * GROUP_K)), k((WEIGHT_GRADIENT ? index / DEPTH : index) % GROUP_K),
          depth((WEIGHT_GRADIENT ? index : index / GROUP_K) % DEPTH),
          h(depth / GROUP_C / PIECES_W % PIECES_H * PATCH_H), w(depth / GROUP_C % PIECES_W * PATCH_W) {}

    // Where pieces overlap, the tap belongs to the later one.
    DEVICE bool has(int i, int j) const {
        return (h + i < TAPS_H) & (i < PATCH_H || h == (PIECES_H - 1) * PATCH_H) &
               (w + j < TAPS_W) & (j < PATCH_W || w == (PIECES_W - 1) * PATCH_W);
    }

    DEVICE Index offset(int i, int j) const {
        const Index d = depth / (PIECES_H * PIECES_W * GROUP_C), c = depth % GROUP_C;
        return W_ORIGIN + Index(group) * W_STRIDE_G + Index(k) * W_STRIDE_K + c * W_STRIDE_C + d * W_STRIDE_D +
               (h + i) * Index(W_STRIDE_H) + (w + j) * Index(W_STRIDE_W);
    }
};

constexpr int SIDE_W = PATCH_W + PIECE_W - 1;

template <class Site> DEVICE void transform_to_planes(const Acc* tensor, Acc* planes, Unsigned index) {
    if (index >= Unsigned(Site::COUNT)) return;
    const Site site(index);
    const auto read = [&](int i, int j) { return load<1, true>(tensor + site.offset(i, j), site.has(i, j)).at[0]; };
    transform_tile<Site::KIND, false>(read, [&](int i, const Acc* values) {
#pragma unroll
        for (int j = 0; j < SIDE_W; ++j) planes[index + (i * SIDE_W + j) * Site::COUNT] = values[j];
    });
}

#if CONSTANT_FILTERS
KERNEL(TRANSFORM_THREADS, 1) winograd_filters(const Acc* filters, Acc* planes) {
    await_earlier_launches();
    transform_to_planes<FilterSite>(filters, planes, block_index() * TRANSFORM_THREADS + threadIdx.x);
}
#endif

// The blocks of the other operand come first in the grid.
KERNEL(TRANSFORM_THREADS, 1) winograd_transform(const Acc* x, const Acc* other, Acc* windows, Acc* other_planes) {
    await_earlier_launches();
    using Other = Choose<WEIGHT_GRADIENT, ImageSite<PATCH>, FilterSite>;
    constexpr Unsigned OTHERS = CONSTANT_FILTERS ? 0 : round_up(Other::COUNT, TRANSFORM_THREADS);
    const Unsigned index = block_index() * TRANSFORM_THREADS + threadIdx.x;
    if (index < OTHERS) transform_to_planes<Other>(other, other_planes, index);
    else transform_to_planes<ImageSite<WINDOW>>(x, windows, index - OTHERS);
}

KERNEL(TRANSFORM_THREADS, 1)
winograd_finish(const Acc* products, const ElementOut* bias, const ElementOut* addend, ElementOut* out) {
    await_earlier_launches();
    using Site = Choose<WEIGHT_GRADIENT, FilterSite, ImageSite<PATCH>>;
    const Unsigned index = block_index() * TRANSFORM_THREADS + threadIdx.x;
    const Site site(index);
    if (index >= Unsigned(Site::COUNT) || !site.has(0, 0)) return;
    const Output output = {bias, addend, out};
    const Index channel = ImageSite<PATCH>(index).channel;  // of the bias, which a weight gradient has not
    const auto read = [&](int i, int j) {
        return load<1, true>(products + index + (i * SIDE_W + j) * Site::COUNT).at[0];
    };
    transform_tile<Site::KIND, true>(read, [&](int i, const Acc* values) {
#pragma unroll
        for (int j = 0; j < (WEIGHT_GRADIENT ? PIECE_W : PATCH_W); j += OUT_VECTOR)
            if (site.has(i, j)) output.finish<0>(site.offset(i, j), channel, gather<OUT_VECTOR>(values + j));
    });
}
