"""Builds a plan around a main loop: clearing the result, repacking an operand, and adding up splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hiptune.kernels.planning.geometry import VECTOR_BYTES, Workspace, ceil_div, launch, output_args, round_up
from hiptune.kernels.planning.product import Product, axis_of, operand_view
from hiptune.kernels.planning.views import Digit, View, length, make_view
from hiptune.kernels.source import Alias, Expression, instance
from hiptune.kernels.template import Build
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import OUT, BufferArg, Launch, packed_strides
from hiptune.model.problem import Problem

INCLUDES = ("clear.hip", "repack.hip", "split_k.hip")
_THREADS = 256
_REPACK_TILE = 32


def repacked_elements(view: View) -> int:
    pitch: int = round_up(length(view.rows), VECTOR_BYTES // view.element_bytes)
    return length(view.batch) * length(view.columns) * pitch


def repacked(view: View, buffer: BufferArg, origin: int = 0) -> tuple[View, View, View]:
    """The source and destination of a copy to a dense, aligned `[batch][column][row]`, and the view of that."""
    pitch = round_up(length(view.rows), VECTOR_BYTES // view.element_bytes)
    batch, rows = [Digit(length(view.batch), length(view.columns) * pitch)], [Digit(pitch, 1)]
    extents = [digit.extent for digit in view.columns]
    columns = [
        Digit(extent, step * pitch) for extent, step in zip(extents, packed_strides(extents), strict=True)
    ]
    # The copy visits the columns in the source's memory order, whatever order the reduction gives them.
    order = sorted(range(len(columns)), key=lambda digit: -abs(view.columns[digit].stride))
    source = replace(view, columns=tuple(view.columns[digit] for digit in order))
    target = make_view(buffer, view.element_bytes, (batch, rows, [columns[digit] for digit in order]), origin)
    return source, target, make_view(buffer, view.element_bytes, (batch, rows, columns), origin)


@dataclass
class Builder:
    """Collects the launches of one plan, with the constants and files that they need."""

    problem: Problem
    device: DeviceInfo
    constants: dict[str, bool | int | float | Alias | Expression] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=list)
    includes: list[str] = field(default_factory=list)
    workspace: Workspace = field(default_factory=Workspace)
    reach: int = 0
    read_only_loads: bool = False

    def finish(self) -> Build:
        return Build(
            self.constants,
            self.launches,
            self.workspace.size,
            self.reach,
            self.includes,
            self.read_only_loads,
        )

    def clear(self) -> None:
        """Zero a result whose every image is dense."""
        out = self.problem.output
        view = operand_view(out, axis_of(out, 0), [], [Digit(out.count // out.shape[0], 1)])
        self.constants |= {"CLEARED": view.alias, "CLEAR_THREADS": _THREADS}
        self.includes.append("clear.hip")
        blocks = ceil_div(out.count // view.vector, _THREADS)
        self.launches.append(launch(self.device, "clear", blocks, (_THREADS, 1, 1), [OUT]))

    def repack(self, views: Sequence[View]) -> list[View]:
        """Copy views of one operand to the workspace, and give the views of the copies."""
        sizes = [repacked_elements(view) for view in views]
        region = self.workspace.reserve(sum(sizes) * views[0].element_bytes)
        copies = [repacked(view, region, sum(sizes[:index])) for index, view in enumerate(views)]
        self.constants |= {
            "REPACKS": instance(
                "List", *(instance("Copy", source.alias, to.alias) for source, to, _ in copies)
            ),
            "REPACK_ROWS": _REPACK_TILE,
            "REPACK_COLUMNS": _REPACK_TILE,
            "REPACK_THREADS": _THREADS,
        }
        self.includes.append("repack.hip")
        self.reach = max(self.reach, *(view.reach for view in views))
        blocks = sum(
            length(to.batch)
            * ceil_div(length(to.rows), _REPACK_TILE)
            * ceil_div(length(to.columns), _REPACK_TILE)
            for _, to, _ in copies
        )
        shared = _REPACK_TILE * (_REPACK_TILE + 1) * views[0].element_bytes
        self.launches.append(
            launch(self.device, "repack", blocks, (_THREADS, 1, 1), [views[0].buffer, region], shared)
        )
        return [view for _, _, view in copies]

    def reduce_splits(self, products: Sequence[Product], partials: BufferArg, splits: int) -> None:
        widest = VECTOR_BYTES // self.problem.dtype.accumulator.size
        widths = [min(product.c.vector if product.c.along_columns else 1, widest) for product in products]
        vectors = [p.batch * p.m * p.n // width for p, width in zip(products, widths, strict=True)]
        layers = 1
        while (
            layers < 32
            and 8 * layers <= splits
            and sum(vectors) * layers < 4 * _THREADS * self.device.compute_units
        ):
            layers *= 2
        lanes = _THREADS // layers
        self.constants |= {"REDUCE_LANES": lanes, "REDUCE_LAYERS": layers}
        self.includes.append("split_k.hip")
        blocks = sum(ceil_div(count, lanes) for count in vectors)
        args = [partials, *self.result_args(products[0])]
        shared = _THREADS * VECTOR_BYTES if layers > 1 else 0
        self.launches.append(launch(self.device, "reduce_splits", blocks, (lanes, layers, 1), args, shared))

    def result_args(self, product: Product) -> list[str | BufferArg]:
        return [*output_args(self.problem)[:2], product.c.buffer]
