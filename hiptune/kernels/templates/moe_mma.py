"""A layer of experts on warp-level matrix instructions."""

from hiptune.kernels.planning.moe_template import MoeTemplate, parameters_around
from hiptune.kernels.templates import warp_mma


class MoeMma(MoeTemplate):
    name = "moe_mma"
    summary = "Any layer of experts on MFMA, WMMA or mma.sync"
    products = warp_mma.TEMPLATE
    parameters = parameters_around(products)


TEMPLATE = MoeMma()
