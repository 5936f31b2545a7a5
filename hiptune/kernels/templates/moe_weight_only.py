"""A layer of experts with quantized weights."""

from hiptune.kernels.planning.moe_template import MoeTemplate, parameters_around
from hiptune.kernels.templates import weight_only_gemm


class MoeWeightOnly(MoeTemplate):
    name = "moe_weight_only"
    summary = "Experts' 4- or 8-bit weights, converted in registers on their way to matrix instructions"
    products = weight_only_gemm.TEMPLATE
    parameters = parameters_around(products)
    sorts_always = False


TEMPLATE = MoeWeightOnly()
