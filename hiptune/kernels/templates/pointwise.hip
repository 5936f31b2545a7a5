// Pointwise (1 x 1) convolution with no shared memory and no barrier.
//
// A thread owns a vector of pixels and some output channels. It streams the image, UNROLL input channels at a
// time, through a ring of PREFETCH + 1 register buffers; the weights come from the cache as they are needed.
// Constants: PRODUCTS, BX, BY, THREAD_M, THREAD_N, UNROLL, PREFETCH, IMAGE_IS_A, RESIDENT.

#include "epilogue/sinks.hip"
#include "tiles/thread_map.hip"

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

    DEVICE void read(Unsigned first_k, Buffer& buffer) const {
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

template <class P> struct Pointwise {
    using Rows = Strip<THREAD_M, BY>;
    using Columns = Strip<THREAD_N, BX>;
    using Tile = WorkTile<P, Rows::TILE, Columns::TILE>;
    using Accumulators = Acc[THREAD_M][THREAD_N];

    template <class Operands, class Epilogue>
    static DEVICE void run(const Tile& tile, const Operands& operands, const Epilogue& epilogue) {
        const RegisterReader<typename P::A, Rows> reader_a(operands.a, tile.batch, tile.m, threadIdx.y);
        const RegisterReader<typename P::B, Columns> reader_b(operands.b, tile.batch, tile.n, threadIdx.x);
        Accumulators sums = {};
        if constexpr (IMAGE_IS_A) stream(reader_a, reader_b, sums);
        else stream(reader_b, reader_a, sums);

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
    static DEVICE void stream(const Image& image, const Filter& filter, Accumulators& sums) {
        constexpr int RING = PREFETCH + 1;
        constexpr Unsigned K = P::K;
        typename Image::Buffer pixels[RING];
#pragma unroll
        for (int slot = 0; slot < PREFETCH; ++slot)
            if (slot * UNROLL < K) image.read(slot * UNROLL, pixels[slot]);
#pragma unroll 1
        for (Unsigned first = 0; first < K; first += RING * UNROLL) {
#pragma unroll
            for (int slot = 0; slot < RING; ++slot) {
                const Unsigned k = first + slot * UNROLL, ahead = k + PREFETCH * UNROLL;
                if (K % (RING * UNROLL) != 0 && k >= K) break;
                typename Filter::Buffer weights;
                filter.read(k, weights);
                if (ahead < K) image.read(ahead, pixels[(slot + PREFETCH) % RING]);
                if constexpr (IMAGE_IS_A) multiply(pixels[slot], weights, sums);
                else multiply(weights, pixels[slot], sums);
            }
        }
    }

    template <class Left, class Right> static DEVICE void multiply(const Left& a, const Right& b, Accumulators& sums) {
#pragma unroll
        for (int k = 0; k < UNROLL; ++k)
#pragma unroll
            for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
                for (int j = 0; j < THREAD_N; ++j) sums[i][j] += a.at[k][i] * b.at[k][j];
        pin_accumulators(sums);
        schedule_barrier();
    }
};

KERNEL(BX * BY, RESIDENT)
pointwise(const ElementA* a, const ElementB* b, const ElementOut* bias, const ElementOut* addend,
          ElementOut* out) {
    await_earlier_launches();
    BlockPerTile<Pointwise>::run(PRODUCTS{}, Operands<ElementA, ElementB>{a, b},
                                 LinearEpilogue{{bias, addend, out}, nullptr});
}
