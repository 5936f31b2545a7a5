// The orders in which a warp of the matrix loop loads tiles, reads fragments and multiplies them.
//
// A tile of depth is Fragments::STEPS steps. loops/mma_loop.hip defines the types that these functions take.
// The first two schedules call end_tile(index) after a tile's last instruction.
// Constant: STAGES.

#include "prelude.hip"

// Schedule::READ_AHEAD, for asynchronous copies. They land by themselves, which leaves registers for a second set of
// fragments. Those are read a step ahead, across the barrier too.
template <class Fragments, class Stages, class Coord, class Accumulators, class Hook>
DEVICE void accumulate_ahead(Stages& pipeline, const Coord& coord, Accumulators& sums, Hook&& end_tile) {
    constexpr int STEPS = Fragments::STEPS;
    Fragments next;
    next.read(pipeline, coord, 0);
#pragma unroll 1
    for (Index index = 0; index < pipeline.count; ++index) {
        pipeline.prefetch(index);
#pragma unroll
        for (int step = 1; step <= STEPS; ++step) {
            const Fragments current = next;
            if (step == STEPS && Stages::ADVANCES) pipeline.advance(index);
            next.read(pipeline, coord, step % STEPS);
            current.multiply_into(sums);
        }
        end_tile(index);
    }
}

// Schedule::PHASES, with two stages and one set of fragments. The next tile's loads go out first and wait in registers.
// A wave that multiplies has priority over its neighbours that load.
template <class Fragments, class Stages, class Coord, class Accumulators, class Hook>
DEVICE void accumulate_in_phases(Stages& pipeline, const Coord& coord, Accumulators& sums, Hook&& end_tile) {
#pragma unroll 1
    for (Index index = 0; index < pipeline.count; ++index) {
        pipeline.prefetch(index);
#pragma unroll
        for (int step = 0; step < Fragments::STEPS; ++step) {
            schedule_barrier();
            Fragments fragments;
            fragments.read(pipeline, coord, step);
            set_priority<1>();
            fragments.multiply_into(sums);
            pin_accumulators(sums);
            set_priority<0>();
        }
        schedule_barrier();
        end_tile(index);
        if (Stages::ADVANCES) pipeline.advance(index);
    }
}

// Schedule::INTERLEAVED, for CDNA. The next tile waits in registers, so a single stage will do, and it may fill all of
// the LDS. A warp issues its instructions row by row, and reads fragments a quarter of a step ahead of them. The last
// step's fragments are read all at once, and its quarters keep the matrix units busy during the change of tiles:
//
//   first quarter | with one stage, a barrier: all have read | second | store the next tile, load the one after
//   third quarter | a barrier: all have stored | fourth, over the first reads of the next tile
//
// The loop starts at the loads, so that every instruction is issued before it waits for them. On its first pass the
// third and fourth quarters therefore multiply zeros.
template <class Fragments, class Stages, class Coord, class Accumulators>
DEVICE void accumulate_interleaved(Stages& pipeline, const Coord& coord, Accumulators& sums) {
    constexpr int STEPS = Fragments::STEPS, LAST = STEPS - 1, ROWS = sizeof sums / sizeof sums[0];
    constexpr int SECOND = ROWS / 4, THIRD = ROWS / 2, FOURTH = 3 * ROWS / 4, LEAD = ROWS - FOURTH;
    static_assert(STEPS > 1, "the last step's fragments are still in use when the first's are read");
    Fragments steps[STEPS] = {};  // a fragment has registers only from its read to its last use
    const auto multiply = [&](int step, int first_row, int end_row) {
        schedule_barrier();
        steps[step].multiply_into(sums, first_row, end_row);
        schedule_barrier();
    };
#pragma unroll 1
    for (Index index = 0; index < pipeline.count; ++index) {
        pipeline.prefetch(index);
        multiply(LAST, THIRD, FOURTH);
        wait_for_shared_stores();
        __syncthreads();
#pragma unroll
        for (int read = 0; read < STEPS * ROWS; ++read) {
            const int step = read / ROWS, due = read - LEAD;
            if (read % ROWS == 0) steps[step].read_b(pipeline, coord, step);
            steps[step].read_a(pipeline, coord, step, read % ROWS);
            if (due < 0) multiply(LAST, ROWS + due, ROWS + due + 1);
            else if (due < LAST * ROWS) multiply(due / ROWS, due % ROWS, due % ROWS + 1);
        }
        multiply(LAST, 0, SECOND);
        if constexpr (STAGES == 1) __syncthreads();
        multiply(LAST, SECOND, THIRD);
        pipeline.advance_early(index);
    }
    multiply(LAST, THIRD, ROWS);
}
