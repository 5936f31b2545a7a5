"""Tensors seen as batches of matrices. `include/tiles/view.hip` evaluates what is described here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from hiptune.kernels.planning.geometry import widest_vector
from hiptune.kernels.source import Alias, element, instance
from hiptune.model.dtype import DType
from hiptune.model.plan import BufferArg, Operand
from hiptune.model.problem import MAX_EXTENT

Position = tuple[int, ...]  # (d, h, w) in an image
NOWHERE = (0, 0, 0)
_SECTOR_BYTES = 32
FEW_ROWS = 64


@dataclass(frozen=True)
class Digit:
    """One digit of an axis. Each count moves `stride` elements in memory and `steps` in the image.

    One that is counted at `run_time` is a whole axis of rows, and `extent` is the most that a call has.
    """

    extent: int
    stride: int
    steps: Position = NOWHERE
    run_time: bool = False
    gathered: bool = False

    @property
    def compiled_extent(self) -> int:
        """A kernel gains nothing from knowing the most rows unless they are few. So longer spans share their source."""
        return MAX_EXTENT if self.run_time and self.extent > FEW_ROWS else self.extent


Axis = Sequence[Digit]  # the outermost digit first


def length(axis: Axis) -> int:
    return prod(digit.extent for digit in axis)


def axis_of(operand: Operand, *dimensions: int) -> Axis:
    return [Digit(operand.shape[dimension], operand.strides[dimension]) for dimension in dimensions]


def is_contiguous(axis: Axis) -> bool:
    """Run-time rows never count as such: a group may start and end anywhere."""
    return bool(axis) and axis[-1].stride == 1 and axis[-1].steps == NOWHERE and not axis[-1].run_time


def splits(axis: Axis, step: int) -> bool:
    """Whether all aligned runs of `step` elements have the same pattern, so that a loop decodes it only once."""
    inner = length(axis[1:])
    return step % inner == 0 or (inner % step == 0 and splits(axis[1:], step))


@dataclass(frozen=True)
class View:
    """Build one with `make_view`. Elements whose position is outside a non-zero `bounds` are padding."""

    buffer: BufferArg
    dtype: DType
    batch: Axis
    rows: Axis
    columns: Axis
    origin: int = 0
    start: Position = NOWHERE
    bounds: Position = NOWHERE

    @property
    def element_bytes(self) -> int:
        return self.dtype.size

    @property
    def has_run_time_rows(self) -> bool:
        return any(digit.run_time for digit in self.rows)

    @property
    def is_gathered(self) -> bool:
        return any(digit.gathered for digit in self.rows)

    @property
    def digits(self) -> list[Digit]:
        return [*self.batch, *self.rows, *self.columns]

    @property
    def reach(self) -> int:
        """The largest offset or index that addressing through this view forms."""
        offsets = abs(self.origin) + sum(abs(digit.stride) * (digit.extent - 1) for digit in self.digits)
        return max(offsets, length(self.batch), length(self.rows), length(self.columns))

    @cached_property
    def along_columns(self) -> bool:
        """Whether neighbouring threads should run along the columns. Rows win a near tie: they need no turning."""
        by_columns, by_rows = self._vector(self.columns), self._vector(self.rows)
        if by_columns != by_rows:
            return by_columns > by_rows
        return 1.9 * self._sectors(self.columns) <= self._sectors(self.rows)

    @property
    def vector(self) -> int:
        return self._vector(self.columns if self.along_columns else self.rows)

    @property
    def depth_bytes(self) -> int:
        """The most that one aligned load can read along the columns."""
        stored = replace(self, columns=self.columns[:-1]) if self.dtype.bits == 4 else self
        return stored._vector(stored.columns) * self.element_bytes

    @property
    def waste(self) -> float:
        """Bytes that the cache delivers for each one used, within a single load."""
        sectors = self._sectors(self.columns if self.along_columns else self.rows)
        return min(sectors, 1.0) * _SECTOR_BYTES / self.element_bytes

    def _vector(self, axis: Axis) -> int:
        if not is_contiguous(axis):
            return 1
        strides = [digit.stride for digit in self.digits]
        strides.remove(1)
        return widest_vector(self.element_bytes, [axis[-1].extent, self.origin, *strides])

    def _sectors(self, axis: Axis) -> float:
        """Memory sectors touched for each element, by a short run along the axis."""
        offsets = [0]
        for digit in reversed(axis):
            offsets = [count * digit.stride + inner for count in range(min(digit.extent, 16)) for inner in offsets][:16]
        sectors = {offset * self.element_bytes // _SECTOR_BYTES for offset in offsets}
        return len(sectors) / len(offsets) if axis else 2.0

    def alias(self, name: str) -> Alias:
        sides = {"Batch": self.batch, "Rows": self.rows, "Columns": self.columns}
        axes = (_axis_alias(axis).named(name + side) for side, axis in sides.items())
        frame = instance("Frame", self.origin, *((*self.start, *self.bounds) if any(self.bounds) else ()))
        return instance("View", element(self.dtype), *axes, frame, self.along_columns, self.vector).named(name)


def _axis_alias(axis: Axis) -> Alias:
    if axis and axis[0].run_time:
        return instance("RunTimeRows", axis[0].compiled_extent, axis[0].stride, axis[0].gathered)
    return instance("Axis", *map(_digit_alias, axis))


def _digit_alias(digit: Digit) -> Alias:
    return instance("Digit", digit.extent, digit.stride, *(digit.steps if any(digit.steps) else ()))


def make_view(
    buffer: BufferArg,
    dtype: DType,
    axes: tuple[Axis, Axis, Axis],
    origin: int = 0,
    start: Position = NOWHERE,
    bounds: Position = NOWHERE,
) -> View:
    """A view without checks that cannot fail, and with the fewest digits: a 1x1 convolution is a plain GEMM."""
    digits = [digit for axis in axes for digit in axis]
    checked = []
    for dimension, bound in enumerate(bounds):
        moves = [digit.steps[dimension] * (digit.extent - 1) for digit in digits]
        lowest = start[dimension] + sum(move for move in moves if move < 0)
        highest = start[dimension] + sum(move for move in moves if move > 0)
        checked.append(bound > 0 and (lowest < 0 or highest >= bound))

    def only_checked(position: Position) -> Position:
        return tuple(value if keep else 0 for value, keep in zip(position, checked, strict=True))

    batch, rows, columns = (_merged(replace(d, steps=only_checked(d.steps)) for d in axis) for axis in axes)
    return View(buffer, dtype, batch, rows, columns, origin, only_checked(start), only_checked(bounds))


def _merged(digits: Iterable[Digit]) -> Axis:
    axis: list[Digit] = []
    for digit in digits:
        if digit.extent == 1 and not digit.run_time:
            continue
        carry = (digit.stride * digit.extent, tuple(step * digit.extent for step in digit.steps))
        if axis and (axis[-1].stride, axis[-1].steps) == carry:
            digit = replace(digit, extent=axis.pop().extent * digit.extent)
        axis.append(digit)
    return tuple(axis)
