"""Half-precision tokens times quantized weights, on Hopper."""

from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.converting_loop import PARAMETERS, ConvertingLoop
from hiptune.kernels.planning.product import gemm_product
from hiptune.kernels.space import Space
from hiptune.kernels.template import Build
from hiptune.kernels.templates.weight_only_gemm import WeightOnlyGemm
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Config


class WeightOnlyWgmma(WeightOnlyGemm):
    name = "weight_only_wgmma"
    summary = "A Linear layer's 4- or 8-bit weights, brought by Hopper's TMA and converted in registers for wgmma"
    parameters = PARAMETERS

    def serves(self, problem: Gemm, device: DeviceInfo) -> bool:
        return device.arch == "sm_90" and super().serves(problem, device)

    def space(self, problem: Gemm, device: DeviceInfo) -> Space:
        loop = ConvertingLoop(problem, device, [gemm_product(problem)])
        if not len(table := loop.table()):
            return Space.empty(self.parameters)
        return table.ranked(self.parameters, loop.mean_estimate_us(table), loop.traits(table))

    def build(self, problem: Gemm, device: DeviceInfo, config: Config) -> Build:
        builder = Builder(problem, device)
        ConvertingLoop(problem, device, [gemm_product(problem)]).add_launches(builder, self.name, config)
        return builder.finish()


TEMPLATE = WeightOnlyWgmma()
