"""Brings awkward operands into the shape that matrix instructions want: aligned, with the depth contiguous.

An image becomes channels-last, and stays the size of an image. Any other operand becomes a dense matrix, and
quantized weights become one of the tokens' type.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hiptune.kernels.planning.builder import Builder, Copy, copy_us
from hiptune.kernels.planning.conv_views import conv_products
from hiptune.kernels.planning.dequantizing import Dequantizing
from hiptune.kernels.planning.geometry import Workspace, round_up
from hiptune.kernels.planning.packed_form import is_worth_holding, padded_depth
from hiptune.kernels.planning.product import Product, gemm_product
from hiptune.kernels.planning.views import Digit, View, length, make_view
from hiptune.kernels.planning.windows import Image
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.plan import PACKED_WEIGHTS, WORKSPACE, BufferArg, packed_strides
from hiptune.model.problem import as_range

_TILE_ELEMENTS = 2048


def products_of(problem: Gemm | Conv, channels_last: bool = False) -> list[Product]:
    return [gemm_product(problem)] if isinstance(problem, Gemm) else conv_products(problem, channels_last)


class Packing:
    """A problem's products once each operand that a loop does not `accept` has been copied.

    Constant weights go to `packed`, and all else to the workspace. The channels of summed windows are padded with
    zeros to a multiple of `channel_bytes`.
    """

    def __init__(self, problem: Gemm | Conv, accepts: Callable[[Product, View], bool], channel_bytes: int) -> None:
        self._workspace, self._packed = Workspace(), Workspace(PACKED_WEIGHTS)
        self._copies: list[Copy] = []
        self.products = products_of(problem, channels_last=True)
        self.dequantizing: Dequantizing | None = None
        if isinstance(problem, Gemm) and problem.is_weight_only:
            self.dequantizing = Dequantizing(self.products[0])
            self.products = [self.dequantizing.product]
            self._workspace.reserve(self.dequantizing.size)
        self._sources = (self.products[0].a.buffer, self.products[0].b.buffer)
        windows = [p.windows for p in self.products if p.windows]
        image = windows[0].image if any(each.overlap for each in windows) else None
        channels = image.group_channels if image else 0
        padded = round_up(channels, channel_bytes // image.operand.dtype.size) if image else 0
        summed = image is not None and windows[0].summed
        for side in (0, 1):
            if all(accepts(p, p.sides[side]) for p in self.products) and not (summed and padded > channels):
                continue
            if image is None or image.buffer != self._sources[side]:
                run = (channels, padded) if summed else None
                memory = self._packed if _stays_packed(problem, self.products[0].sides[side]) else self._workspace
                region = memory.reserve(0)
                self.products = [self._pack_matrix(product, side, run, memory, region) for product in self.products]
            elif summed or padded == channels:
                self._pack_image(image, side, padded)

    def __bool__(self) -> bool:
        return bool(self._copies or self.dequantizing)

    @property
    def reserved_bytes(self) -> int:
        return self._workspace.size + self._packed.size

    def estimate_us(self, device: DeviceInfo) -> float:
        first = self.dequantizing
        copied = self._workspace.size - (first.size if first else 0)
        copies_us = 0.0 if all(copy.binds for copy in self._copies) else copy_us(device, copied)
        return copies_us + (first.estimate_us(device) if first else 0.0)

    def add_launches(self, builder: Builder) -> None:
        """Must come first, since the copies lie at the start of the workspace."""
        builder.workspace.reserve(self._workspace.size)
        builder.packed.reserve(self._packed.size)
        if self.dequantizing:
            self.dequantizing.add_launch(builder)
        if self._copies:
            builder.copy(self._copies, *self._sources)

    def _pack_image(self, image: Image, side: int, padded: int) -> None:
        images, _, *space = image.operand.shape
        groups = length(image.groups)
        first, *others, _ = packed_strides([images, *space, groups * padded])
        layout = {"name": WORKSPACE, "shape": (images, groups * padded, *space), "strides": (first, 1, *others)}
        operand = image.operand.model_copy(update=layout)
        copy = Image(operand, groups, self._workspace.reserve(operand.span_bytes).offset)
        source, target = (
            make_view(each.buffer, operand.dtype, (each.groups, each.pixels, each.channels)) for each in (image, copy)
        )
        self._add(source, target, side)
        moved = ((p, replace(p.windows, image=copy)) for p in self.products if p.windows)
        self.products = [replace(p.with_side(side, windows.view()), windows=windows) for p, windows in moved]

    def _pack_matrix(
        self, product: Product, side: int, run: tuple[int, int] | None, memory: Workspace, region: BufferArg
    ) -> Product:
        """`run` gives the channels that end the depth, and their padded number. Without it the depth is one run."""
        view = product.sides[side]
        size = view.element_bytes
        outer, inner = _cut(view.columns, run[0]) if run else ([], view.columns)
        padded = run[1] if run else padded_depth(length(inner), size)
        lines = [*view.rows, *outer]
        matrix, *strides, _ = packed_strides([length(view.batch), *(digit.extent for digit in lines), padded])
        origin = (memory.reserve(length(view.batch) * matrix * size).offset - region.offset) // size
        batch, columns = [Digit(length(view.batch), matrix)], [Digit(padded, 1)]
        dense = [Digit(it.extent, stride, run_time=it.run_time) for it, stride in zip(lines, strides, strict=True)]
        # The copy visits the lines in the source's memory order.
        order = sorted(range(len(lines)), key=lambda digit: -abs(lines[digit].stride))
        source = make_view(view.buffer, view.dtype, (view.batch, [lines[d] for d in order], inner), view.origin)
        self._add(source, make_view(region, view.dtype, (batch, [dense[d] for d in order], columns), origin), side)
        rows, depth = dense[: len(view.rows)], [*dense[len(view.rows) :], *columns]
        packed = product.with_side(side, make_view(region, view.dtype, (batch, rows, depth), origin))
        return replace(packed, windows=None) if product.gathers(view) else packed

    def _add(self, source: View, target: View, side: int) -> None:
        columns = min(64, 1 << (length(target.columns) - 1).bit_length())
        self._copies.append(Copy(source, target, bool(side), _TILE_ELEMENTS // columns, columns))


def _stays_packed(problem: Gemm | Conv, view: View) -> bool:
    """A range has its one packed form already."""
    if view.buffer.name not in problem.constant_operands or as_range(problem):
        return False
    elements = length(view.batch) * length(view.rows) * padded_depth(length(view.columns), view.element_bytes)
    return is_worth_holding(problem.inputs[1], elements)


def _cut(axis: Sequence[Digit], extent: int) -> tuple[list[Digit], list[Digit]]:
    """The axis with its innermost `extent` elements apart, which may have been merged into a longer digit."""
    if extent == 1:
        return list(axis), []
    *outer, last = axis
    return [*outer, Digit(last.extent // extent, last.stride * extent)], [Digit(extent, last.stride)]
