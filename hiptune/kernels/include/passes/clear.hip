// A first launch that zeroes a result of which the main loop will write only a part.
// Constants: CLEARED (a view with a single row in each matrix), CLEAR_THREADS.

#include "memory.hip"
#include "tiles/view.hip"

KERNEL(CLEAR_THREADS, 1) clear(ElementOut* out) {
    await_earlier_launches();
    constexpr int VECTOR = CLEARED::VECTOR;
    constexpr Unsigned PER_MATRIX = CLEARED::Columns::EXTENT / VECTOR;
    const Unsigned index = block_index() * CLEAR_THREADS + threadIdx.x, batch = index / PER_MATRIX;
    const Place place = CLEARED::matrix(batch) + CLEARED::Columns::at(index % PER_MATRIX * VECTOR);
    if (batch < Unsigned(CLEARED::Batch::EXTENT)) store(out + place.offset, Vector<ElementOut, VECTOR>{});
}
