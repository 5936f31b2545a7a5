"""GEMM and convolution on Hopper's wgmma and copy engine."""

from hiptune.kernels.planning import wgmma_loop
from hiptune.kernels.planning.matrix_template import PACK, MatrixTemplate
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm


class HopperWgmma(MatrixTemplate):
    name = "hopper_wgmma"
    summary = "GEMM, convolution and gradients on Hopper's wgmma and TMA, with persistent tiles and clusters"
    loop = wgmma_loop.WgmmaLoop
    parameters = wgmma_loop.PARAMETERS | PACK

    def serves(self, problem: Gemm | Conv, device: DeviceInfo) -> bool:
        return device.arch == "sm_90" and problem.dtype in wgmma_loop.TYPE_NAMES


TEMPLATE = HopperWgmma()
