"""Register-tiled GEMM."""

from hiptune.kernels.planning import fma_loop
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.fma_loop import FmaLoop
from hiptune.kernels.planning.product import GEMM_EXTENSIONS, GEMM_OPS, WEIGHT_EXTENSIONS, gemm_product
from hiptune.kernels.planning.tiling import GEMM_INCLUDES
from hiptune.kernels.space import Space
from hiptune.kernels.template import Build, Template
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Config


class TiledGemm(Template[Gemm]):
    name = "tiled_gemm"
    summary = "Register-tiled GEMM on plain multiply-adds, with split-K"
    ops = GEMM_OPS
    extensions = GEMM_EXTENSIONS | WEIGHT_EXTENSIONS
    starts_early = True
    file = fma_loop.KERNEL_FILE
    parameters = fma_loop.PARAMETERS
    optional_includes = GEMM_INCLUDES

    def space(self, problem: Gemm, device: DeviceInfo) -> Space:
        return FmaLoop(problem, device, [gemm_product(problem)]).space()

    def build(self, problem: Gemm, device: DeviceInfo, config: Config) -> Build:
        builder = Builder(problem, device)
        FmaLoop(problem, device, [gemm_product(problem)]).add_launches(builder, self.name, config)
        return builder.finish()


TEMPLATE = TiledGemm()
