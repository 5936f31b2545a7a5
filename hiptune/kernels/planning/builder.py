"""Builds a plan around a main loop: clearing the result, repacking an operand, and adding up splits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.geometry import VECTOR_BYTES, Workspace, ceil_div, launch, output_args, widest_vector
from hiptune.kernels.planning.product import A_ROWS, Product
from hiptune.kernels.planning.views import Digit, View, axis_of, length
from hiptune.kernels.planning.windows import ordered
from hiptune.kernels.source import Alias, Constant, instance
from hiptune.kernels.template import Build
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import OUT, PACKED_WEIGHTS, WORKSPACE, Arg, BufferArg, Dim3, Launch, Rule, ScalarArg
from hiptune.model.problem import Problem, as_range

INCLUDES = ("passes/clear.hip", "passes/pack_weights.hip", "passes/repack.hip", "passes/split_k.hip")
PACK_ROWS = "passes/pack_rows.hip"
_THREADS = 256
_UNIT_STEPS = ((1, 0, 0), (0, 1, 0), (0, 0, 1))


@dataclass(frozen=True)
class Copy:
    """From the first or the second operand to the workspace or `packed`, a tile of `rows` by `columns` to a block."""

    source: View
    target: View
    of_second: bool = False
    rows: int = 32
    columns: int = 32

    @property
    def blocks(self) -> int:
        to = self.target
        return int(length(to.batch) * ceil_div(length(to.rows), self.rows) * ceil_div(length(to.columns), self.columns))

    @property
    def binds(self) -> bool:
        return self.target.buffer.name == PACKED_WEIGHTS

    @property
    def shared_bytes(self) -> int:
        return self.rows * (self.columns | 1) * self.target.element_bytes

    def alias(self, number: int) -> Alias:
        origin = self.target.origin + self.target.buffer.offset // self.target.element_bytes
        views = self.source.alias(f"Unpacked{number}"), replace(self.target, origin=origin).alias(f"Packed{number}")
        repack = instance("Repack", instance("Copy", *views), self.of_second, self.rows, self.columns, _THREADS)
        return repack.named(f"Repack{number}")


def copy_us(device: DeviceInfo, size: int) -> float:
    return 1.5 * cost.LAUNCH_US + float(cost.memory_us(device, 2 * size))


@dataclass
class Builder:
    """Collects the launches of one plan, with the constants and files that they need."""

    problem: Problem
    device: DeviceInfo
    constants: dict[str, Constant] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=list)
    includes: list[str] = field(default_factory=list)
    workspace: Workspace = field(default_factory=Workspace)
    packed: Workspace = field(default_factory=lambda: Workspace(PACKED_WEIGHTS))
    reach: int = 0
    read_only_loads: bool = False
    walk_args: Sequence[Arg] = ()  # the last ones of a main loop and of its reduction
    _copies: Iterator[int] = field(default_factory=count)

    def finish(self) -> Build:
        launches = sorted(self.launches, key=lambda launch: not launch.binds)
        return Build(
            self.constants, launches, self.workspace.size, self.reach, self.includes, self.read_only_loads,
            packed_bytes=self.packed.size,
        )  # fmt: skip

    def bind(self, launch: Launch) -> None:
        self.launches.append(launch.model_copy(update={"binds": True}))

    def m_arg(self, most: int) -> ScalarArg:
        return ScalarArg(value=most, by_m=Rule() if as_range(self.problem) else None)

    def launch_by_rows(
        self, kernel: str, blocks: Rule, block: Dim3, args: Sequence[str | Arg], shared_bytes: int = 0
    ) -> Launch:
        """Its grid is `blocks.at_most` for the most rows, and in a range it follows the rule."""
        most = launch(self.device, kernel, blocks.at_most, block, args, shared_bytes)
        width, folds, _ = most.grid
        rule = {"per": blocks.per * folds, "plus": ceil_div(blocks.plus, folds), "at_most": width}
        return most.model_copy(update={"by_m": blocks.model_copy(update=rule)}) if as_range(self.problem) else most

    def clear(self) -> None:
        """Finish the positions of a data gradient that no tap reaches."""
        problem, out = self.problem, self.problem.output
        assert isinstance(problem, Conv)
        pixels = [
            Digit(extent, 0, step) for extent, step in zip(problem.input, _UNIT_STEPS[-problem.rank :], strict=True)
        ]
        places = ordered(pixels, [Digit(problem.c, 1)], problem.layout == "nhwc")
        # A vector lies within one pixel, unless all that it gets is zeros.
        run = length(places) if not problem.epilogue_fields else problem.c if problem.layout == "nhwc" else 1
        vector = widest_vector(out.dtype.size, [run, out.strides[0]])
        sides = {"STRIDE": problem.stride, "PAD": problem.pad, "TAPS": problem.filter, "DILATION": problem.dilation}
        self.constants |= {
            "CLEARED": View(BufferArg(name=OUT), out.dtype, axis_of(out, 0), [], places).alias("Cleared"),
            "CLEAR_VECTOR": vector,
            "CLEAR_THREADS": _THREADS,
            **{
                f"CLEAR_{name}_{axis}": n
                for name, values in sides.items()
                for axis, n in zip("DHW", (1, 1, *values)[-3:], strict=True)
            },
        }
        self.includes.append("passes/clear.hip")
        blocks = ceil_div(out.count // vector, _THREADS)
        self.launches.append(launch(self.device, "clear", blocks, (_THREADS, 1, 1), output_args(problem)))

    def copy(self, copies: Sequence[Copy], first: BufferArg, second: BufferArg) -> None:
        """Those into `packed` all come from one operand, which the launches of a call must then not name."""
        self.reach = max(self.reach, *(copy.source.reach for copy in copies))
        self.constants["REPACK_THREADS"] = _THREADS
        if once := [copy for copy in copies if copy.binds]:
            weights, other = (second, first) if once[0].of_second else (first, second)
            self.bind(self._copy("pack_weights", once, [weights, PACKED_WEIGHTS]))
            first = second = other
        if always := [copy for copy in copies if not copy.binds and not copy.source.has_run_time_rows]:
            self.launches.append(self._copy("repack", always, [first, second, WORKSPACE]))
        self.launches += [self._copy_rows(copy) for copy in copies if copy.source.has_run_time_rows]

    def _copy(self, kernel: str, copies: Sequence[Copy], args: Sequence[str | BufferArg]) -> Launch:
        self.constants[f"{kernel.upper()}_JOBS"] = instance("List", *(it.alias(next(self._copies)) for it in copies))
        self.includes.append(f"passes/{kernel}.hip")
        blocks, shared = sum(copy.blocks for copy in copies), max(copy.shared_bytes for copy in copies)
        return launch(self.device, kernel, blocks, (_THREADS, 1, 1), args, shared)

    def _copy_rows(self, copy: Copy) -> Launch:
        self.constants["PACK_ROWS_JOB"] = copy.alias(next(self._copies))
        self.includes.append(PACK_ROWS)
        blocks = Rule(per=copy.rows, times=ceil_div(length(copy.target.columns), copy.columns), at_most=copy.blocks)
        sources = A_ROWS if copy.source.is_gathered else OUT
        args: list[str | Arg] = [copy.source.buffer, sources, WORKSPACE, self.m_arg(length(copy.target.rows))]
        return self.launch_by_rows("pack_rows", blocks, (_THREADS, 1, 1), args, copy.shared_bytes)

    def reduce_splits(self, products: Sequence[Product], partials: BufferArg, splits: int) -> None:
        widest = VECTOR_BYTES // self.problem.dtype.accumulator.size
        widths = [min(product.sum_vector, widest) for product in products]
        vectors = [p.batch * p.m * p.n // width for p, width in zip(products, widths, strict=True)]
        layers = 1
        while layers < 32 and 8 * layers <= splits and sum(vectors) * layers < 4 * _THREADS * self.device.compute_units:
            layers *= 2
        lanes = _THREADS // layers
        self.constants |= {"REDUCE_LANES": lanes, "REDUCE_LAYERS": layers}
        self.includes.append("passes/split_k.hip")
        blocks = sum(ceil_div(count, lanes) for count in vectors)
        args = [partials, *self.result_args(products[0]), *self.walk_args]
        shared = _THREADS * VECTOR_BYTES if layers > 1 else 0
        per_row = products[0].n // widths[0]
        rule = Rule(per=max(lanes // per_row, 1), times=ceil_div(per_row, lanes), at_most=blocks)
        self.launches.append(self.launch_by_rows("reduce_splits", rule, (lanes, layers, 1), args, shared))

    def result_args(self, product: Product) -> list[str | BufferArg]:
        return [*output_args(self.problem)[:2], product.c.buffer]
