"""Winograd convolution."""

from dataclasses import replace
from math import gcd

import numpy as np

from hiptune.kernels.planning import cost, fma_loop
from hiptune.kernels.planning.builder import INCLUDES, Builder
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS
from hiptune.kernels.planning.fma_loop import FmaLoop
from hiptune.kernels.planning.geometry import Workspace, ceil_div, launch, output_args, round_up, widest_vector
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.sliding import Sliding, slides
from hiptune.kernels.planning.views import Digit, View, make_view
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import Build, Common, Method, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.plan import BufferArg, Config

_TRANSFORMS = "passes/winograd_transforms.hip"
_THREADS = 128
_SIZE = 4
_FEWEST_CHANNELS = 8  # with fewer, the transforms cost more than they save


class Winograd(Template[Conv]):
    name = "winograd"
    summary = "Winograd F(2x2, 3x3) or F(4x4, 3x3) in fp32, around a batched GEMM"
    ops = ("conv",)
    extensions = CONV_EXTENSIONS
    starts_early = True
    file = fma_loop.KERNEL_FILE
    parameters = fma_loop.PARAMETERS | {"patch": "side of the square of outputs that one transform yields"}
    optional_includes = (*INCLUDES, _TRANSFORMS)

    def serves(self, problem: Conv, device: DeviceInfo) -> bool:
        plain_3x3 = problem.filter == (3, 3) and problem.stride == problem.dilation == (1, 1)
        deep = min(problem.c, problem.k) // problem.groups >= _FEWEST_CHANNELS
        return plain_3x3 and deep and slides(problem) and problem.dtype in (DType.FP32, DType.TF32)

    def method(self, config: Config) -> Method:
        return "winograd2" if config["patch"] == 2 else "winograd4"

    def space(self, problem: Conv, device: DeviceInfo) -> Space:
        tables, estimates = [], []
        for patch in (2, 4):
            workspace = Workspace()
            planes = _Planes(Sliding.of(problem), patch, workspace)
            loop = FmaLoop(problem, device, [planes.product], workspace.size)
            tables.append(loop.table().vary(patch=[patch]))
            transforms_us = 3 * cost.LAUNCH_US + cost.memory_us(device, problem.traffic_bytes + workspace.size)
            estimates.append(loop.estimate_us(tables[-1], workspace.size) + transforms_us)
        return fma_loop.ranked(Table.joined(tables), self.parameters, np.concatenate(estimates))

    def build(self, problem: Conv, device: DeviceInfo, config: Config) -> Build:
        window, builder, block = Sliding.of(problem), Builder(problem, device), (_THREADS, 1, 1)
        planes = _Planes(window, config["patch"], builder.workspace)
        row_vector = widest_vector(_SIZE, [window.output[2], *window.y_strides[:-1]])
        builder.reach = window.reach
        constants = window.constants | {
            "PATCH": config["patch"],
            "PATCH_PITCH": planes.pitch,
            "TRANSFORM_THREADS": _THREADS,
            "OUT_VECTOR": 1 if window.channels_last else gcd(row_vector, config["patch"]),
        }
        inputs, outputs = window.groups * window.group_c, window.groups * window.group_k
        blocks = ceil_div(inputs * window.group_k, _THREADS) + ceil_div(inputs * planes.pitch, _THREADS)
        args: list[str | BufferArg] = [window.source.name, "w", planes.windows, planes.filters]
        builder.launches.append(launch(device, "winograd_transform", blocks, block, args))
        FmaLoop(problem, device, [planes.product]).add_launches(builder, self.name, config)
        blocks = ceil_div(outputs * planes.pitch, _THREADS)
        builder.launches.append(
            launch(device, "winograd_finish", blocks, block, [planes.results, *output_args(problem)])
        )
        return replace(
            builder.finish(), common=Common(_TRANSFORMS, ("winograd_transform", "winograd_finish"), constants)
        )


class _Planes:
    """The transformed filters, windows and results in the workspace: a plane for each position in a window."""

    def __init__(self, window: Sliding, patch: int, workspace: Workspace) -> None:
        self._window, self._count = window, (patch + 2) ** 2
        self.pitch = round_up(window.images * ceil_div(window.output[1], patch) * ceil_div(window.output[2], patch), 4)
        matrices, c, k = self._count * window.groups, window.group_c, window.group_k
        self.filters = workspace.reserve(matrices * c * k * _SIZE)
        self.windows = workspace.reserve(matrices * c * self.pitch * _SIZE)
        self.results = workspace.reserve(matrices * k * self.pitch * _SIZE)
        filters = make_view(self.filters, DType.FP32, ([Digit(matrices, c * k)], [Digit(k, 1)], [Digit(c, k)]))
        windows = self._view(self.windows, c, patches_first=True)
        results = self._view(self.results, k, patches_first=window.channels_last)
        self.product = (
            Product(windows, filters, results) if window.channels_last else Product(filters, windows, results)
        )

    def _view(self, buffer: BufferArg, channels: int, patches_first: bool) -> View:
        groups = self._window.groups
        patch_stride, channel_stride = (groups * channels, 1) if self._window.channels_last else (1, self.pitch)
        batch = [Digit(self._count, groups * channels * self.pitch), Digit(groups, channels * channel_stride)]
        patches, inside = [Digit(self.pitch, patch_stride)], [Digit(channels, channel_stride)]
        return make_view(buffer, DType.FP32, (batch, patches, inside) if patches_first else (batch, inside, patches))


TEMPLATE = Winograd()
