// A view as Hopper's copy engine (TMA) sees it. planning/boxes.py derives these, with their tensor maps.
//
// A box is HEIGHT lines of WIDTH contiguous elements. In shared memory its lines follow each other, with their
// 16-byte chunks swizzled. Whatever lies outside the tensor reads as zero, and is not written.

#include "arch/tma.hip"

// One digit of an axis. Each count adds STEP to the corner's number SLOT.
template <long long EXTENT_, int SLOT, int STEP, int START> struct Coordinate {
    static constexpr long long EXTENT = EXTENT_;

    static DEVICE void move(Unsigned count, Corner& corner) { corner.at[SLOT] += START + int(count) * STEP; }
};

DEVICE void walk(List<>, Unsigned, Corner&) {}
template <class Outer, class... Inner> DEVICE void walk(List<Outer, Inner...>, Unsigned index, Corner& corner) {
    constexpr Unsigned INNER = (Inner::EXTENT * ... * 1);
    Outer::move(index / INNER, corner);
    walk(List<Inner...>{}, index % INNER, corner);
}

template <class Element_, int RANK, bool IM2COL, int HEIGHT_, int WIDTH_, class Batch, class Lines, class Across>
struct Boxes {
    using Element = Element_;
    static constexpr int HEIGHT = HEIGHT_, WIDTH = WIDTH_, LINE_BYTES = WIDTH * sizeof(Element);
    static constexpr int BYTES = HEIGHT * LINE_BYTES;

    // Where a byte of the unswizzled box lies.
    static DEVICE unsigned swizzled(unsigned byte) { return byte ^ ((byte >> 3) & (LINE_BYTES - 16)); }

    static DEVICE Corner corner(Unsigned batch, Unsigned line, Unsigned across) {
        Corner corner = {};
        walk(Batch{}, batch, corner);
        walk(Lines{}, line, corner);
        walk(Across{}, across, corner);
        return corner;
    }

    template <bool TO_PAIR>
    static DEVICE void load(const TensorMap& map, const Corner& corner, unsigned to, Barrier full) {
        load_box<RANK, IM2COL, TO_PAIR>(map, corner, to, full.address);
    }

    static DEVICE void store(const TensorMap& map, const Corner& corner, unsigned from) {
        store_box<RANK>(map, corner, from);
    }
};
