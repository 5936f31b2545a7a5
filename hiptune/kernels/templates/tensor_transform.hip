// out[f,p,q,r] = sum of t[f,i,j,l] * c[i,p] * c[j,q] * c[l,r].
//
// Each of the three products replaces every fiber (a line of K values along one axis) by its product with c.
// A fiber has one owner, so a pass works in place and the tensor needs a single buffer. Where TENSORS tensors
// fit in shared memory, one launch reads them, makes all three passes and writes them. Otherwise a first launch
// does the two passes that stay inside a K x K plane, and a second does the last from the workspace.
// Constants: K, BATCH, BX, BY, PLANES (per block), ROW_PITCH, PLANE_PITCH, FIBERS, UNROLL, MATRIX, FUSED, RESIDENT,
// Instruction. All three operands have the type ElementOut.

#include "arch/matrix.hip"

constexpr int THREADS = BX * BY;
enum Along { ACROSS_PLANES, DOWN_COLUMNS, ALONG_ROWS };

// The fibers along one axis of a stack of K x K planes.
template <Along AXIS, class Element, int ROW = K, int PLANE = K * K> struct Fibers {
    static constexpr int STEP = AXIS == ACROSS_PLANES ? PLANE : AXIS == DOWN_COLUMNS ? ROW : 1;
    Element* data;

    DEVICE Element* start(unsigned fiber) const {
        const unsigned inner = fiber % K, outer = fiber / K;
        if constexpr (AXIS == ACROSS_PLANES) return data + (outer / K * K * PLANE + outer % K * ROW + inner);
        else return data + (outer * PLANE + inner * (AXIS == DOWN_COLUMNS ? 1 : ROW));
    }
};

// Plain multiply-adds. A thread takes FIBERS fibers at a time, and reads c from shared memory.
struct FmaEngine {
    static constexpr int VECTOR = WIDEST<Acc>, PITCH = round_up(K, VECTOR), SHARED = K * PITCH;
    const Acc* matrix;
    unsigned thread;

    DEVICE FmaEngine(const ElementOut* c, Acc* shared) : matrix(shared), thread(thread_index<BX, BY>()) {
        for (unsigned i = thread; i < SHARED; i += THREADS)
            shared[i] = widen(load<1>(c + i / PITCH * K + i % PITCH, i % PITCH < K).at[0]);
        __syncthreads();
    }

    template <class From, class To> DEVICE void pass(unsigned count, From from, To to) const {
        const unsigned share = (count + FIBERS - 1) / FIBERS;
#pragma unroll 1
        for (unsigned first = thread; first < share; first += THREADS) {
            Acc sums[FIBERS][K] = {};
#pragma unroll UNROLL
            for (int i = 0; i < K; ++i) {
                Acc weights[PITCH];
#pragma unroll
                for (int p = 0; p < PITCH; p += VECTOR) scatter(weights + p, load<VECTOR>(matrix + i * PITCH + p));
#pragma unroll
                for (int f = 0; f < FIBERS; ++f) {
                    const unsigned fiber = first + f * share;
                    const Acc value = widen(load<1>(from.start(fiber) + i * From::STEP, f == 0 || fiber < count).at[0]);
#pragma unroll
                    for (int p = 0; p < K; ++p) sums[f][p] += value * weights[p];
                }
                pin_accumulators(sums);
            }
#pragma unroll
            for (int f = 0; f < FIBERS; ++f) {
                if (first + f * share >= count) continue;
#pragma unroll
                for (int p = 0; p < K; ++p) narrow(sums[f][p], to.start(first + f * share)[p * To::STEP]);
            }
        }
    }
};

// Matrix instructions. A warp takes FIBERS groups of I::M fibers at a time, and keeps c in registers.
template <class I> struct MatrixEngine {
    static constexpr int DEPTH = ceil_div(K, I::K), WIDTH = ceil_div(K, I::N), SHARED = 0;
    typename I::B matrix[DEPTH][WIDTH];
    unsigned lane, warp;

    DEVICE MatrixEngine(const ElementOut* c, Acc*)
        : lane(thread_index<BX, BY>() % I::LANES), warp(thread_index<BX, BY>() / I::LANES) {
#pragma unroll
        for (int tile = 0; tile < DEPTH * WIDTH; ++tile) {
            const unsigned i = tile / WIDTH * I::K + I::b_cell(lane, 0).row;
            const unsigned p = tile % WIDTH * I::N + I::b_cell(lane, 0).column;
            matrix[tile / WIDTH][tile % WIDTH] = widen(load<1>(c + i * K + p, (i < K) & (p < K)));
        }
    }

    template <class From, class To> DEVICE void pass(unsigned count, From from, To to) const {
        constexpr int SWEEP = THREADS / I::LANES * I::M;
#pragma unroll 1
        for (unsigned first = warp * I::M; first < count; first += FIBERS * SWEEP) {
            typename I::A values[FIBERS][DEPTH];
#pragma unroll
            for (int f = 0; f < FIBERS; ++f) read(from, first + f * SWEEP, count, values[f]);
            sync_warp();  // a pass in place overwrites what other lanes have read
#pragma unroll
            for (int f = 0; f < FIBERS; ++f)
                if (first + f * SWEEP < count) multiply(values[f], to, first + f * SWEEP, count);
        }
    }

    template <class From>
    DEVICE void read(From from, unsigned first, unsigned count, typename I::A (&values)[DEPTH]) const {
#pragma unroll
        for (int e = 0; e < I::A_ROWS; ++e) {
            const Cell cell = I::a_cell(lane, e);
            const auto* const start = from.start(first + cell.row) + cell.column * From::STEP;
#pragma unroll
            for (int d = 0; d < DEPTH; ++d) {
                const bool valid = (first + cell.row < count) & ((d + 1) * I::K <= K || d * I::K + cell.column < K);
                values[d].at[e] = widen(load<1>(start + d * I::K * From::STEP, valid).at[0]);
            }
        }
    }

    template <class To>
    DEVICE void multiply(const typename I::A (&values)[DEPTH], To to, unsigned first, unsigned count) const {
        typename I::D sums[WIDTH] = {};
#pragma unroll
        for (int d = 0; d < DEPTH; ++d)
#pragma unroll
            for (int w = 0; w < WIDTH; ++w) I::multiply(values[d], matrix[d][w], sums[w]);
#pragma unroll
        for (int e = 0; e < I::D_SLOTS; ++e) {
            const Cell cell = I::d_cell(lane, e);
            auto* const start = to.start(first + cell.row) + cell.column * To::STEP;
#pragma unroll
            for (int w = 0; w < WIDTH; ++w)
                if ((first + cell.row < count) & ((w + 1) * I::N <= K || w * I::N + cell.column < K))
                    narrow(sums[w].at[e], start[w * I::N * To::STEP]);
        }
    }
};

using Engine = Choose<!MATRIX, FmaEngine, MatrixEngine<Instruction>>;
template <Along AXIS> using OnChip = Fibers<AXIS, Acc, ROW_PITCH, PLANE_PITCH>;

// Blocks stride over the batch, STEP planes at a time. Calls body(offset in elements, number of fibers).
template <int STEP, class Body> DEVICE void for_each_stack(Body&& body) {
    constexpr Unsigned ALL = Unsigned(BATCH) * K;
#pragma unroll 1
    for (Unsigned plane = blockIdx.x * Unsigned(STEP); plane < ALL; plane += gridDim.x * Unsigned(STEP))
        body(Index(plane) * (K * K), unsigned(ALL % STEP ? smaller(Unsigned(STEP), ALL - plane) : STEP) * K);
}

KERNEL(THREADS, RESIDENT) tensor_transform(const ElementOut* t, const ElementOut* c, ElementOut* out) {
    await_earlier_launches();
    if constexpr (!FUSED) return;
    const Engine engine(c, shared_memory<Acc>());
    Acc* const stack = shared_memory<Acc>() + Engine::SHARED;
    for_each_stack<PLANES>([&](Index offset, unsigned count) {
        engine.pass(count, Fibers<DOWN_COLUMNS, const ElementOut>{t + offset}, OnChip<DOWN_COLUMNS>{stack});
        __syncthreads();
        engine.pass(count, OnChip<ALONG_ROWS>{stack}, OnChip<ALONG_ROWS>{stack});
        __syncthreads();
        engine.pass(count, OnChip<ACROSS_PLANES>{stack}, Fibers<ACROSS_PLANES, ElementOut>{out + offset});
        __syncthreads();
    });
}

KERNEL(THREADS, RESIDENT) transform_planes(const ElementOut* t, const ElementOut* c, Acc* workspace) {
    await_earlier_launches();
    if constexpr (FUSED) return;
    const Engine engine(c, shared_memory<Acc>());
    Acc* const stack = shared_memory<Acc>() + Engine::SHARED;
    for_each_stack<PLANES>([&](Index offset, unsigned count) {
        engine.pass(count, Fibers<ALONG_ROWS, const ElementOut>{t + offset}, OnChip<ALONG_ROWS>{stack});
        __syncthreads();
        engine.pass(count, OnChip<DOWN_COLUMNS>{stack}, Fibers<DOWN_COLUMNS, Acc>{workspace + offset});
        __syncthreads();
    });
}

KERNEL(THREADS, RESIDENT) transform_across(const Acc* workspace, const ElementOut* c, ElementOut* out) {
    await_earlier_launches();
    if constexpr (FUSED) return;
    const Engine engine(c, shared_memory<Acc>());
    for_each_stack<K>([&](Index offset, unsigned count) {
        engine.pass(count, Fibers<ACROSS_PLANES, const Acc>{workspace + offset},
                    Fibers<ACROSS_PLANES, ElementOut>{out + offset});
    });
}
