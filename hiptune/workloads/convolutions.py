"""What the readers of convolutions share."""

from collections.abc import Sequence

from hiptune.model.conv import Conv
from hiptune.model.ops import parse_problem
from hiptune.workloads.workload import Fields, Unserved

_ADJOINT = {"forward": "backward_data", "backward_data": "forward", "backward_weight": "backward_weight"}


def output_extents(fields: Fields) -> list[int]:
    problem = parse_problem(fields)
    assert isinstance(problem, Conv)
    return list(problem.output_extents)


def reaches(fields: Fields) -> list[int]:
    """How many elements the dilated filter spans along each axis."""
    return [dilation * (taps - 1) + 1 for taps, dilation in zip(fields["filter"], fields["dilation"], strict=True)]


def with_end_pads(fields: Fields, ends: Sequence[int]) -> Fields:
    """`ends` pad after each axis. They are left out if no window reaches the pads by which they differ from `pad`."""
    axes = zip(fields["input"], fields["pad"], ends, fields["stride"], reaches(fields), strict=True)
    even = all(
        (extent + 2 * before - reach) // stride == (extent + before + after - reach) // stride
        for extent, before, after, stride, reach in axes
    )
    return fields if even else fields | {"pad_end": list(ends)}


def unpadded_transposed_extents(fields: Fields, output_pads: Sequence[int]) -> list[int]:
    axes = zip(fields["input"], fields["stride"], reaches(fields), output_pads, strict=True)
    return [(extent - 1) * stride + reach + extra for extent, stride, reach, extra in axes]


def untransposed(fields: Fields, outputs: Sequence[int]) -> Fields:
    """A transposed convolution that gives `outputs` is the data gradient of the one that takes them."""
    swapped = {"c": fields["k"], "k": fields["c"], "input": list(outputs), "direction": _ADJOINT[fields["direction"]]}
    axes = zip(unpadded_transposed_extents(fields, [0] * len(outputs)), fields["pad"], outputs, strict=True)
    adjoint = with_end_pads(fields | swapped, [max(full - before - extent, 0) for full, before, extent in axes])
    if output_extents(adjoint) != fields["input"]:
        raise Unserved("the padding of this transposed convolution's output matches no plain convolution")
    return adjoint
