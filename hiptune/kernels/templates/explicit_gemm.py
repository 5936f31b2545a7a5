"""Explicit-GEMM convolution."""

from math import prod

from hiptune.kernels.planning import fma_loop
from hiptune.kernels.planning.builder import INCLUDES, Builder
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS, conv_products
from hiptune.kernels.planning.fma_loop import FmaLoop
from hiptune.kernels.planning.geometry import workspace_limit
from hiptune.kernels.planning.repacking import Repacking
from hiptune.kernels.space import Space
from hiptune.kernels.template import Build, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Config


class ExplicitGemm(Template[Conv]):
    name = "explicit_gemm"
    summary = "Image to column into the workspace, then a plain GEMM; forward and backward_weight"
    ops = ("conv",)
    extensions = CONV_EXTENSIONS
    starts_early = True
    file = fma_loop.KERNEL_FILE
    parameters = fma_loop.PARAMETERS
    optional_includes = INCLUDES

    def serves(self, problem: Conv, device: DeviceInfo) -> bool:
        already_columns = prod(problem.filter) == 1 and problem.input == problem.output_extents
        if problem.direction == "backward_data" or already_columns:
            return False
        return _columns(problem).workspace_bytes <= workspace_limit(device)

    def space(self, problem: Conv, device: DeviceInfo) -> Space:
        columns = _columns(problem)
        loop = FmaLoop(problem, device, columns.preview(), columns.workspace_bytes)
        table = loop.table()
        estimate_us = loop.estimate_us(table, problem.traffic_bytes + columns.workspace_bytes)
        return fma_loop.ranked(table, self.parameters, estimate_us + columns.estimate_us(device))

    def build(self, problem: Conv, device: DeviceInfo, config: Config) -> Build:
        builder = Builder(problem, device)
        FmaLoop(problem, device, _columns(problem).add_launch(builder)).add_launches(builder, self.name, config)
        return builder.finish()


def _columns(problem: Conv) -> Repacking:
    return Repacking(conv_products(problem), "x")


TEMPLATE = ExplicitGemm()
