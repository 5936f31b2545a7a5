"""A template that runs GEMM and every convolution pass on one of the matrix loops."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hiptune.kernels.planning import dequantizing
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS, leaves_gaps
from hiptune.kernels.planning.packing import Packing, products_of
from hiptune.kernels.planning.product import GEMM_EXTENSIONS, GEMM_OPS, WEIGHT_EXTENSIONS, Product
from hiptune.kernels.planning.tiling import GEMM_INCLUDES
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import Build, Method, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Config

if TYPE_CHECKING:  # a change to one loop must not make the other's results stale
    from hiptune.kernels.planning.mma_loop import MmaLoop
    from hiptune.kernels.planning.wgmma_loop import WgmmaLoop

PACK = {"pack": "1: first copy awkward operands to the workspace, aligned, with channels last and not quantized"}


class MatrixTemplate(Template[Gemm | Conv]):
    loop: ClassVar["type[MmaLoop | WgmmaLoop]"]
    ops = (*GEMM_OPS, "conv")
    extensions = CONV_EXTENSIONS | GEMM_EXTENSIONS | WEIGHT_EXTENSIONS
    starts_early = True
    optional_includes = (*GEMM_INCLUDES, dequantizing.INCLUDE)

    def method(self, config: Config) -> Method:
        return "matrix"

    def variants(self, problem: Gemm | Conv, device: DeviceInfo) -> list[Config]:
        """The values of any parameters that choose between planners."""
        return [{}]

    def planner(
        self, variant: Config, problem: Gemm | Conv, device: DeviceInfo, products: Sequence[Product], reserved: int = 0
    ) -> "MmaLoop | WgmmaLoop":
        return self.loop(problem, device, products, reserved)

    def space(self, problem: Gemm | Conv, device: DeviceInfo) -> Space:
        packing = self._packing(problem)
        sources = {} if packing.dequantizing else {0: (products_of(problem), 0, 0.0)}
        if packing:
            sources[1] = (packing.products, packing.reserved_bytes, packing.estimate_us(device))
        tables, estimates = [], []
        for variant in self.variants(problem, device):
            for pack, (products, reserved, packing_us) in sources.items():
                loop = self.planner(variant, problem, device, products, reserved)
                if len(table := loop.table()):
                    tables.append(table.vary(pack=[pack], **{name: [value] for name, value in variant.items()}))
                    estimates.append(loop.mean_estimate_us(table) + packing_us)
        if not tables:
            return Space.empty(self.parameters)
        table = Table.joined(tables)
        names = [name for name in self.parameters if hasattr(table, name)]  # some are for one kind of device
        traits = self.loop(problem, device, sources[min(sources)][0]).traits(table)
        return table.ranked(names, np.concatenate(estimates), traits)

    def build(self, problem: Gemm | Conv, device: DeviceInfo, config: Config) -> Build:
        builder, packing = Builder(problem, device), self._packing(problem) if config["pack"] else None
        if packing:
            packing.add_launches(builder)
        if isinstance(problem, Conv) and leaves_gaps(problem):
            builder.clear()
        products = packing.products if packing else products_of(problem)
        self.planner(config, problem, device, products).add_launches(builder, self.name, config)
        return builder.finish()

    def _packing(self, problem: Gemm | Conv) -> Packing:
        return Packing(problem, self.loop.accepts, self.loop.channel_bytes(problem))
