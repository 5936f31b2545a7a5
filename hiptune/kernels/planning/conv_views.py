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
from dataclasses import dataclass, replace
from math import gcd

from hiptune.kernels.planning.geometry import ceil_div
from hiptune.kernels.planning.product import Product, bias_view, operand_view
from hiptune.kernels.planning.views import Axis, Digit, View, axis_of, length
from hiptune.kernels.planning.windows import Image, Windows, ordered
from hiptune.model.conv import Conv
from hiptune.model.plan import Operand

CONV_EXTENSIONS = frozenset({"pad_end", "backward_data_epilogue", "constant_weights"})


def conv_products(problem: Conv, channels_last: bool = False) -> list[Product]:
    """A window's elements follow the weights' order in memory, unless they are asked to have channels last."""
    channels_last |= problem.layout == "nhwc"
    if problem.direction == "forward":
        return [_forward(problem, channels_last)]
    if problem.direction == "backward_weight":
        return [_backward_weight(problem, channels_last)]
    phases = itertools.product(*(_phases(problem, axis) for axis in range(problem.rank)))
    return sorted((_backward_data(problem, combination) for combination in phases), key=lambda product: -product.k)


def _filter_digits(problem: Conv, weights: Operand) -> tuple[Axis, Axis, Axis, Axis]:
    """Groups, output channels, input channels and taps."""
    per_group = problem.k // problem.groups
    groups, outputs = (Digit(problem.groups, per_group * weights.strides[0]), Digit(per_group, weights.strides[0]))
    return [groups], [outputs], axis_of(weights, 1), axis_of(weights, *range(2, 2 + problem.rank))


def _forward(problem: Conv, channels_last: bool) -> Product:
    windows, y = Windows.of(problem, problem.mode == "convolution"), Image(problem.output, problem.groups)
    groups, outputs, inputs, taps = _filter_digits(problem, problem.weights)
    image = windows.view(channels_last)
    filters = operand_view(problem.weights, groups, outputs, ordered(taps, inputs, channels_last))
    bias_groups, bias = [Digit(problem.groups, length(outputs))], [Digit(length(outputs), 1)]
    if problem.layout == "nhwc":
        result = operand_view(y.operand, y.groups, y.pixels, y.channels)
        return Product(image, filters, result, bias_view(y.operand, bias_groups, [], bias), windows)
    result = operand_view(y.operand, y.groups, y.channels, y.pixels)
    return Product(filters, image, result, bias_view(y.operand, bias_groups, bias, []), windows)


def _backward_weight(problem: Conv, channels_last: bool) -> Product:
    windows = Windows.of(problem, problem.mode == "convolution", summed=False)
    dy = Image(problem.features, problem.groups)
    groups, outputs, inputs, taps = _filter_digits(problem, problem.output)
    return Product(
        operand_view(dy.operand, dy.groups, dy.channels, dy.pixels),
        windows.view(channels_last),
        operand_view(problem.output, groups, outputs, ordered(taps, inputs, channels_last)),
        windows=windows,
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
            classes.append(_Phases(first, count, reached, period, output_step, lowest, max(1, highest - lowest + 1)))
    return classes


def leaves_gaps(problem: Conv) -> bool:
    """Whether the products skip elements of the result, whose sums are zero because no tap reaches them."""
    reached = [sum(phases.count for phases in _phases(problem, axis)) for axis in range(problem.rank)]
    return problem.direction == "backward_data" and reached != list(problem.stride)


def _backward_data(problem: Conv, phases: Sequence[_Phases]) -> Product:
    """Phases read the same gradients, so they join the channels in the product's result."""
    dy, dx, w = (Image(problem.features, problem.groups), Image(problem.output, problem.groups), problem.weights)
    channels_last, flipped = problem.layout == "nhwc", problem.mode == "convolution"
    places, ones = [p.places for p in phases], [1] * problem.rank

    taps, tap_steps = [p.taps for p in phases], [-p.output_step for p in phases]
    windows = Windows(dy, places, ones, taps, tap_steps, [p.first_place for p in phases])
    gradients = windows.view()

    groups, outputs, inputs, all_taps = _filter_digits(problem, w)
    steps = [-digit.stride if flipped else digit.stride for digit in all_taps]
    origin = flipped * sum((digit.extent - 1) * digit.stride for digit in all_taps)
    origin += sum(p.first * step for p, step in zip(phases, steps, strict=True))
    w_phases = [Digit(p.count, step) for p, step in zip(phases, steps, strict=True)]
    w_taps = [Digit(p.taps, p.tap_step * step) for p, step in zip(phases, steps, strict=True)]
    filters = operand_view(w, groups, ordered(w_phases, inputs, channels_last), [*w_taps, *outputs], origin)

    pixels = [*dx.images, *dx.walk(places, problem.stride)]
    phase_digits = dx.walk([p.count for p in phases], problem.dilation)
    channels = ordered(phase_digits, dx.channels, channels_last)
    dimensions = zip(phases, problem.stride, problem.dilation, problem.pad, strict=True)
    start = [p.first_place * stride + p.first * dilation - pad for p, stride, dilation, pad in dimensions]
    bias_groups = [Digit(problem.groups, dx.group_channels)]
    bias = ordered([Digit(length(phase_digits), 0)], [Digit(dx.group_channels, 1)], channels_last)
    if not channels_last:
        result = dx.view(dx.groups, channels, pixels, start)
        return Product(filters, gradients, result, bias_view(dx.operand, bias_groups, bias, []), windows)
    result = dx.view(dx.groups, pixels, channels, start)
    result = _within_pixels(result, dx.group_channels) if problem.bias else result
    return Product(gradients, filters, result, bias_view(dx.operand, bias_groups, [], bias), windows)


def _within_pixels(result: View, channels: int) -> View:
    """The same view, whose vectors end with a pixel's channels as the bias does. Adjacent phases were one digit."""
    if channels == 1 or result.columns[-1].extent == channels:
        return result
    *outer, last = result.columns
    return replace(result, columns=(*outer, Digit(last.extent // channels, channels), Digit(channels, 1)))
