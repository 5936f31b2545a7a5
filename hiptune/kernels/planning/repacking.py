"""Products in which one operand is first copied to the workspace or `packed`, in the order that the FMA loop reads."""

from collections.abc import Sequence
from dataclasses import replace

from hiptune.kernels.planning.builder import Builder, Copy, copy_us
from hiptune.kernels.planning.geometry import VECTOR_BYTES, round_up
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.views import Digit, View, length, make_view
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import WORKSPACE, BufferArg, packed_strides


def repacked_elements(view: View) -> int:
    pitch: int = round_up(length(view.rows), VECTOR_BYTES // view.element_bytes)
    return length(view.batch) * length(view.columns) * pitch


def repacked(view: View, buffer: BufferArg, origin: int = 0) -> tuple[View, View, View]:
    """The source and destination of a copy to a dense, aligned `[batch][column][row]`, and the view of that."""
    pitch = round_up(length(view.rows), VECTOR_BYTES // view.element_bytes)
    batch, rows = [Digit(length(view.batch), length(view.columns) * pitch)], [Digit(pitch, 1)]
    extents = [digit.extent for digit in view.columns]
    columns = [Digit(extent, step * pitch) for extent, step in zip(extents, packed_strides(extents), strict=True)]
    # The copy visits the columns in the source's memory order, whatever order the reduction gives them.
    order = sorted(range(len(columns)), key=lambda digit: -abs(view.columns[digit].stride))
    source = replace(view, columns=tuple(view.columns[digit] for digit in order))
    target = make_view(buffer, view.dtype, (batch, rows, [columns[digit] for digit in order]), origin)
    return source, target, make_view(buffer, view.dtype, (batch, rows, columns), origin)


class Repacking:
    """`products` with the operand of a given name replaced by a dense copy, which is made once if it is `constant`."""

    def __init__(self, products: Sequence[Product], operand: str, constant: bool = False) -> None:
        self._products, self._constant = products, constant
        self._side = int(products[0].b.buffer.name == operand)
        self.views = [product.sides[self._side] for product in products]
        self.workspace_bytes = sum(repacked_elements(view) * view.element_bytes for view in self.views)

    def _with(self, views: Sequence[View]) -> list[Product]:
        return [product.with_side(self._side, view) for product, view in zip(self._products, views, strict=True)]

    def preview(self) -> list[Product]:
        """The products as the main loop will see them, for weighing configs."""
        return self._with([repacked(view, BufferArg(name=WORKSPACE))[2] for view in self.views])

    def estimate_us(self, device: DeviceInfo) -> float:
        return 0.0 if self._constant else copy_us(device, self.workspace_bytes)

    def add_launch(self, builder: Builder) -> list[Product]:
        memory = builder.packed if self._constant else builder.workspace
        region, source = memory.reserve(self.workspace_bytes), self.views[0].buffer
        sizes = [repacked_elements(view) for view in self.views]
        copies = [repacked(view, region, sum(sizes[:index])) for index, view in enumerate(self.views)]
        builder.copy([Copy(view, target) for view, target, _ in copies], source, source)
        return self._with([view for _, _, view in copies])
