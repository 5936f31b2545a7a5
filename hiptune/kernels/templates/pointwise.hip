// Pointwise (1 x 1) convolution with no shared memory and no barrier.
//
// A thread owns a vector of pixels and some output channels. It streams the image, UNROLL input channels at a
// time, through a ring of PREFETCH + 1 register buffers; the weights come from the cache as they are needed.
// With SHUFFLE, all the lanes of a warp have the same weights, and pass them to each other instead.
// Constants: PRODUCTS, BX, BY, THREAD_M, THREAD_N, UNROLL, PREFETCH, SHUFFLE, IMAGE_IS_A, RESIDENT.

#include "epilogue/sinks.hip"
#include "tiles/thread_map.hip"

constexpr int RING = PREFETCH + 1, TURN = RING * UNROLL;  // input channels in one turn of the ring

// No compiler can know that this is 0, so none removes what depends on it.
DEVICE unsigned unknown_zero() { return blockIdx.z; }

// Reads a thread's rows of one operand straight into registers.
template <class Source, class Rows> struct RegisterReader {
    using Element = typename Source::Element;
    using Depth = typename Source::Columns;
    static constexpr bool ALONG_K = Source::ALONG_COLUMNS;
    static constexpr int VECTOR = common_divisor(Source::VECTOR, ALONG_K ? UNROLL : Rows::TILE);
    static constexpr int ROW_RUN = ALONG_K ? 1 : VECTOR, DEPTH_RUN = ALONG_K ? VECTOR : 1;
    struct Buffer { Acc at[UNROLL][Rows::COUNT]; };

    const Element* starts[Rows::COUNT];
    bool inside[Rows::COUNT];

    DEVICE RegisterReader(const Element* data, Unsigned batch, Unsigned first_row, unsigned owner) {
        Rows::template for_each_run<ROW_RUN>([&](int i, auto run) {
            const Unsigned row = first_row + Rows::position(owner, i);
            const Place place =
                Source::matrix(batch) + clamped_place<typename Source::Rows, Rows::TILE, decltype(run)::VALUE>(row);
            const bool shares =
                Rows::width(i) == Rows::width(0) && i > 0 && EVENLY_SPACED<typename Source::Rows, Rows::TILE>;
            starts[i] =
                shares ? starts[0] + Rows::position(0, i) * Source::Rows::INNER_STRIDE : pinned(data + place.offset);
            inside[i] = Source::holds(place);
        });
    }

    DEVICE void start_turn(Unsigned) const {}

    DEVICE void read(Unsigned first_k, Buffer& buffer, int = 0) const {
        const Index first = Depth::at(first_k).offset;
#pragma unroll
        for (int k = 0; k < UNROLL; k += DEPTH_RUN) {
            const bool in_depth = on_axis<Depth, UNROLL>(first_k + k);
            Rows::template for_each_run<ROW_RUN>([&](int i, auto run) {
                constexpr int N = ALONG_K ? DEPTH_RUN : decltype(run)::VALUE;
                const auto values =
                    widen(load<N, true>(starts[i] + first + k * Depth::INNER_STRIDE, in_depth & inside[i]));
#pragma unroll
                for (int e = 0; e < N; ++e) buffer.at[k + (ALONG_K ? e : 0)][i + (ALONG_K ? 0 : e)] = values.at[e];
            });
        }
    }
};

// The value that another lane of the warp holds.
DEVICE Acc from_lane(Acc value, int lane) {
#if HIPTUNE_CPU
    Acc all[WARP_SIZE];
    hiptune_cpu::warp_gather(&value, all, sizeof value);
    return all[lane];
#elif HIPTUNE_AMD
    auto words = bit_cast<Vector<int, sizeof(Acc) / 4>>(value);
#pragma unroll
    for (int& word : words.at) word = __builtin_amdgcn_readlane(word, lane);
    return bit_cast<Acc>(words);
#else
    return __shfl_sync(~0u, value, lane);
#endif
}

// Reads weights that a whole warp shares. Each lane loads a few, one turn of the ring early, and hands them round.
template <class Source, class Rows> struct WarpReader {
    using Element = typename Source::Element;
    using Depth = typename Source::Columns;
    using Buffer = typename RegisterReader<Source, Rows>::Buffer;
    static constexpr int HELD = ceil_div(Rows::COUNT * TURN, WARP_SIZE);

    const Element* starts[HELD];
    unsigned depths[HELD];
    Element next[HELD];
    Acc held[HELD];

    DEVICE WarpReader(const Element* data, Unsigned batch, Unsigned first_row, unsigned owner) {
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            const unsigned index = smaller(i * WARP_SIZE + threadIdx.x % WARP_SIZE, Rows::COUNT * TURN - 1u);
            const Unsigned row = first_row + Rows::position(owner, index / TURN);
            const Place place = Source::matrix(batch) + clamped_place<typename Source::Rows, Rows::TILE, 1>(row);
            starts[i] = data + place.offset;
            depths[i] = index % TURN;
        }
        request(0);
    }

    DEVICE void request(Unsigned first_k) {
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            const Unsigned k = first_k + depths[i];
            next[i] = load<1, true>(starts[i] + Depth::at(k).offset, k < Unsigned(Depth::EXTENT)).at[0];
        }
    }

    DEVICE void start_turn(Unsigned first_k) {
#pragma unroll
        for (int i = 0; i < HELD; ++i) held[i] = widen(next[i]);
        request(first_k + TURN);
    }

    DEVICE void read(Unsigned, Buffer& buffer, int slot) const {
#pragma unroll
        for (int e = 0; e < UNROLL * Rows::COUNT; ++e) {
            const int k = e / Rows::COUNT, i = e % Rows::COUNT, index = i * TURN + slot * UNROLL + k;
            buffer.at[k][i] = from_lane(held[index / WARP_SIZE], index % WARP_SIZE);
        }
    }
};

template <class P> struct Pointwise {
    using Rows = Strip<THREAD_M, BY>;
    using Columns = Strip<THREAD_N, BX>;
    using Tile = WorkTile<P, Rows::TILE, Columns::TILE>;
    using Accumulators = Acc[THREAD_M][THREAD_N];

    template <class Operands, class Epilogue>
    static DEVICE void run(const Tile& tile, const Operands& operands, const Epilogue& epilogue) {
        using ReaderA = Choose<SHUFFLE, WarpReader<typename P::A, Rows>, RegisterReader<typename P::A, Rows>>;
        ReaderA reader_a(operands.a, tile.batch, tile.m, threadIdx.y);
        RegisterReader<typename P::B, Columns> reader_b(operands.b, tile.batch, tile.n, threadIdx.x);
        Accumulators sums = {};
        if constexpr (IMAGE_IS_A) stream(reader_a, reader_b, sums);
        else stream(reader_b, reader_a, sums);

        // Sums that went straight into vector stores would have to lie in the same register banks as their pixels.
        const Acc one = 1 + unknown_zero();
#pragma unroll
        for (int e = 0; e < THREAD_M * THREAD_N; ++e) sums[e / THREAD_N][e % THREAD_N] *= one;
        const auto sink = epilogue.sink(tile);
#pragma unroll
        for (int i = 0; i < THREAD_M; ++i) {
            Columns::template for_each_run<common_divisor(decltype(sink)::VECTOR, Columns::TILE)>([&](int j, auto run) {
                sink.put(tile.m + Rows::position(threadIdx.y, i), tile.n + Columns::position(threadIdx.x, j),
                         gather<decltype(run)::VALUE>(sums[i] + j));
            });
        }
    }

    template <class Image, class Filter>
    static DEVICE void stream(const Image& image, Filter& filter, Accumulators& sums) {
        constexpr Unsigned K = P::K;
        typename Image::Buffer pixels[RING];
#pragma unroll
        for (int slot = 0; slot < PREFETCH; ++slot)
            if (slot * UNROLL < K) image.read(slot * UNROLL, pixels[slot]);
#pragma unroll 1
        for (Unsigned first = 0; first < K; first += TURN) {
            filter.start_turn(first);
#pragma unroll
            for (int slot = 0; slot < RING; ++slot) {
                const Unsigned k = first + slot * UNROLL, ahead = k + PREFETCH * UNROLL;
                if (ahead < K) image.read(ahead, pixels[(slot + PREFETCH) % RING]);
                // The branch also keeps the compiler from putting those loads off until after the arithmetic.
                if (k >= K + unknown_zero()) continue;
                typename Filter::Buffer weights;
                filter.read(k, weights, slot);
                if constexpr (IMAGE_IS_A) multiply(pixels[slot], weights, sums);
                else multiply(weights, pixels[slot], sums);
            }
        }
    }

    // Goes back and forth along the rows, so that each multiply-add reuses an operand of the last.
    template <class Left, class Right> static DEVICE void multiply(const Left& a, const Right& b, Accumulators& sums) {
#pragma unroll
        for (int k = 0; k < UNROLL; ++k)
#pragma unroll
            for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
                for (int count = 0; count < THREAD_N; ++count) {
                    const int j = i % 2 == 1 ? THREAD_N - 1 - count : count;
                    sums[i][j] += a.at[k][i] * b.at[k][j];
                }
        pin_accumulators(sums);
        schedule_barrier();
    }
};

KERNEL(BX * BY, RESIDENT)
pointwise(const ElementA* a, const ElementB* b, const ElementOut* bias, const ElementOut* addend,
          ElementOut* out) {
    await_earlier_launches();
    BlockPerTile<Pointwise>::run(FixedWalk{}, PRODUCTS{}, Operands<ElementA, ElementB>{a, b},
                                 LinearEpilogue{{bias, addend, out}, nullptr});
}
