// As repack.hip, for an operand whose rows are counted at run time, and may be gathered.
// Constants: PACK_ROWS_JOB, REPACK_THREADS.

#include "tiles/copy.hip"

KERNEL(REPACK_THREADS, 1) pack_rows(const void* a, const int* a_rows, void* workspace, long long m) {
    await_earlier_launches();
    PACK_ROWS_JOB::run(block_index(), a, workspace, Unsigned(m), a_rows);
}
