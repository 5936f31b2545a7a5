"""A batched matrix product between views, and GEMM as one."""

from dataclasses import dataclass, replace

from hiptune.kernels.planning.views import Axis, Digit, View, axis_of, length, make_view
from hiptune.kernels.planning.windows import Windows
from hiptune.kernels.source import Alias, element, instance
from hiptune.model.dtype import BYTE_TYPES
from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.model.plan import BufferArg, Operand

# What a template serves if its loop and its epilogue take any product that `gemm_product` gives.
GEMM_EXTENSIONS = frozenset(
    {"b_dtype", "out_dtype", "a_scale", "b_scale", "fast_accumulation", "gated", "constant_weights", *BYTE_TYPES}
)
WEIGHT_EXTENSIONS = frozenset({"weight_only", "group_size", "b_zero"})  # and if it also converts quantized weights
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
    a, b, out = *problem.inputs[:2], problem.output
    scales = {it.name: _scale_view(problem, it) for it in problem.inputs if it.fill.rule in ("scales", "zero_points")}
    depth = [*axis_of(b, 1), Digit(8 // min(b.dtype.bits, 8), 0)]  # two 4-bit values have one address
    return Product(
        operand_view(a, axis_of(a, 0), axis_of(a, 1), axis_of(a, 2)),
        operand_view(b, axis_of(b, 0), _in_pairs(problem, axis_of(b, 2)), depth),
        operand_view(out, axis_of(out, 0), axis_of(out, 1), axis_of(out, 2)),
        bias_view(out, [], [], [Digit(problem.n, 1)]),
        scales=(scales.get("a_scale"), scales.get("b_scale")),
        sums_per_result=2 if problem.gated else 1,
        needs_fp32_sums=problem.promotes,
        zeros=scales.get("b_zero"),
        scale_depth=problem.scale_depth,
    )


def _scale_view(problem: Gemm, scales: Operand) -> View:
    if scales.name == "a_scale":
        return operand_view(scales, axis_of(scales, 0), axis_of(scales, 1), axis_of(scales, 2))
    rows = [*axis_of(scales, 2), Digit(SCALE_BLOCK if problem.b_scale == "block" else 1, 0)]
    rows = [] if problem.b_scale == "tensor" else _in_pairs(problem, rows)
    return operand_view(scales, axis_of(scales, 0), rows, axis_of(scales, 1))


def _in_pairs(problem: Gemm, columns: Axis) -> list[Digit]:
    """A gated problem's gates and values in turns, so that the two sums of a result meet in one thread."""
    if not problem.gated:
        return list(columns)
    outer, *inner = columns
    return [Digit(outer.extent // 2, outer.stride), *inner, Digit(2, outer.extent // 2 * outer.stride)]
