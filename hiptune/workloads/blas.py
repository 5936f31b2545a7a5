"""A column-major BLAS product, `D = alpha·op(A)·op(B) + beta·C`, as a row-major problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hiptune.workloads.arguments import Arguments
from hiptune.workloads.workload import Fields, Unserved

POINTER_ARRAYS = "the batch is packed, where the call had an array of pointers"
# What rocBLAS and hipBLASLt call a product's arguments. The imaginary parts mean nothing for real types.
PRODUCT_NAMES = frozenset({
    "m", "n", "k", "transA", "transB", "batch_count", "alpha", "alphai", "beta", "betai", "compute_type",
    *(name.format(matrix) for name in ("ld{}", "stride_{}", "{}_type") for matrix in "abcd"),
})  # fmt: skip

_DTYPES = {
    "f16_r": "fp16", "bf16_r": "bf16", "f32_r": "fp32", "f64_r": "fp64", "i8_r": "int8", "i32_r": "int32",
    "f8_r": "fp8_e4m3", "bf8_r": "fp8_e5m2", "f8_fnuz_r": "fp8_e4m3fnuz", "bf8_fnuz_r": "fp8_e5m2fnuz",
}  # fmt: skip
_LETTERS = {"h": "f16_r", "s": "f32_r", "d": "f64_r", "c": "f32_c", "z": "f64_c", "x": "xf32_r"}
# Half types always accumulate in fp32 here, which is at least as exact as any of these.
_COMPUTE_TYPES = {
    "f16_r": ("f16_r", "f32_r", "f32_f16_r", "f32_fast_f16_r"),
    "bf16_r": ("bf16_r", "f32_r", "f32_bf16_r", "f32_fast_bf16_r"),
    "f32_r": ("f32_r", "xf32_r"),
    "f64_r": ("f64_r",),
    "i8_r": ("i32_r",),
}


@dataclass
class Product:
    """`leading` and `strides` are by matrix, `a` to `d`. One that they lack is packed."""

    m: int
    n: int
    k: int
    trans_a: bool
    trans_b: bool
    batch: int = 1
    leading: dict[str, int] = field(default_factory=dict)
    strides: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("m", "n", "k", "batch"):
            if getattr(self, name) < 1:
                raise Unserved(f"{name} is {getattr(self, name)}, so there is nothing to compute")

    def stored(self, matrix: str) -> tuple[int, int]:
        """The rows and columns that lie in memory."""
        rows, columns = {"a": (self.m, self.k), "b": (self.k, self.n)}.get(matrix, (self.m, self.n))
        return (columns, rows) if {"a": self.trans_a, "b": self.trans_b}.get(matrix) else (rows, columns)

    def storage(self, matrix: str) -> tuple[int, int]:
        """The leading dimension and the batch stride, each packed where it has no effect."""
        rows, columns = self.stored(matrix)
        leading = self.leading.get(matrix, rows) if columns > 1 else rows
        if leading < rows:
            raise Unserved(f"ld{matrix} is {leading}, less than the {rows} elements of a column")
        packed = leading * columns
        return leading, self.strides.get(matrix, packed) if self.batch > 1 else packed

    def row_major(self, types: Fields, output: str = "c", alpha: float = 1, beta: float = 0) -> Fields:
        """The same memory read by rows is `Dᵀ = op(B)ᵀ·op(A)ᵀ`, so the operands trade places, and m and n."""
        if beta and self.storage("c") != self.storage(output):
            raise Unserved("C and D lie differently in memory, and an addend must lie like the result")
        fields: Fields = {
            "op": "gemm", **types, "m": self.n, "n": self.m, "k": self.k, "batch": self.batch,
            "trans_a": self.trans_b, "trans_b": self.trans_a, "alpha": alpha, "beta": beta,
        }  # fmt: skip
        for ours, theirs in zip("abc", ("b", "a", output), strict=True):
            fields[f"ld{ours}"], fields[f"stride_{ours}"] = self.storage(theirs)
        return fields


def transposes(arguments: Arguments) -> tuple[bool, bool]:
    letters = [arguments.get(name, "N").upper() for name in ("transA", "transB")]
    if not set(letters) <= {"N", "T", "C"}:  # for real numbers, C is T
        raise Unserved(f"a transpose must be N, T or C, got {' and '.join(letters)!r:.40}")
    return letters[0] != "N", letters[1] != "N"


def typed(types: Mapping[str, str], compute_type: str | None, xf32: bool = False) -> Fields:
    """The row-major problem's types, from those of `a`, `b`, and all that is added to the result or holds it.

    Which of them go together is left to the problem. `xf32` is rocBLAS's other way to ask for TF32.
    """
    names = {operand: _type_name(name) for operand, name in types.items()}
    if unknown := [name for name in names.values() if name not in _DTYPES]:
        raise Unserved(f"the type {unknown[0]!r:.20} is not served, only {', '.join(_DTYPES)}")
    ours_b, ours_a = names.pop("a"), names.pop("b")
    result, *others = set(names.values())
    if others:
        listed = ", ".join(f"{operand} {name!r}" for operand, name in names.items())
        raise Unserved(f"the result and what is added to it must have one type, got {listed}")
    allowed = _COMPUTE_TYPES.get(ours_a, ("f32_r",))
    compute = allowed[0] if compute_type is None else _type_name(compute_type).removeprefix("c_")
    if compute not in allowed:
        raise Unserved(f"the compute type {compute!r:.20} is not served with {ours_a} operands")
    dtypes = _DTYPES | ({"f32_r": "tf32"} if ours_a == "f32_r" and (xf32 or compute == "xf32_r") else {})
    return {"dtype": dtypes[ours_a], "b_dtype": dtypes[ours_b], "out_dtype": dtypes[result]}


def scaled(product: Product, given: Arguments, of_a: str, of_b: str) -> Fields:
    """From the kinds of A's and B's scales, where `vector` is one for each row or column of the result."""
    if product.batch > 1 and (of_a, of_b) != ("none", "none"):
        given.assumed.append("each product of the batch has scales of its own, where the call shared them")
    return {"a_scale": of_b.replace("vector", "row"), "b_scale": of_a.replace("vector", "column")}


def _type_name(token: str) -> str:
    return _LETTERS.get(token.lower(), token.lower())
