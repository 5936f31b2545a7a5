"""A batched matrix product between views, and GEMM as one."""

from dataclasses import dataclass, replace

from hiptune.kernels.planning.views import Axis, Digit, View, axis_of, length, make_view
from hiptune.kernels.planning.windows import Windows
from hiptune.kernels.source import Alias, element, instance
from hiptune.model.gemm import Gemm
from hiptune.model.plan import BufferArg, Operand


@dataclass(frozen=True)
class Product:
    """`c[m][n] = Σ a[m][k]·b[n][k]`. `bias` views each element's channel; without it there is no epilogue."""

    a: View
    b: View
    c: View
    bias: View | None = None
    windows: Windows | None = None  # what lies behind the operand that views an image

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
        return length(self.c.columns)

    @property
    def k(self) -> int:
        return length(self.a.columns)

    @property
    def reach(self) -> int:
        return max(self.a.reach, self.b.reach, self.c.reach, self.batch * self.m * self.n)

    @property
    def elements(self) -> dict[str, Alias]:
        return {"ElementA": element(self.a.dtype), "ElementB": element(self.b.dtype)}

    def alias(self, number: int = 0, splits: int = 1, partials: int = -1) -> Alias:
        """`number` tells the products of one source apart."""
        views = {"A": self.a, "B": self.b, "C": self.c, "Bias": self.bias}
        aliases = (view.alias(f"View{name}{number}") if view else Alias("void") for name, view in views.items())
        return instance("Product", *aliases, splits, partials).named(f"Product{number}")


def operand_view(operand: Operand, batch: Axis, rows: Axis, columns: Axis, origin: int = 0) -> View:
    return make_view(BufferArg(name=operand.name), operand.dtype, (batch, rows, columns), origin)


def bias_view(result: Operand, batch: Axis, rows: Axis, columns: Axis) -> View:
    return make_view(BufferArg(name="bias"), result.dtype, (batch, rows, columns))


def gemm_product(problem: Gemm) -> Product:
    a, b, out = *problem.inputs[:2], problem.output
    return Product(
        operand_view(a, axis_of(a, 0), axis_of(a, 1), axis_of(a, 2)),
        operand_view(b, axis_of(b, 0), axis_of(b, 2), axis_of(b, 1)),
        operand_view(out, axis_of(out, 0), axis_of(out, 1), axis_of(out, 2)),
        bias_view(out, [], [], [Digit(problem.n, 1)]),
    )
