"""Half-precision tokens times quantized weights."""

from hiptune.kernels.planning import instructions
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import VECTOR_BYTES
from hiptune.kernels.planning.product import GEMM_EXTENSIONS, GEMM_OPS, WEIGHT_EXTENSIONS, gemm_product
from hiptune.kernels.planning.tiling import GEMM_INCLUDES
from hiptune.kernels.planning.weight_only_loop import PARAMETERS, WeightOnlyLoop
from hiptune.kernels.space import Space
from hiptune.kernels.template import Build, Method, Template
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Config


class WeightOnlyGemm(Template[Gemm]):
    name = "weight_only_gemm"
    summary = "A Linear layer's 4- or 8-bit weights, converted in registers on their way to 16-bit matrix instructions"
    ops = GEMM_OPS
    extensions = GEMM_EXTENSIONS | WEIGHT_EXTENSIONS
    starts_early = True
    parameters = PARAMETERS
    optional_includes = GEMM_INCLUDES

    def serves(self, problem: Gemm, device: DeviceInfo) -> bool:
        if not problem.is_weight_only or instructions.instruction(device, problem.dtype) is None:
            return False
        return all(view.depth_bytes == VECTOR_BYTES for view in gemm_product(problem).sides)

    def method(self, config: Config) -> Method:
        return "matrix"

    def space(self, problem: Gemm, device: DeviceInfo) -> Space:
        loop = WeightOnlyLoop(problem, device, [gemm_product(problem)])
        table = loop.table()
        return table.ranked(
            self.parameters, loop.mean_estimate_us(table), [table.tile_k, table.warps_n * table.warps_k]
        )

    def build(self, problem: Gemm, device: DeviceInfo, config: Config) -> Build:
        builder = Builder(problem, device)
        WeightOnlyLoop(problem, device, [gemm_product(problem)]).add_launches(builder, self.name, config)
        return builder.finish()


TEMPLATE = WeightOnlyGemm()
