"""A layer of experts that each get few tokens."""

from hiptune.kernels.planning.moe_template import MoeTemplate, parameters_around
from hiptune.kernels.templates import skinny_gemm


class MoeSkinny(MoeTemplate):
    name = "moe_skinny"
    summary = "Experts with up to 64 tokens each, whose weights stream once into matrix instructions"
    products = skinny_gemm.TEMPLATE
    parameters = parameters_around(products)
    sorts_always = False


TEMPLATE = MoeSkinny()
