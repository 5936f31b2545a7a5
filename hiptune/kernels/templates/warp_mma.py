"""GEMM and convolution on warp-level matrix instructions."""

from collections.abc import Sequence

from hiptune.kernels.planning import cdna_loop, mma_loop
from hiptune.kernels.planning.instructions import has_mfma, instruction
from hiptune.kernels.planning.matrix_template import PACK, MatrixTemplate
from hiptune.kernels.planning.product import Product
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Config


class WarpMma(MatrixTemplate):
    name = "warp_mma"
    summary = "Any GEMM, convolution or gradient on MFMA, WMMA or mma.sync"
    loop = mma_loop.MmaLoop
    parameters = mma_loop.PARAMETERS | PACK | cdna_loop.PARAMETERS

    def serves(self, problem: Gemm | Conv, device: DeviceInfo) -> bool:
        return instruction(device, problem.dtype) is not None

    def variants(self, problem: Gemm | Conv, device: DeviceInfo) -> list[Config]:
        return cdna_loop.variants(problem.dtype) if has_mfma(device) else [{}]

    def planner(
        self, variant: Config, problem: Gemm | Conv, device: DeviceInfo, products: Sequence[Product], reserved: int = 0
    ) -> mma_loop.MmaLoop:
        if has_mfma(device):
            chosen = {name: variant[name] for name in cdna_loop.PARAMETERS if name in variant}
            return cdna_loop.CdnaLoop(problem, device, products, reserved, **chosen)
        return mma_loop.MmaLoop(problem, device, products, reserved)


TEMPLATE = WarpMma()
