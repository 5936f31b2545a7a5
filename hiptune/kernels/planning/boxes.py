"""Describes views to Hopper's copy engine: a tensor map, and how `include/tiles/boxes.hip` finds a box in it."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from math import prod

from hiptune.kernels.planning.geometry import VECTOR_BYTES
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.views import Axis, Digit, View, is_contiguous
from hiptune.kernels.planning.windows import Windows
from hiptune.kernels.source import Alias, element, instance
from hiptune.model.dtype import DType
from hiptune.model.plan import Im2colWalk, Rule, TensorMapArg

LINE_BYTES = (128, 64, 32)  # the swizzles that wgmma reads
_MAX_RANK = 5
_MAX_COORDINATE = 2**31 - 2**16
_MAX_STRIDE_BYTES = 2**40
_MAX_PIXEL_STRIDE = 8
_IM2COL_BITS = {1: 16, 2: 8, 3: 5}  # of a corner or an offset, by the number of spatial dimensions
_FIRST_OFFSET = 5


@dataclass(frozen=True)
class Coordinate:
    """A digit of an axis, whose count `i` adds `start + i·step` to one number of a box's corner."""

    extent: int
    slot: int
    step: int = 1
    start: int = 0


@dataclass(frozen=True)
class Boxes:
    """A box has `height` lines of `width` contiguous elements."""

    tensor_map: TensorMapArg
    height: int
    width: int
    batch: Sequence[Coordinate]
    lines: Sequence[Coordinate]
    across: Sequence[Coordinate]

    def ends_in_zeros(self, depth: int) -> bool:
        """Whether a last tile of this depth is whole or padded with zeros. Past its last tap, im2col reads pixels."""
        taps = prod(coordinate.extent for coordinate in self.across[:-1])
        return not self.tensor_map.im2col or taps == 1 or taps * self.across[-1].extent % depth == 0

    def alias(self, name: str) -> Alias:
        sides = {"Batch": self.batch, "Lines": self.lines, "Across": self.across}
        walks = (
            instance("List", *(instance("Coordinate", *astuple(digit)) for digit in walk)).named(name + side)
            for side, walk in sides.items()
        )
        kind = (element(self.tensor_map.dtype), len(self.tensor_map.extents), self.tensor_map.im2col is not None)
        return instance("Boxes", *kind, self.height, self.width, *walks).named(name)


def is_k_major(product: Product, view: View) -> bool:
    """Whether the lines of an operand's boxes run along the depth."""
    if product.windows and product.gathers(view) and product.windows.overlap:
        return product.windows.summed
    return is_contiguous(view.columns) or not is_contiguous(view.rows)


def operand_boxes(product: Product, view: View, height: int, width: int) -> Boxes | None:
    """None where the copy engine cannot load such boxes."""
    k_major, dtype = is_k_major(product, view), view.dtype
    if not k_major and dtype.size != 2:  # wgmma transposes only 16-bit elements
        return None
    if view.is_gathered and (dtype.size > 2 or view.depth_bytes < VECTOR_BYTES):  # threads copy these, unrounded
        return None
    lines, across = (view.rows, view.columns) if k_major else (view.columns, view.rows)
    if tiled := tiled_boxes(view, lines, across, dtype, height, width):
        return tiled
    windows = product.windows
    if windows and product.gathers(view) and k_major == windows.summed:
        channels_last = is_contiguous(across) or windows.image.group_channels == 1
        return _window_boxes(windows, dtype, height, width) if channels_last else None
    return None


def _aligned(size: int, strides: Iterable[int]) -> bool:
    return all(stride * size % VECTOR_BYTES == 0 and abs(stride) * size < _MAX_STRIDE_BYTES for stride in strides)


def tiled_boxes(view: View, lines: Axis, across: Axis, dtype: DType, height: int, width: int) -> Boxes | None:
    """Each digit is a dimension of the map. A box may hang over the end of an axis, but not of an inner digit.

    Lines that come in pairs, as a gated product's do, are the exception: a box takes both of many pairs.
    """
    size, lines = dtype.size, lines or [Digit(1, VECTOR_BYTES)]
    paired = len(lines) == 2 and lines[1].extent == 2 and lines[1].stride > lines[0].stride > 0
    sides = [(across, width)] if paired else [(across, width), (lines, height)]
    whole = all(len(axis) <= 1 or axis[-1].extent % side == 0 for axis, side in sides)
    others = [*lines, *across[:-1]]
    if any(view.bounds) or not is_contiguous(across) or not whole or lines[-1].stride < 0:
        return None
    if not all(digit.stride for digit in others):
        return None

    dimensions = [across[-1], lines[-1]]

    def walk(axis: Axis) -> list[Coordinate]:
        coordinates = []
        for digit in axis:
            if digit.stride:  # a broadcast has no dimension
                dimensions.append(digit)
            step = (digit.stride > 0) - (digit.stride < 0)
            coordinates.append(Coordinate(digit.extent, len(dimensions) - 1, step, (digit.extent - 1) * (step < 0)))
        return coordinates

    walks = (
        walk(view.batch),
        [*walk(lines[:-1]), Coordinate(lines[-1].compiled_extent, 1)],
        [*walk(across[:-1]), Coordinate(across[-1].extent, 0)],
    )
    origin = view.origin + sum(min(0, digit.stride) * (digit.extent - 1) for digit in dimensions)
    strides = [abs(digit.stride) for digit in dimensions[1:]]
    if len(dimensions) > _MAX_RANK or not _aligned(size, [origin, *strides]):
        return None
    if max(digit.extent for digit in dimensions) > _MAX_COORDINATE:
        return None
    box = [width, height, *[1] * (len(dimensions) - 2)]
    if paired:
        box[1], box[walks[1][0].slot] = 2, height // 2
    tensor_map = TensorMapArg(
        name=view.buffer.name,
        offset=view.buffer.offset + origin * size,
        dtype=dtype,
        extents=tuple(digit.extent for digit in dimensions),
        strides=tuple(stride * size for stride in strides),
        box=tuple(box),
        swizzle_bytes=width * size,
        by_m=Rule(axis=1) if lines[-1].run_time else None,
    )
    return Boxes(tensor_map, height, width, *walks)


def _window_boxes(windows: Windows, dtype: DType, height: int, width: int) -> Boxes | None:
    """In im2col mode a line is one pixel's channels, and a box takes one tap of consecutive windows."""
    image, rank, size = windows.image, len(windows.taps), dtype.size
    images, channels, *space = image.operand.shape
    image_stride, channel_stride, *pixel_strides = image.operand.strides
    # The stride of an extent of 1 is never used, but must still be a legal one.
    extents = (*reversed(space), images)
    given = (*reversed(pixel_strides), image_stride)
    strides = [stride if extent > 1 else VECTOR_BYTES for extent, stride in zip(extents, given, strict=True)]
    one_run = prod(windows.taps) == 1 and channels == image.group_channels
    if channel_stride != 1 or not all(strides) or not _aligned(size, strides):
        return None
    if image.group_channels % width and not one_run:
        return None

    reaches = [(taps - 1) * step for taps, step in zip(windows.taps, windows.tap_step, strict=True)]
    lower = [start + min(0, reach) for start, reach in zip(windows.start, reaches, strict=True)]
    sides = zip(lower, windows.places, windows.stride, space, strict=True)
    upper = [first + (places - 1) * stride - (extent - 1) for first, places, stride, extent in sides]
    half = 1 << (_IM2COL_BITS[rank] - 1)
    if not all(-half <= corner < half for corner in (*lower, *upper)) or max(map(abs, reaches)) >= 2 * half:
        return None
    if max(windows.stride) > _MAX_PIXEL_STRIDE or max(channels, *extents) > _MAX_COORDINATE:
        return None

    walk = Im2colWalk(lower=tuple(lower[::-1]), upper=tuple(upper[::-1]), stride=tuple(windows.stride)[::-1])
    tensor_map = TensorMapArg(
        name=image.buffer.name,
        offset=image.buffer.offset,
        dtype=dtype,
        extents=(channels, *extents),
        strides=tuple(stride * size for stride in strides),
        box=(width, height),
        swizzle_bytes=width * size,
        im2col=walk,
    )
    places = [Coordinate(windows.places[d], rank - d, windows.stride[d], lower[d]) for d in range(rank)]
    taps = [
        Coordinate(windows.taps[d], _FIRST_OFFSET + rank - 1 - d, windows.tap_step[d], -min(0, reaches[d]))
        for d in range(rank)
    ]
    groups = Coordinate(channels // image.group_channels, 0, image.group_channels)
    return Boxes(
        tensor_map,
        height,
        width,
        [groups],
        [Coordinate(images, rank + 1), *places],
        [*taps, Coordinate(image.group_channels, 0)],
    )
