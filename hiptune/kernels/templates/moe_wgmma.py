"""A layer of experts on Hopper's wgmma and copy engine."""

from hiptune.kernels.planning.moe_template import MoeTemplate, parameters_around
from hiptune.kernels.templates import hopper_wgmma


class MoeWgmma(MoeTemplate):
    name = "moe_wgmma"
    summary = "Experts with many tokens, on Hopper's wgmma and TMA"
    products = hopper_wgmma.TEMPLATE
    parameters = parameters_around(products)


TEMPLATE = MoeWgmma()
