"""What packed matrices look like, and the one packed form of a range's constant weights."""

from hiptune.kernels.planning.geometry import VECTOR_BYTES, round_up
from hiptune.model.plan import PACKED_WEIGHTS, Operand

_SECTOR_BYTES = 32
_MOST_GROWTH = 1.05  # of quantized weights that are held in their packed form


def padded_depth(depth: int, size: int) -> int:
    """Rows start on a vector, and long ones on a sector."""
    padded: int = round_up(depth, VECTOR_BYTES // size)
    return round_up(padded, _SECTOR_BYTES // size) if padded > 8 * _SECTOR_BYTES else padded


def is_worth_holding(weights: Operand, packed_elements: int) -> bool:
    """Weights are quantized to save memory, so a packed form that gives much of that back is not kept."""
    return bool(weights.dtype.size > 1 or round_up(packed_elements, 256) <= _MOST_GROWTH * weights.span_bytes)


def shared_form(weights: Operand) -> Operand | None:
    """Weights `[batch, k, n]` as a Linear layer holds them, with aligned rows, which every template can read.

    None where they lie so already, or would grow too much. No template or count of tokens has a say in this, so all
    the spans of a range agree.
    """
    (batch, depth, columns), size = weights.shape, weights.dtype.size
    batch_stride, depth_stride, column_stride = weights.strides
    multiples = (depth, column_stride * (columns > 1), batch_stride * (batch > 1))
    if depth_stride == 1 and all(multiple * size % VECTOR_BYTES == 0 for multiple in multiples):
        return None
    pitch = padded_depth(depth, size)
    strides = (columns * pitch if batch_stride else 0, 1, pitch)
    packed = weights.model_copy(update={"name": PACKED_WEIGHTS, "shape": (batch, pitch, columns), "strides": strides})
    return packed if is_worth_holding(weights, packed.span) else None
