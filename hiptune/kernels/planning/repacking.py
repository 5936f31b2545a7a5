"""Products in which one operand is first copied to the workspace."""

from collections.abc import Sequence
from dataclasses import replace

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.builder import Builder, repacked, repacked_elements
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.views import View
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import WORKSPACE, BufferArg


class Repacking:
    """`products` with the operand of a given name replaced by a dense copy."""

    def __init__(self, products: Sequence[Product], operand: str) -> None:
        self._products = products
        self._first = products[0].a.buffer.name == operand
        self.views = [product.a if self._first else product.b for product in products]
        self.workspace_bytes = sum(repacked_elements(view) * view.element_bytes for view in self.views)

    def _with(self, views: Sequence[View]) -> list[Product]:
        pairs = zip(self._products, views, strict=True)
        return [
            replace(product, a=view) if self._first else replace(product, b=view) for product, view in pairs
        ]

    def preview(self) -> list[Product]:
        """The products as the main loop will see them, for weighing configs."""
        return self._with([repacked(view, BufferArg(name=WORKSPACE))[2] for view in self.views])

    def estimate_us(self, device: DeviceInfo) -> float:
        return 1.5 * cost.LAUNCH_US + float(cost.memory_us(device, 2 * self.workspace_bytes))

    def add_launch(self, builder: Builder) -> list[Product]:
        return self._with(builder.repack(self.views))
