// Winograd convolution F(PATCH x PATCH, 3 x 3) has three launches, of which the first and the last are here.
//
// 1. Transform each filter and each SIDE x SIDE window of the image, where SIDE = PATCH + 2.
// 2. For each of the SIDE^2 positions, multiply filters by windows over the channels: the FMA loop.
// 3. Transform the products back into PATCH x PATCH outputs, and run the epilogue.
//
// That takes 2.25 (PATCH 2) or 4 (PATCH 4) times fewer multiplications than the direct method. The interpolation
// points are 0, 1, -1, infinity and, for PATCH 4, also 2 and -2 (Lavin and Gray, 2015).
// Constants: the sliding window of planning/sliding.py, PATCH, PATCH_PITCH, TRANSFORM_THREADS, OUT_VECTOR.

#include "epilogue.hip"

constexpr int SIDE = PATCH + 2;
constexpr Unsigned PATCHES_W = ceil_div(OUT_W, PATCH), PATCHES_H = ceil_div(OUT_H, PATCH);
constexpr Unsigned PATCHES = Unsigned(IMAGES) * PATCHES_H * PATCHES_W;
constexpr Unsigned IN_CHANNELS = GROUPS * GROUP_C, OUT_CHANNELS = GROUPS * GROUP_K, FILTERS = IN_CHANNELS * GROUP_K;
constexpr bool CHANNELS_LAST = Y_STRIDE_C == 1;

struct FilterTransform {
    static constexpr int IN = 3, OUT = SIDE;

    static DEVICE void apply(const Acc (&g)[3], Acc (&u)[6]) {
        const Acc ends = g[0] + g[2], weighted = g[0] * Acc(1. / 24) + g[2] * Acc(1. / 6);
        const Acc scale = PATCH == 2 ? 1. / 2 : -1. / 6;
        u[0] = PATCH == 2 ? g[0] : g[0] / 4;
        u[1] = (ends + g[1]) * scale;
        u[2] = (ends - g[1]) * scale;
        u[3] = weighted + g[1] * Acc(1. / 12);
        u[4] = weighted - g[1] * Acc(1. / 12);
        u[SIDE - 1] = g[2];
    }
};

struct WindowTransform {
    static constexpr int IN = SIDE, OUT = SIDE;

    static DEVICE void apply(const Acc (&d)[4], Acc (&v)[6]) {
        v[0] = d[0] - d[2];
        v[1] = d[1] + d[2];
        v[2] = d[2] - d[1];
        v[3] = d[3] - d[1];
    }

    static DEVICE void apply(const Acc (&d)[6], Acc (&v)[6]) {
        v[0] = 4 * d[0] - 5 * d[2] + d[4];
        v[1] = (d[4] - 4 * d[2]) + (d[3] - 4 * d[1]);
        v[2] = (d[4] - 4 * d[2]) - (d[3] - 4 * d[1]);
        v[3] = (d[4] - d[2]) + 2 * (d[3] - d[1]);
        v[4] = (d[4] - d[2]) - 2 * (d[3] - d[1]);
        v[5] = 4 * d[1] - 5 * d[3] + d[5];
    }
};

struct ResultTransform {
    static constexpr int IN = SIDE, OUT = PATCH;

    static DEVICE void apply(const Acc (&m)[4], Acc (&y)[6]) {
        y[0] = m[0] + m[1] + m[2];
        y[1] = m[1] - m[2] + m[3];
    }

    static DEVICE void apply(const Acc (&m)[6], Acc (&y)[6]) {
        y[0] = (m[1] + m[2]) + (m[3] + m[4]) + m[0];
        y[1] = (m[1] - m[2]) + 2 * (m[3] - m[4]);
        y[2] = (m[1] + m[2]) + 4 * (m[3] + m[4]);
        y[3] = (m[1] - m[2]) + 8 * (m[3] - m[4]) + m[5];
    }
};

// Applies a transform down the columns of read(row, column), then along the rows, and calls write(row, values).
template <class Transform, class Read, class Write> DEVICE void transform_square(Read&& read, Write&& write) {
    Acc columns[Transform::IN][6], line[Transform::IN], result[6];
#pragma unroll
    for (int j = 0; j < Transform::IN; ++j) {
#pragma unroll
        for (int i = 0; i < Transform::IN; ++i) line[i] = read(i, j);
        Transform::apply(line, columns[j]);
    }
#pragma unroll
    for (int i = 0; i < Transform::OUT; ++i) {
#pragma unroll
        for (int j = 0; j < Transform::IN; ++j) line[j] = columns[j][i];
        Transform::apply(line, result);
        write(i, result);
    }
}

// Transforms a square into its place in each of the SIDE^2 planes, which are PLANE elements apart.
template <class Transform, long long PLANE, class Read> DEVICE void transform_to_planes(Read&& read, Acc* place) {
    transform_square<Transform>(read, [&](int i, const Acc (&values)[6]) {
#pragma unroll
        for (int j = 0; j < SIDE; ++j) place[(i * SIDE + j) * PLANE] = values[j];
    });
}

// One thread's patch and channel. A plane lies as [patch][channel] or [channel][patch], like the image.
template <Unsigned CHANNELS> struct Site {
    static constexpr long long PLANE = (long long)CHANNELS * PATCH_PITCH;
    Unsigned patch, channel;

    DEVICE explicit Site(Unsigned index)
        : patch(CHANNELS_LAST ? index / CHANNELS : index % PATCH_PITCH),
          channel(CHANNELS_LAST ? index % CHANNELS : index / PATCH_PITCH) {}

    DEVICE Index image() const { return patch / (PATCHES_H * PATCHES_W); }
    DEVICE int h() const { return patch / PATCHES_W % PATCHES_H * PATCH; }
    DEVICE int w() const { return patch % PATCHES_W * PATCH; }
};

// The filters' planes lie as [group][c][k]. Their blocks come first in the grid.
KERNEL(TRANSFORM_THREADS, 1) winograd_transform(const ElementX* x, const ElementW* w, Acc* windows, Acc* filters) {
    await_earlier_launches();
    constexpr Unsigned FILTER_THREADS = round_up(FILTERS, TRANSFORM_THREADS);
    const Unsigned index = block_index() * TRANSFORM_THREADS + threadIdx.x;
    if (index < FILTERS) {
        const ElementW* const filter =
            w + (W_ORIGIN + Index(index / (GROUP_C * GROUP_K)) * W_STRIDE_G +
                 Index(index / GROUP_K % GROUP_C) * W_STRIDE_C + Index(index % GROUP_K) * W_STRIDE_K);
        const auto read = [&](int i, int j) { return load<1, true>(filter + i * W_STRIDE_H + j * W_STRIDE_W).at[0]; };
        transform_to_planes<FilterTransform, FILTERS>(read, filters + index);
    } else if (index >= FILTER_THREADS && index - FILTER_THREADS < Unsigned(Site<IN_CHANNELS>::PLANE)) {
        const Site<IN_CHANNELS> site(index - FILTER_THREADS);
        const int top = site.h() - PAD_H, left = site.w() - PAD_W;
        const ElementX* const corner = x + (site.image() * X_STRIDE_N + Index(site.channel) * X_STRIDE_C +
                                            top * Index(X_STRIDE_H) + left * Index(X_STRIDE_W));
        const auto read = [&](int i, int j) {
            const bool inside = (site.patch < PATCHES) & (unsigned(top + i) < IN_H) & (unsigned(left + j) < IN_W);
            return load<1, true>(corner + i * Index(X_STRIDE_H) + j * Index(X_STRIDE_W), inside).at[0];
        };
        transform_to_planes<WindowTransform, Site<IN_CHANNELS>::PLANE>(read, windows + (index - FILTER_THREADS));
    }
}

KERNEL(TRANSFORM_THREADS, 1)
winograd_finish(const Acc* products, const ElementOut* bias, const ElementOut* addend, ElementOut* out) {
    await_earlier_launches();
    constexpr long long PLANE = Site<OUT_CHANNELS>::PLANE;
    const Unsigned index = block_index() * TRANSFORM_THREADS + threadIdx.x;
    const Site<OUT_CHANNELS> site(index);
    if (index >= Unsigned(PLANE) || site.patch >= PATCHES) return;
    const Output output = {bias, addend, out};
    const Index corner = site.image() * Y_STRIDE_N + Index(site.channel) * Y_STRIDE_C + site.h() * Index(Y_STRIDE_H) +
                         site.w() * Index(Y_STRIDE_W);
    const auto read = [&](int i, int j) { return load<1, true>(products + index + (i * SIDE + j) * PLANE).at[0]; };
    transform_square<ResultTransform>(read, [&](int i, const Acc (&values)[6]) {
#pragma unroll
        for (int j = 0; j < PATCH; j += OUT_VECTOR) {
            if (site.h() + i >= OUT_H || site.w() + j >= OUT_W) continue;
            const Index offset = corner + i * Index(Y_STRIDE_H) + j * Index(Y_STRIDE_W);
            output.finish<0>(offset, site.channel, gather<OUT_VECTOR>(values + j));
        }
    });
}
