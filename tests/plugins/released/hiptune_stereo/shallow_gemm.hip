// GEMM with a short reduction. A thread keeps VECTOR columns of b in registers, and walks down ROWS rows of a.
// Constants: M, N, K, LDA, LDB, LDC, THREADS, ROWS, VECTOR.

#include "epilogue.hip"

KERNEL(THREADS, 1) shallow_gemm(const T* a, const T* b, const T* bias, const T* addend, T* out) {
    await_earlier_launches();
    const Index thread = block_index() * THREADS + threadIdx.x;
    const Index first_row = thread / (N / VECTOR) * ROWS, column = thread % (N / VECTOR) * VECTOR;

    Vector<Acc, VECTOR> columns[K];
#pragma unroll
    for (int k = 0; k < K; ++k) columns[k] = widen(load<VECTOR>(b + Index(k) * LDB + column));

    const Output output{bias, addend, out};
    for (Index row = first_row; row < first_row + ROWS && row < M; ++row) {
        Vector<Acc, VECTOR> sums = {};
#pragma unroll
        for (int k = 0; k < K; ++k) {
            const Acc factor = widen(a[row * LDA + k]);
#pragma unroll
            for (int e = 0; e < VECTOR; ++e) sums.at[e] += factor * columns[k].at[e];
        }
        output.finish<1>(row * LDC + column, column, sums);
    }
}
