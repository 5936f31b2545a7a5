"""Winograd convolution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

import numpy as np

from hiptune.kernels.planning import cost, fma_loop
from hiptune.kernels.planning.builder import INCLUDES, Builder
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS
from hiptune.kernels.planning.fma_loop import FmaLoop
from hiptune.kernels.planning.geometry import Workspace, ceil_div, launch, output_args, round_up, widest_vector
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.sliding import Sliding
from hiptune.kernels.planning.views import Axis, Digit, View, make_view
from hiptune.kernels.source import Constant, Macro
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import Build, Common, Method, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.plan import BufferArg, Config, packed_strides

_TRANSFORMS = "passes/winograd_transforms.hip"
_THREADS = 128
_SIZE = 4
_FEWEST_CHANNELS = 8  # with fewer, the transforms cost more than they save
_LONGEST_PIECE = 5  # a longer one needs more points, and errs far more


class Winograd(Template[Conv]):
    name = "winograd"
    summary = "Winograd's algorithms in fp32 around a batched GEMM; for every direction at stride 1"
    ops = ("conv",)
    extensions = CONV_EXTENSIONS
    starts_early = True
    file = fma_loop.KERNEL_FILE
    parameters = fma_loop.PARAMETERS | {"patch": "side of the square of outputs that one transform yields"}
    optional_includes = (*INCLUDES, _TRANSFORMS)

    def serves(self, problem: Conv, device: DeviceInfo) -> bool:
        plain = max(*problem.stride, *problem.dilation) == 1 and max(problem.filter[-2:]) >= 3
        deep = min(problem.c, problem.k) // problem.groups >= _FEWEST_CHANNELS
        return plain and deep and _has_patches(problem) and problem.dtype in (DType.FP32, DType.TF32)

    def method(self, config: Config) -> Method:
        return "winograd2" if config["patch"] == 2 else "winograd4"

    def space(self, problem: Conv, device: DeviceInfo) -> Space:
        tables, estimates = [], []
        for patch in (2, 4) if problem.filter[-2:] == (3, 3) else (4,):
            workspace = Workspace()  # packed filters count too: they are read, and share its limit
            loop = _Planes(problem, patch, workspace, workspace).loop(device, workspace.size)
            tables.append(loop.table().vary(patch=[patch]))
            transforms_us = 3 * cost.LAUNCH_US + cost.memory_us(device, problem.traffic_bytes + workspace.size)
            estimates.append(loop.estimate_us(tables[-1], workspace.size) + transforms_us)
        return fma_loop.ranked(Table.joined(tables), self.parameters, np.concatenate(estimates))

    def build(self, problem: Conv, device: DeviceInfo, config: Config) -> Build:
        builder, block = Builder(problem, device), (_THREADS, 1, 1)
        filter_memory = builder.packed if problem.constant_weights else builder.workspace
        planes = _Planes(problem, config["patch"], builder.workspace, filter_memory)
        builder.reach = planes.window.reach
        (x, other), windows = (operand.name for operand in problem.inputs[:2]), planes.windows.buffer
        blocks, other_blocks = (ceil_div(stack.sites, _THREADS) for stack in (planes.windows, planes.other))
        args: list[str | BufferArg] = [x, other, windows, planes.other.buffer]
        if problem.constant_weights:
            builder.bind(launch(device, "winograd_filters", other_blocks, block, [other, planes.other.buffer]))
            args, other_blocks = [x, x, windows, windows], 0
        builder.launches.append(launch(device, "winograd_transform", blocks + other_blocks, block, args))
        planes.loop(device).add_launches(builder, self.name, config)
        args = [planes.results.buffer, *output_args(problem)]
        builder.launches.append(
            launch(device, "winograd_finish", ceil_div(planes.results.sites, _THREADS), block, args)
        )
        common = Common(_TRANSFORMS, ("winograd_filters", "winograd_transform", "winograd_finish"), planes.constants)
        return replace(builder.finish(), common=common)


def _has_patches(problem: Conv) -> bool:
    """A weight gradient from a few patches, or from mostly empty ones, saves nothing and errs more than its bound."""
    sides = zip(problem.filter[-2:], problem.output_extents[-2:], strict=True)
    whole = all(taps == 1 or outputs >= 4 for taps, outputs in sides)
    return problem.direction != "backward_weight" or (whole and problem.n * prod(problem.output_extents) >= 128)


@dataclass(frozen=True)
class _Cut:
    """Along one dimension, a filter as `pieces` of `piece` taps that start `patch` apart."""

    patch: int
    piece: int
    pieces: int

    @classmethod
    def of(cls, taps: int, patch: int) -> "_Cut":
        if taps <= _LONGEST_PIECE:
            return cls(patch if taps > 1 else 1, taps, 1)
        cuts = (cls(patch, piece, ceil_div(taps - piece, patch) + 1) for piece in range(patch, _LONGEST_PIECE + 1))
        return min(cuts, key=lambda cut: cut.pieces * cut.side)

    @property
    def side(self) -> int:
        return self.patch + self.piece - 1


@dataclass(frozen=True)
class _Stack:
    """One tensor's transforms in the workspace: a plane of `sites` values for each position in a window."""

    buffer: BufferArg
    sites: int
    batch: Axis  # positions and groups
    channels: Digit  # of a group
    tiles: Sequence[Digit]  # images and the three dimensions; for filters, the pieces and input channels

    def view(self, rows: Axis, columns: Axis) -> View:
        return make_view(self.buffer, DType.FP32, (self.batch, rows, columns))


# The transforms magnify the rounding errors of the product's sums, so long ones are split.
class _Loop(FmaLoop):
    longest_sum = 4096


class _WideWindowLoop(FmaLoop):
    longest_sum = 512


class _Planes:
    """The transformed windows, filters and patches, and the product between them."""

    def __init__(self, problem: Conv, patch: int, workspace: Workspace, filter_memory: Workspace) -> None:
        self._problem, self._workspace, self._gradient = problem, workspace, problem.direction == "backward_weight"
        self.window = window = Sliding.of(problem)
        self._cuts = [_Cut(1, 1, window.taps[0]), *(_Cut.of(taps, patch) for taps in window.taps[1:])]
        self._positions, self._pieces = prod(cut.side for cut in self._cuts), [cut.pieces for cut in self._cuts]
        self._patch_grid = [window.images, *map(ceil_div, window.output, (cut.patch for cut in self._cuts))]
        self._window_grid = [n + more - 1 for n, more in zip(self._patch_grid, (1, *self._pieces), strict=True)]
        self._filters = self._filter_stack(filter_memory)
        self.windows = self._image_stack(self._window_grid, window.group_c)
        self._patches = self._image_stack(self._patch_grid, window.group_k)
        self.other, self.results = (self._patches, self._filters) if self._gradient else (self._filters, self._patches)

    def _filter_stack(self, memory: Workspace) -> _Stack:
        groups, k, depth = self.window.groups, self.window.group_k, prod(self._pieces) * self.window.group_c
        buffer = memory.reserve(self._positions * groups * depth * k * _SIZE)
        batch = [Digit(self._positions * groups, depth * k)]
        k_stride, depth_stride = (depth, 1) if self._gradient else (1, k)
        return _Stack(buffer, groups * depth * k, batch, Digit(k, k_stride), [Digit(depth, depth_stride)])

    def _image_stack(self, grid: Sequence[int], channels: int) -> _Stack:
        groups, pitch = self.window.groups, _pitch(grid)
        tile_stride, channel_stride = (groups * channels, 1) if self.window.channels_last else (1, pitch)
        sites = groups * channels * pitch
        batch = [Digit(self._positions, sites), Digit(groups, channels * channel_stride)]
        tiles = [Digit(extent, step * tile_stride) for extent, step in zip(grid, packed_strides(grid), strict=True)]
        buffer = self._workspace.reserve(self._positions * sites * _SIZE)
        return _Stack(buffer, sites, batch, Digit(channels, channel_stride), tiles)

    def _patch_axis(self, stack: _Stack) -> Axis:
        """With one piece, windows and patches pair off, so the axis can run on over the zeros that end a plane."""
        if prod(self._pieces) == 1:
            return [Digit(_pitch(self._patch_grid), stack.tiles[-1].stride)]
        return [Digit(extent, digit.stride) for extent, digit in zip(self._patch_grid, stack.tiles, strict=True)]

    def _product(self) -> Product:
        x, w, y = self.windows, self._filters, self._patches
        pieces = (Digit(count, digit.stride) for count, digit in zip(self._pieces, x.tiles[1:], strict=True))
        x_patches, y_patches, inside = self._patch_axis(x), self._patch_axis(y), [*pieces, x.channels]
        if self._gradient:
            return Product(y.view([y.channels], y_patches), x.view(inside, x_patches), w.view([w.channels], w.tiles))
        windows, filters = x.view(x_patches, inside), w.view([w.channels], w.tiles)
        if self.window.channels_last:
            return Product(windows, filters, y.view(y_patches, [y.channels]))
        return Product(filters, windows, y.view([y.channels], y_patches))

    def loop(self, device: DeviceInfo, reserved_bytes: int = 0) -> FmaLoop:
        kind = _WideWindowLoop if max(cut.side for cut in self._cuts) > 6 else _Loop
        return kind(self._problem, device, [self._product()], reserved_bytes)

    @property
    def constants(self) -> dict[str, Constant]:
        window, (_, high, wide) = self.window, self._cuts
        row_vector = widest_vector(_SIZE, [window.output[2], *window.y_strides[:-1]])
        sides = {
            f"{name.upper()}_{axis}": n for axis, cut in (("H", high), ("W", wide)) for name, n in vars(cut).items()
        }
        return {
            **window.constants,
            **sides,
            "WEIGHT_GRADIENT": self._gradient,
            "CONSTANT_FILTERS": Macro(int(self._problem.constant_weights)),
            "WINDOW_PITCH": _pitch(self._window_grid),
            "PATCH_PITCH": _pitch(self._patch_grid),
            "TRANSFORM_THREADS": _THREADS,
            "OUT_VECTOR": 1 if window.channels_last or self._gradient else gcd(row_vector, wide.patch),
        }


def _pitch(grid: Sequence[int]) -> int:
    return int(round_up(prod(grid), 4))


TEMPLATE = Winograd()
