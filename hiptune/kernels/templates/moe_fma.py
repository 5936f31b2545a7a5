"""A layer of experts on any device."""

from hiptune.kernels.planning.moe_template import MoeTemplate, parameters_around
from hiptune.kernels.templates import tiled_gemm


class MoeFma(MoeTemplate):
    name = "moe_fma"
    summary = "Any layer of experts on plain multiply-adds"
    products = tiled_gemm.TEMPLATE
    parameters = parameters_around(products)


TEMPLATE = MoeFma()
