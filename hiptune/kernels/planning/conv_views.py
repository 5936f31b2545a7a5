"""Each direction of a convolution as matrix products. Groups are the batch.

| Direction       | Result                     | Reduction              |
|-----------------|----------------------------|------------------------|
| forward         | pixels by output channels  | taps, input channels   |
| backward_data   | pixels by input channels   | taps, output channels  |
| backward_weight | output channels by weights | pixels                 |

The result's contiguous axis is always the product's N.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from hiptune.kernels.planning.geometry import ceil_div
from hiptune.kernels.planning.product import Product, axis_of, bias_view, operand_view
from hiptune.kernels.planning.views import Axis, Digit, View, length, make_view
from hiptune.model.conv import Conv, Windowed
from hiptune.model.plan import BufferArg, Operand


class Image:
    """Makes digits and views of a tensor shaped `[n, channels, *space]`."""

    def __init__(self, operand: Operand, groups: int) -> None:
        self.operand = operand
        per_group = operand.shape[1] // groups
        self.images = axis_of(operand, 0)
        self.groups = [Digit(groups, per_group * operand.strides[1])]
        self.channels = [Digit(per_group, operand.strides[1])]
        self.pixels = axis_of(operand, 0, *range(2, len(operand.shape)))

    def walk(self, counts: Sequence[int], steps: Sequence[int]) -> list[Digit]:
        """One digit for each dimension, which takes `count` places that are `step` pixels apart."""
        rank = len(counts)
        return [
            Digit(count, step * stride, _in_3d([step * (other == axis) for other in range(rank)]))
            for axis, (count, step, stride) in enumerate(
                zip(counts, steps, self.operand.strides[2:], strict=True)
            )
        ]

    def view(self, batch: Axis, rows: Axis, columns: Axis, start: Sequence[int]) -> View:
        operand = self.operand
        origin = sum(place * stride for place, stride in zip(start, operand.strides[2:], strict=True))
        axes = (batch, rows, columns)
        return make_view(
            BufferArg(name=operand.name),
            operand.dtype.size,
            axes,
            origin,
            _in_3d(start),
            _in_3d(operand.shape[2:]),
        )


def _in_3d(values: Sequence[int]) -> tuple[int, ...]:
    return (0, 0, *values)[-3:]


class Windows:
    """The digits that pick an element of an image's sliding windows."""

    def __init__(self, problem: Windowed, flipped: bool = False) -> None:
        self.image = Image(problem.image, problem.groups)
        self.pixels = [*self.image.images, *self.image.walk(problem.output_extents, problem.stride)]
        self.taps = self.image.walk(problem.filter, [-step if flipped else step for step in problem.dilation])
        dimensions = zip(problem.filter, problem.dilation, problem.pad, strict=True)
        self.start = [flipped * (taps - 1) * dilation - pad for taps, dilation, pad in dimensions]


def _ordered(taps: Axis, channels: Axis, channels_last: bool) -> Axis:
    return [*taps, *channels] if channels_last else [*channels, *taps]


def conv_products(problem: Conv, channels_last_reduction: bool = False) -> list[Product]:
    """A forward reduction follows the weights' order in memory, unless it is asked to run over channels last."""
    if problem.direction == "forward":
        return [_forward(problem, channels_last_reduction or problem.layout == "nhwc")]
    if problem.direction == "backward_weight":
        return [_backward_weight(problem)]
    phases = itertools.product(*(_phases(problem, axis) for axis in range(problem.rank)))
    return sorted(
        (_backward_data(problem, combination) for combination in phases), key=lambda product: -product.k
    )


def _filter_digits(problem: Conv, weights: Operand) -> tuple[Axis, Axis, Axis, Axis]:
    """Groups, output channels, input channels and taps."""
    per_group = problem.k // problem.groups
    groups, outputs = (
        Digit(problem.groups, per_group * weights.strides[0]),
        Digit(per_group, weights.strides[0]),
    )
    return [groups], [outputs], axis_of(weights, 1), axis_of(weights, *range(2, 2 + problem.rank))


def _forward(problem: Conv, channels_last: bool) -> Product:
    windows = Windows(problem, problem.mode == "convolution")
    x, y = windows.image, Image(problem.output, problem.groups)
    groups, outputs, inputs, taps = _filter_digits(problem, problem.weights)
    image = x.view(x.groups, windows.pixels, _ordered(windows.taps, x.channels, channels_last), windows.start)
    filters = operand_view(problem.weights, groups, outputs, _ordered(taps, inputs, channels_last))
    bias_groups, bias = [Digit(problem.groups, length(outputs))], [Digit(length(outputs), 1)]
    if problem.layout == "nhwc":
        result = operand_view(y.operand, y.groups, y.pixels, y.channels)
        return Product(image, filters, result, bias_view(y.operand, bias_groups, [], bias))
    result = operand_view(y.operand, y.groups, y.channels, y.pixels)
    return Product(filters, image, result, bias_view(y.operand, bias_groups, bias, []))


def _backward_weight(problem: Conv) -> Product:
    windows = Windows(problem, problem.mode == "convolution")
    x, dy, channels_last = windows.image, Image(problem.features, problem.groups), problem.layout == "nhwc"
    groups, outputs, inputs, taps = _filter_digits(problem, problem.output)
    return Product(
        operand_view(dy.operand, dy.groups, dy.channels, dy.pixels),
        x.view(x.groups, _ordered(windows.taps, x.channels, channels_last), windows.pixels, windows.start),
        operand_view(problem.output, groups, outputs, _ordered(taps, inputs, channels_last)),
    )


@dataclass(frozen=True)
class _Phases:
    """Along one dimension, the residues modulo the stride that equally many taps reach.

    Phase `f`, at place `u`, is the input position `u·stride + f·dilation - pad`. Its tap `j` is the filter's
    `f + j·tap_step`, and reads the output position `u - j·output_step`.
    """

    first: int
    count: int
    taps: int
    tap_step: int
    output_step: int
    first_place: int
    places: int


def _phases(problem: Conv, axis: int) -> list[_Phases]:
    stride, dilation, pad, taps = (
        problem.stride[axis],
        problem.dilation[axis],
        problem.pad[axis],
        problem.filter[axis],
    )
    period, output_step = stride // gcd(stride, dilation), dilation // gcd(stride, dilation)
    fewest, longer = divmod(taps, period)
    classes = []
    for first, count, reached in ((0, longer, fewest + 1), (longer, period - longer, fewest)):
        if count and reached:
            lowest = ceil_div(pad - (first + count - 1) * dilation, stride)
            highest = (problem.input[axis] - 1 + pad - first * dilation) // stride
            classes.append(
                _Phases(first, count, reached, period, output_step, lowest, max(1, highest - lowest + 1))
            )
    return classes


def leaves_gaps(problem: Conv) -> bool:
    """Whether the products skip elements of the result, which are zero because no tap reaches them."""
    reached = [sum(phases.count for phases in _phases(problem, axis)) for axis in range(problem.rank)]
    return problem.direction == "backward_data" and reached != list(problem.stride)


def _backward_data(problem: Conv, phases: Sequence[_Phases]) -> Product:
    """Phases read the same gradients, so they join the channels in the product's result."""
    dy, dx, w = (
        Image(problem.features, problem.groups),
        Image(problem.output, problem.groups),
        problem.weights,
    )
    channels_last, flipped = problem.layout == "nhwc", problem.mode == "convolution"
    places, ones = [p.places for p in phases], [1] * problem.rank

    dy_taps = dy.walk([p.taps for p in phases], [-p.output_step for p in phases])
    gradients = dy.view(
        dy.groups,
        [*dy.images, *dy.walk(places, ones)],
        [*dy_taps, *dy.channels],
        [p.first_place for p in phases],
    )

    groups, outputs, inputs, all_taps = _filter_digits(problem, w)
    steps = [-digit.stride if flipped else digit.stride for digit in all_taps]
    origin = flipped * sum((digit.extent - 1) * digit.stride for digit in all_taps)
    origin += sum(p.first * step for p, step in zip(phases, steps, strict=True))
    w_phases = [Digit(p.count, step) for p, step in zip(phases, steps, strict=True)]
    w_taps = [Digit(p.taps, p.tap_step * step) for p, step in zip(phases, steps, strict=True)]
    filters = operand_view(w, groups, _ordered(w_phases, inputs, channels_last), [*w_taps, *outputs], origin)

    pixels = [*dx.images, *dx.walk(places, problem.stride)]
    channels = _ordered(dx.walk([p.count for p in phases], problem.dilation), dx.channels, channels_last)
    dimensions = zip(phases, problem.stride, problem.dilation, problem.pad, strict=True)
    start = [p.first_place * stride + p.first * dilation - pad for p, stride, dilation, pad in dimensions]
    if channels_last:
        return Product(gradients, filters, dx.view(dx.groups, pixels, channels, start))
    return Product(filters, gradients, dx.view(dx.groups, channels, pixels, start))
