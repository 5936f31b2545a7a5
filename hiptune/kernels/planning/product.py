"""A batched matrix product between views, and GEMM as one."""

from dataclasses import dataclass, replace

from hiptune.kernels.planning.packed_form import shared_form
from hiptune.kernels.planning.views import Axis, Digit, View, axis_of, length, make_view
from hiptune.kernels.planning.windows import Windows
from hiptune.kernels.source import Alias, element, instance
from hiptune.model.dtype import BYTE_TYPES
from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.model.grouped_gemm import GroupedGemm
from hiptune.model.plan import BufferArg, Operand

GEMM_OPS = ("gemm", "grouped_gemm")
# What a template serves if its loop and its epilogue take any product that `gemm_product` gives.
GEMM_EXTENSIONS = frozenset(BYTE_TYPES).union(
    {"b_dtype", "out_dtype", "a_scale", "b_scale", "fast_accumulation", "gated", "constant_weights", "m_min"}
)
WEIGHT_EXTENSIONS = frozenset({"weight_only", "group_size", "b_zero"})  # and if it also converts quantized weights
# A grouped product may have an input of this name, `int32[m]`. Its row r then reads row a_rows[r] of `a`, which has
# no scales. Nothing checks these numbers, so only a plan's own kernels may write them.
A_ROWS = "a_rows"
_VOID = Alias("void")


@dataclass(frozen=True)
class Product:
    """`c[m][n] = Σ a[m][k]·b[n][k]`. `bias` views each element's channel; without it there is no epilogue."""

    a: View
    b: View
    c: View
    bias: View | None = None
    windows: Windows | None = None  # what lies behind the operand that views an image
    scales: tuple[View | None, View | None] = (None, None)  # of a and of b, as `include/tiles/scales.hip` has them
    sums_per_result: int = 1  # 2 where b's rows are gates and values in turns
    needs_fp32_sums: bool = False  # where a unit's accumulator for fp8 is narrower
    zeros: View | None = None  # the zero points of quantized weights, as `include/tiles/weights.hip` has them
    scale_depth: int = SCALE_BLOCK
    groups: int = 0  # of a grouped product. They are the batch of b and of the bias, while a and c have none
    binding: tuple[View, View] | None = None  # the copy that brings a range's weights into their packed form

    @property
    def sides(self) -> tuple[View, View]:
        return self.a, self.b

    def with_side(self, side: int, view: View) -> "Product":
        return replace(self, b=view) if side else replace(self, a=view)

    def gathers(self, view: View) -> bool:
        return self.windows is not None and view.buffer == self.windows.image.buffer

    @property
    def batch(self) -> int:
        return length(self.c.batch)

    @property
    def m(self) -> int:
        return length(self.c.rows)

    @property
    def has_run_time_rows(self) -> bool:
        """Then `m` is their most."""
        return self.c.has_run_time_rows

    def filled_groups(self, rows: int) -> float:
        """Those that get any of so many rows, if each row picks its group at random."""
        return self.groups * (1 - (1 - 1 / self.groups) ** rows) if self.groups else 1

    @property
    def group_rows(self) -> int:
        """The rows that usually meet one matrix of b."""
        return round(self.m / self.filled_groups(self.m))

    @property
    def sources(self) -> BufferArg:
        """Where no rows are gathered, the result stands in."""
        return BufferArg(name=A_ROWS) if self.a.is_gathered else self.c.buffer

    @property
    def n(self) -> int:
        return length(self.c.columns) * self.sums_per_result

    @property
    def k(self) -> int:
        return length(self.a.columns)

    @property
    def sum_vector(self) -> int:
        """The most sums that the result takes at once."""
        return (self.c.vector if self.c.along_columns else 1) * self.sums_per_result

    @property
    def scale_args(self) -> list[BufferArg]:
        """Where there are none, the result stands in. Zero points come in place of a's scales, never with them."""
        return [(view or self.c).buffer for view in (self.zeros or self.scales[0], self.scales[1])]

    @property
    def reach(self) -> int:
        return max(self.a.reach, self.b.reach, self.c.reach, self.batch * self.m * self.n)

    @property
    def elements(self) -> dict[str, Alias]:
        return {"ElementA": element(self.a.dtype), "ElementB": element(self.b.dtype)}

    def alias(self, number: int = 0, splits: int = 1, partials: int = -1) -> Alias:
        """`number` tells the products of one source apart."""
        a, b, c = self.side_alias(0, f"A{number}"), self.side_alias(1, f"B{number}"), self.c.alias(f"ViewC{number}")
        bias = self.bias.alias(f"ViewBias{number}") if self.bias else _VOID
        return instance("Product", a, b, c, bias, splits, partials).named(f"Product{number}")

    def side_alias(self, side: int, name: str) -> Alias:
        """An operand's view with its scales."""
        view, scales = self.sides[side], self.scales[side]
        values, factors = view.alias(f"View{name}"), scales.alias(f"Scales{name}") if scales else _VOID
        if view.dtype.bits < self.a.dtype.bits:
            zero = element(self.zeros.dtype) if self.zeros else _VOID
            return instance("Quantized", values, factors, zero, self.scale_depth)
        return instance("Scaled", values, factors) if scales else values


def operand_view(operand: Operand, batch: Axis, rows: Axis, columns: Axis, origin: int = 0) -> View:
    return make_view(BufferArg(name=operand.name), operand.dtype, (batch, rows, columns), origin)


def bias_view(result: Operand, batch: Axis, rows: Axis, columns: Axis) -> View:
    return make_view(BufferArg(name="bias"), result.dtype, (batch, rows, columns))


def gemm_product(problem: Gemm) -> Product:
    (a, b, *_), out = problem.inputs, problem.output
    groups = problem.groups if isinstance(problem, GroupedGemm) else 0
    scales = {it.name: _scale_view(problem, it) for it in problem.inputs if it.fill.rule in ("scales", "zero_points")}
    packed = shared_form(b) if problem.m_min and problem.constant_weights else None
    read = packed or b
    depth = [*axis_of(read, 1), Digit(8 // min(b.dtype.bits, 8), 0)]  # two 4-bit values have one address
    return Product(
        _token_view(problem, a, gathered=any(it.name == A_ROWS for it in problem.inputs)),
        operand_view(read, axis_of(read, 0), _in_pairs(problem, axis_of(read, 2)), depth),
        _token_view(problem, out),
        bias_view(out, [Digit(groups, problem.b_columns)] if groups else [], [], [Digit(problem.n, 1)]),
        scales=(scales.get("a_scale"), scales.get("b_scale")),
        sums_per_result=2 if problem.gated else 1,
        needs_fp32_sums=problem.promotes,
        zeros=scales.get("b_zero"),
        scale_depth=problem.scale_depth,
        groups=groups,
        binding=(_stored_view(b), _stored_view(packed)) if packed else None,
    )


def _token_view(problem: Gemm, operand: Operand, gathered: bool = False) -> View:
    """Of an operand with a row for each token."""
    grouped = isinstance(problem, GroupedGemm)
    rows = Digit(problem.m, operand.strides[-2], run_time=grouped or bool(problem.m_min), gathered=gathered)
    return operand_view(operand, [] if grouped else axis_of(operand, 0), [rows], axis_of(operand, -1))


def _stored_view(weights: Operand) -> View:
    """Each element in memory once."""
    batch = axis_of(weights, 0) if weights.strides[0] else []
    return operand_view(weights, batch, axis_of(weights, 2), axis_of(weights, 1))


def _scale_view(problem: Gemm, scales: Operand) -> View:
    if scales.name == "a_scale":
        batch = [] if isinstance(problem, GroupedGemm) else axis_of(scales, 0)
        return operand_view(scales, batch, [], []) if problem.a_scale == "tensor" else _token_view(problem, scales)
    rows = [*axis_of(scales, 2), Digit(SCALE_BLOCK if problem.b_scale == "block" else 1, 0)]
    rows = [] if problem.b_scale == "tensor" else _in_pairs(problem, rows)
    return operand_view(scales, axis_of(scales, 0), rows, axis_of(scales, 1))


def _in_pairs(problem: Gemm, columns: Axis) -> list[Digit]:
    """A gated problem's gates and values in turns, so that the two sums of a result meet in one thread."""
    if not problem.gated:
        return list(columns)
    outer, *inner = columns
    return [Digit(outer.extent // 2, outer.stride), *inner, Digit(2, outer.extent // 2 * outer.stride)]
