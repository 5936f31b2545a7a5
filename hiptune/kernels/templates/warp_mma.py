"""GEMM and convolution on warp-level matrix instructions."""

from hiptune.kernels.planning import mma_loop
from hiptune.kernels.planning.instructions import instruction
from hiptune.kernels.planning.matrix_template import PACK, MatrixTemplate
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm


class WarpMma(MatrixTemplate):
    name = "warp_mma"
    summary = "Any GEMM, convolution or gradient on MFMA, WMMA or mma.sync"
    loop = mma_loop.MmaLoop
    parameters = mma_loop.PARAMETERS | PACK

    def serves(self, problem: Gemm | Conv, device: DeviceInfo) -> bool:
        return instruction(device, problem.dtype) is not None


TEMPLATE = WarpMma()
