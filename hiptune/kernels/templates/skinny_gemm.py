"""GEMM with few rows."""

from hiptune.kernels.planning import instructions
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import VECTOR_BYTES
from hiptune.kernels.planning.product import GEMM_EXTENSIONS, GEMM_OPS, gemm_product
from hiptune.kernels.planning.skinny_loop import PARAMETERS, SkinnyLoop
from hiptune.kernels.planning.tiling import GEMM_INCLUDES
from hiptune.kernels.planning.views import FEW_ROWS
from hiptune.kernels.space import Space
from hiptune.kernels.template import Build, Method, Template
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Config


class SkinnyGemm(Template[Gemm]):
    name = "skinny_gemm"
    summary = "Up to 64 rows times a Linear layer's weights, which stream once into matrix instructions"
    ops = GEMM_OPS
    extensions = GEMM_EXTENSIONS
    starts_early = True
    parameters = PARAMETERS
    optional_includes = GEMM_INCLUDES

    def serves(self, problem: Gemm, device: DeviceInfo) -> bool:
        instruction, product = instructions.instruction(device, problem.dtype), gemm_product(problem)
        if instruction is None or product.group_rows > FEW_ROWS or problem.k % instruction.wide_run:
            return False
        return all(view.along_columns and view.vector * view.element_bytes == VECTOR_BYTES for view in product.sides)

    def method(self, config: Config) -> Method:
        return "matrix"

    def space(self, problem: Gemm, device: DeviceInfo) -> Space:
        loop = SkinnyLoop(problem, device, [gemm_product(problem)])
        table = loop.table()
        return table.ranked(loop.parameters, loop.mean_estimate_us(table), [table.tile_k])

    def build(self, problem: Gemm, device: DeviceInfo, config: Config) -> Build:
        builder = Builder(problem, device)
        SkinnyLoop(problem, device, [gemm_product(problem)]).add_launches(builder, self.name, config)
        return builder.finish()


TEMPLATE = SkinnyGemm()
