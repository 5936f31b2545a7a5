// Moves a rectangle of some channels of an image to shared memory, where it lies as [channel][row][column] whatever
// the image's layout. It passes through registers, so that the next one is on its way during the arithmetic.

#include "memory.hip"

CONSTANT int next_odd(int number) { return number | 1; }

// One word from two of the 16-bit elements that some words hold.
DEVICE unsigned halves(const unsigned* words, int low, int high) {
    const unsigned a = words[low / 2], b = words[high / 2];
    if (low % 2 == 0 && high == low + 1) return a;
#if HIPTUNE_NVIDIA
    return __byte_perm(a, b, (low % 2 == 1 ? 0x32 : 0x10) | (high % 2 == 1 ? 0x7600 : 0x5400));
#else
    return (low % 2 == 1 ? a >> 16 : a & 0xffff) | (high % 2 == 1 ? b & 0xffff0000 : b << 16);
#endif
}

// An image of C channels of H x W pixels, and how many of its elements one load can take.
template <class Element_, int C_, int H_, int W_, long long STRIDE_C_, long long STRIDE_H_, long long STRIDE_W_,
          int VECTOR_>
struct ImageShape {
    using Element = Element_;
    static constexpr int C = C_, H = H_, W = W_, VECTOR = VECTOR_;
    static constexpr Index STRIDE_C = STRIDE_C_, STRIDE_H = STRIDE_H_, STRIDE_W = STRIDE_W_;
    static constexpr bool ALONG_W = STRIDE_W == 1;
};

// LANES threads share a row of all the channels, and the others take other rows. So a thread's loads differ by
// constants, and share their checks of the column.
template <class Image, int CHANNELS, int HEIGHT, int WIDTH, int THREADS, int LANES> struct PlaneLoader {
    using Element = typename Image::Element;
    static constexpr int UNIT = WIDEST<Element>, VECTOR = Image::VECTOR;

    // Rows and channels start an odd number of 16-byte units apart, so eight neighbours lie in different banks.
    // SKEW does the same for channels that are eight apart.
    static constexpr int ROW = next_odd(ceil_div(WIDTH, UNIT)) * UNIT, PLANE = next_odd(HEIGHT * ROW / UNIT) * UNIT;
    static constexpr int SKEW = UNIT * (Image::ALONG_W ? 1 : larger(1, smaller(8 * VECTOR / CHANNELS, 4)));
    static constexpr int SIZE = CHANNELS * PLANE + CHANNELS / 8 * SKEW;

    static DEVICE unsigned plane(unsigned channel) { return channel * PLANE + channel / 8 * SKEW; }

    // A piece is whole words of each of its channels.
    static constexpr int PIECE_C = Image::ALONG_W ? 1 : VECTOR, LOAD_W = VECTOR / PIECE_C;
    static constexpr int PIECE_W = larger(LOAD_W, int(4 / sizeof(Element))), LOADS = PIECE_W / LOAD_W;
    static constexpr int DEEP = CHANNELS / PIECE_C, WIDE = ceil_div(WIDTH, PIECE_W);
    static constexpr int ACROSS = ceil_div(DEEP * WIDE, LANES), DOWN = ceil_div(HEIGHT, THREADS / LANES);
    static constexpr int TEAMS = ceil_div(HEIGHT, DOWN);

    struct Piece { unsigned channel, column; bool mine; };

    unsigned thread;
    Bytes<VECTOR * sizeof(Element)> staged[ACROSS][DOWN][LOADS];

    // Neighbouring threads follow the image's contiguous axis.
    DEVICE Piece piece(int pass) const {
        const unsigned index = pass * LANES + thread % LANES;
        const bool mine = (TEAMS * LANES == THREADS || thread < TEAMS * LANES) & (index < DEEP * WIDE);
        if constexpr (Image::ALONG_W) return {index / WIDE, index % WIDE * PIECE_W, mine};
        else return {index % DEEP * PIECE_C, index / DEEP * PIECE_W, mine};
    }

    DEVICE unsigned first_row() const { return thread / LANES; }
    DEVICE bool has_row(int i) const { return (i + 1) * TEAMS <= HEIGHT || first_row() + i * TEAMS < HEIGHT; }

    // The rectangle starts at (channel, h, w). What lies outside the image, or all unless `valid`, becomes zeros.
    DEVICE void load_global(const Element* image, unsigned channel, int h, int w, bool valid) {
        using Raw = Bytes<VECTOR * sizeof(Element)>;
#pragma unroll
        for (int pass = 0; pass < ACROSS; ++pass) {
            const Piece at = piece(pass);
            const int c = channel + at.channel, top = h + first_row(), left = w + at.column;
            const Element* const start =
                pinned(image + (c * Image::STRIDE_C + top * Image::STRIDE_H + left * Image::STRIDE_W));
#pragma unroll
            for (int e = 0; e < LOADS; ++e) {
                const bool inside = valid & at.mine & (Image::C % CHANNELS == 0 || c < Image::C) &
                                    (unsigned(left + e) < Image::W);
#pragma unroll
                for (int i = 0; i < DOWN; ++i) {
                    const Element* const from = start + (i * TEAMS * Image::STRIDE_H + e * Image::STRIDE_W);
                    const bool real = inside & has_row(i) & (unsigned(top + i * TEAMS) < Image::H);
                    staged[pass][i][e] = load<1>(reinterpret_cast<const Raw*>(from), real).at[0];
                }
            }
        }
    }

    DEVICE void store_shared(Element* planes) const {
#pragma unroll
        for (int slot = 0; slot < ACROSS * DOWN; ++slot) {
            const int pass = slot / DOWN, i = slot % DOWN;
            const Piece at = piece(pass);
            if (!(at.mine & has_row(i))) continue;
            Element* const to = planes + (plane(at.channel) + first_row() * ROW + at.column) + i * TEAMS * ROW;
#pragma unroll
            for (int c = 0; c < PIECE_C; ++c) {
                if constexpr (LOADS == 1) {
                    const auto values = bit_cast<Vector<Element, VECTOR>>(staged[pass][i][0]);
                    store(to + c * PLANE, gather<PIECE_W>(values.at + c));
                } else {
                    const auto words = bit_cast<Vector<unsigned, VECTOR>>(gather<2>(staged[pass][i]));
                    store(to + c * PLANE, bit_cast<Vector<Element, 2>>(halves(words.at, c, VECTOR + c)));
                }
            }
        }
    }
};
