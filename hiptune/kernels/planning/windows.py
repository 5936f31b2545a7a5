"""An image and its sliding windows, as digits and views."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from hiptune.kernels.planning.views import Axis, Digit, View, axis_of, make_view
from hiptune.model.conv import Windowed
from hiptune.model.plan import BufferArg, Operand


class Image:
    """Makes digits and views of a tensor shaped `[n, channels, *space]`, `offset` bytes into its buffer."""

    def __init__(self, operand: Operand, groups: int, offset: int = 0) -> None:
        self.operand, self.buffer = operand, BufferArg(name=operand.name, offset=offset)
        self.group_channels = operand.shape[1] // groups
        self.images = axis_of(operand, 0)
        self.groups = [Digit(groups, self.group_channels * operand.strides[1])]
        self.channels = [Digit(self.group_channels, operand.strides[1])]
        self.pixels = axis_of(operand, 0, *range(2, len(operand.shape)))

    def walk(self, counts: Sequence[int], steps: Sequence[int]) -> list[Digit]:
        """One digit for each dimension, which takes `count` places that are `step` pixels apart."""
        rank, strides = len(counts), self.operand.strides[2:]
        return [
            Digit(count, step * stride, _in_3d([step * (other == axis) for other in range(rank)]))
            for axis, (count, step, stride) in enumerate(zip(counts, steps, strides, strict=True))
        ]

    def view(self, batch: Axis, rows: Axis, columns: Axis, start: Sequence[int]) -> View:
        operand = self.operand
        origin = sum(place * stride for place, stride in zip(start, operand.strides[2:], strict=True))
        frame = (_in_3d(start), _in_3d(operand.shape[2:]))
        return make_view(self.buffer, operand.dtype, (batch, rows, columns), origin, *frame)


def _in_3d(values: Sequence[int]) -> tuple[int, ...]:
    return (0, 0, *values)[-3:]


def ordered(taps: Axis, channels: Axis, channels_last: bool) -> Axis:
    return [*taps, *channels] if channels_last else [*channels, *taps]


@dataclass(frozen=True)
class Windows:
    """Along each dimension, tap `t` of the window at place `p` is the pixel `start + p·stride + t·tap_step`."""

    image: Image
    places: Sequence[int]
    stride: Sequence[int]
    taps: Sequence[int]
    tap_step: Sequence[int]
    start: Sequence[int]
    summed: bool = True  # a product sums within each window; otherwise it sums across them

    @classmethod
    def of(cls, problem: Windowed, flipped: bool = False, summed: bool = True) -> "Windows":
        dimensions = zip(problem.filter, problem.dilation, problem.pad, strict=True)
        start = [flipped * (taps - 1) * dilation - pad for taps, dilation, pad in dimensions]
        tap_step = [-step if flipped else step for step in problem.dilation]
        image = Image(problem.image, problem.groups)
        return cls(image, problem.output_extents, problem.stride, problem.filter, tap_step, start, summed)

    @property
    def pixel_axis(self) -> Axis:
        return [*self.image.images, *self.image.walk(self.places, self.stride)]

    @property
    def tap_axis(self) -> Axis:
        return self.image.walk(self.taps, self.tap_step)

    @property
    def overlap(self) -> bool:
        """Whether a dense copy of the windows could be larger than the image."""
        return prod(self.taps) > 1 or any(self.view().bounds)

    def view(self, channels_last: bool = True) -> View:
        """An operand of a product. Groups are the batch, and what is summed is the columns."""
        inside = ordered(self.tap_axis, self.image.channels, channels_last)
        rows, columns = (self.pixel_axis, inside) if self.summed else (inside, self.pixel_axis)
        return self.image.view(self.image.groups, rows, columns, self.start)
