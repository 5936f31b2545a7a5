// A view shows a tensor as a batch of matrices, through index arithmetic that is known at compile time.
//
// Each of its three axes is a mixed-radix number: a convolution's pixel axis has the digits (n, p, q), and its
// reduction axis (c, r, s). A digit moves through memory by its stride, and through the image by its steps.
// An element whose image position falls outside the frame is padding. planning/views.py builds the views.

#include "prelude.hip"

struct Place {
    Index offset;
    int d, h, w;

    DEVICE Place operator+(const Place& other) const {
        return {offset + other.offset, d + other.d, h + other.h, w + other.w};
    }
};

template <long long EXTENT_, long long STRIDE_, int STEP_D, int STEP_H, int STEP_W> struct Digit {
    static constexpr long long EXTENT = EXTENT_, STRIDE = STRIDE_;

    static DEVICE Place at(Index i) { return {i * Index(STRIDE), int(i) * STEP_D, int(i) * STEP_H, int(i) * STEP_W}; }
};

template <> struct Axis<> {
    static constexpr long long EXTENT = 1, INNER_EXTENT = 1, INNER_STRIDE = 0;

    template <long long BELOW = 0> static DEVICE Place at(Unsigned) { return {}; }
    static CONSTANT bool splits(long long) { return true; }
};

template <class Outer, class... Inner> struct Axis<Outer, Inner...> {
    using Rest = Axis<Inner...>;
    static constexpr long long EXTENT = Outer::EXTENT * Rest::EXTENT;
    static constexpr long long INNER_EXTENT = sizeof...(Inner) ? Rest::INNER_EXTENT : Outer::EXTENT;
    static constexpr long long INNER_STRIDE = sizeof...(Inner) ? Rest::INNER_STRIDE : Outer::STRIDE;

    // A caller who knows that i < BELOW is spared the digits that it cannot reach.
    template <long long BELOW = 0> static DEVICE Place at(Unsigned i) {
        if constexpr (BELOW > 0 && BELOW <= Rest::EXTENT) return Rest::template at<BELOW>(i);
        else return Outer::at(i / Unsigned(Rest::EXTENT)) + Rest::at(i % Unsigned(Rest::EXTENT));
    }

    // Whether at(base + i) == at(base) + at(i) for every multiple `base` of `step` and every i < step.
    static CONSTANT bool splits(long long step) {
        return step % Rest::EXTENT == 0 || (Rest::EXTENT % step == 0 && Rest::splits(step));
    }
};

// An axis whose rows are counted at run time, and are at most MOST. Only a RowRun knows where they end.
template <long long MOST, long long STRIDE, bool GATHERS> struct RunTimeRows : Axis<Digit<MOST, STRIDE>> {};

template <class Along> constexpr bool RUN_TIME = false;
template <long long MOST, long long STRIDE, bool GATHERS>
constexpr bool RUN_TIME<RunTimeRows<MOST, STRIDE, GATHERS>> = true;
template <class Along> constexpr bool GATHERED = false;
template <long long MOST, long long STRIDE> constexpr bool GATHERED<RunTimeRows<MOST, STRIDE, true>> = true;

// The rows of one matrix from `first` on. Run-time rows stop before `end`. Gathered row i is stored as sources[i].
struct RowRun {
    Unsigned batch, first, end;
    const int* sources;

    DEVICE RowRun after(Unsigned rows) const { return {batch, first + rows, end, sources}; }
};

// Where element (0, 0, 0) lies, and the image's extents. An extent of 0 needs no check.
template <long long ORIGIN, int START_D, int START_H, int START_W, int D, int H, int W> struct Frame {
    static DEVICE Place origin() { return {Index(ORIGIN), START_D, START_H, START_W}; }

    static DEVICE bool holds(const Place& place) {
        return (!D || unsigned(place.d) < D) & (!H || unsigned(place.h) < H) & (!W || unsigned(place.w) < W);
    }
};

// Neighbouring threads should run along the columns or the rows, as ALONG_COLUMNS says. In that direction,
// each VECTOR elements are contiguous, aligned, and all inside the frame or all outside.
template <class Element_, class Batch_, class Rows_, class Columns_, class Frame_, bool ALONG_COLUMNS_, int VECTOR_>
struct View : Frame_ {
    using Element = Element_;
    using Scales = void;  // see scales.hip
    using Batch = Batch_;
    using Rows = Rows_;
    using Columns = Columns_;
    static constexpr bool ALONG_COLUMNS = ALONG_COLUMNS_;
    static constexpr int VECTOR = VECTOR_;

    static DEVICE Place matrix(Unsigned batch) { return Frame_::origin() + Batch::at(batch); }
};

// Whether index i, of a tiling by TILE, lies on the axis. It costs nothing where the tiles fit exactly.
template <class Along, int TILE> DEVICE bool on_axis(Unsigned i) {
    static_assert(!RUN_TIME<Along>);
    return Along::EXTENT % TILE == 0 || i < Unsigned(Along::EXTENT);
}

// The same for rows of either kind.
template <class Along, int TILE> DEVICE bool is_row(Unsigned i, Unsigned end) {
    if constexpr (RUN_TIME<Along>) return i < end;
    else return on_axis<Along, TILE>(i);
}

// Whether every tile of TILE elements is whole and lies along the innermost digit.
template <class Along, int TILE> constexpr bool EVENLY_SPACED = !RUN_TIME<Along> && Along::INNER_EXTENT % TILE == 0;

// The place of a row that a run reads. Run-time rows past the end repeat the last.
template <class Along> DEVICE Place row_place(const RowRun& run, Unsigned row) {
    if constexpr (RUN_TIME<Along>) row = smaller(row, run.end - 1);
    return Along::at(GATHERED<Along> ? run.sources[row] : row);
}

// The place of a vector of WIDTH rows. Those past the end repeat the last, which needs no mask: what they
// add up to is never stored.
template <class Along, int TILE, int WIDTH> DEVICE Place clamped_place(Unsigned i) {
    return Along::at(on_axis<Along, TILE>(i) ? i : Unsigned(Along::EXTENT - WIDTH));
}

// The same for rows of either kind. Run-time rows form no vectors.
template <class Along, int TILE, int WIDTH> DEVICE Place clamped_place(const RowRun& run, Unsigned row) {
    if constexpr (RUN_TIME<Along>) return row_place<Along>(run, row);
    else return clamped_place<Along, TILE, WIDTH>(row);
}
