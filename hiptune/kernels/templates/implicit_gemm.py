"""Implicit-GEMM convolution."""

import numpy as np

from hiptune.kernels.planning import fma_loop
from hiptune.kernels.planning.builder import INCLUDES, Builder
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS, conv_products, leaves_gaps
from hiptune.kernels.planning.fma_loop import FmaLoop
from hiptune.kernels.planning.repacking import Repacking
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import Build, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Config

_LONG_CHANNEL_RUN = 8  # a tile of depth then lies within one tap, and one check masks all its padding


class ImplicitGemm(Template[Conv]):
    name = "implicit_gemm"
    summary = "Any convolution or gradient as a GEMM that gathers from the image, on plain multiply-adds"
    ops = ("conv",)
    extensions = CONV_EXTENSIONS
    starts_early = True
    file = fma_loop.KERNEL_FILE
    parameters = fma_loop.PARAMETERS | {"repack": "1: first copy the weights into the order that the loop reads"}
    optional_includes = INCLUDES

    def space(self, problem: Conv, device: DeviceInfo) -> Space:
        loops = [(FmaLoop(problem, device, conv_products(problem)), 0.0)]
        if repacking := _repacking(problem):
            loop = FmaLoop(problem, device, repacking.preview(), repacking.workspace_bytes)
            loops.append((loop, repacking.estimate_us(device)))
        tables = [loop.table().vary(repack=[repack]) for repack, (loop, _) in enumerate(loops)]
        estimates = [loop.estimate_us(table) + extra for (loop, extra), table in zip(loops, tables, strict=True)]
        return fma_loop.ranked(Table.joined(tables), self.parameters, np.concatenate(estimates))

    def build(self, problem: Conv, device: DeviceInfo, config: Config) -> Build:
        builder = Builder(problem, device)
        if leaves_gaps(problem):
            builder.clear()
        repacking = _repacking(problem) if config["repack"] else None
        products = repacking.add_launch(builder) if repacking else conv_products(problem)
        FmaLoop(problem, device, products).add_launches(builder, self.name, config)
        return builder.finish()


def _repacking(problem: Conv) -> Repacking | None:
    if problem.direction == "backward_weight":
        return None
    channels_last = problem.c // problem.groups % _LONG_CHANNEL_RUN == 0
    return Repacking(conv_products(problem, channels_last), "w", problem.constant_weights)


TEMPLATE = ImplicitGemm()
