"""A layer of experts with quantized weights, on Hopper."""

from hiptune.kernels.planning.moe_template import MoeTemplate, parameters_around
from hiptune.kernels.templates import weight_only_wgmma


class MoeWeightOnlyWgmma(MoeTemplate):
    name = "moe_weight_only_wgmma"
    summary = "Experts' 4- or 8-bit weights, brought by Hopper's TMA and converted in registers for wgmma"
    products = weight_only_wgmma.TEMPLATE
    parameters = parameters_around(products)


TEMPLATE = MoeWeightOnlyWgmma()
