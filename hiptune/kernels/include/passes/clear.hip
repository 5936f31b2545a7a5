// A first launch for a data gradient with positions that no tap reaches, which the main loop does not write.
// Their sums are zero, and they get the epilogue like any other.
// Constants: CLEARED (a view whose batch is the images, and whose columns give the channel and the position of each
// element of an image), CLEAR_VECTOR, CLEAR_THREADS, and CLEAR_STRIDE, _PAD, _TAPS and _DILATION for D, H and W.

#include "epilogue.hip"
#include "tiles/view.hip"

// Whether the main loop writes this position along one dimension.
template <int STRIDE, int PAD, int TAPS, int DILATION> DEVICE bool is_reached(int position) {
    constexpr int PHASES = smaller(TAPS, STRIDE / common_divisor(STRIDE, DILATION));
    bool reached = false;
    for (int tap = 0; tap < PHASES; ++tap) reached |= (position + PAD - tap * DILATION) % STRIDE == 0;
    return reached;
}

KERNEL(CLEAR_THREADS, 1) clear(const ElementOut* bias, const ElementOut* addend, ElementOut* out) {
    await_earlier_launches();
    constexpr Unsigned PER_IMAGE = CLEARED::Columns::EXTENT / CLEAR_VECTOR;
    const Unsigned index = block_index() * CLEAR_THREADS + threadIdx.x;
    const Unsigned image = index / PER_IMAGE, element = index % PER_IMAGE * CLEAR_VECTOR;
    const Place place = CLEARED::Columns::at(element);
    // The main loop overwrites the other positions, but must find their addend as it was, and that may be `out`.
    const bool kept = BETA != 0 && is_reached<CLEAR_STRIDE_D, CLEAR_PAD_D, CLEAR_TAPS_D, CLEAR_DILATION_D>(place.d) &&
                      is_reached<CLEAR_STRIDE_H, CLEAR_PAD_H, CLEAR_TAPS_H, CLEAR_DILATION_H>(place.h) &&
                      is_reached<CLEAR_STRIDE_W, CLEAR_PAD_W, CLEAR_TAPS_W, CLEAR_DILATION_W>(place.w);
    if (image >= Unsigned(CLEARED::Batch::EXTENT) || kept) return;
    Output{bias, addend, out}.finish<1>(CLEARED::matrix(image).offset + Index(element), place.offset,
                                        Vector<Acc, CLEAR_VECTOR>{});
}
