"""A launch plan: plain data that tells any host how to run a compiled kernel."""

from collections.abc import Sequence
from math import prod
from string import ascii_lowercase
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from hiptune.model.dtype import DType
from hiptune.model.record import Record, later_field

if TYPE_CHECKING:
    import numpy as np

OUT = "out"
WORKSPACE = "workspace"
PACKED_WEIGHTS = "packed"

Dim3 = tuple[int, int, int]
Config = dict[str, int]
ScalarType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip
# The op's sum reads an `input`. The epilogue adds a `bias` along the channels, and an `addend`, which `out` may be.
Role = Literal["input", "bias", "addend"]
_EPILOGUE_ROLES: dict[str, Role] = {"bias": "bias", "addend": "addend"}
# The driver's names. It only copies the elements, so all 8-bit ones are bytes to it.
TENSOR_MAP_TYPES = {dtype: "UINT8" for dtype in DType if dtype.size == 1} | {
    DType.FP16: "FLOAT16", DType.BF16: "BFLOAT16", DType.FP32: "FLOAT32", DType.TF32: "TFLOAT32", DType.INT32: "INT32",
}  # fmt: skip


def packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _replaced(values: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


class Rule(Record):
    """How a number follows a call's count of tokens: it is `min(at_most, ⌈m·scale/per⌉·times + plus)`.

    In a grid, or in a tensor map's extents, `axis` says which number that is.
    """

    axis: int = 0
    scale: int = 1
    per: int = Field(default=1, ge=1)
    times: int = 1
    plus: int = 0
    at_most: int = 2**31 - 1

    def at(self, m: int) -> int:
        return min(self.at_most, -(-m * self.scale // self.per) * self.times + self.plus)


class Fill(Record):
    """What a check puts into an input.

    `values` are any numbers of its type, and `scales` positive ones. `integers`, such as indices, lie from `low` to
    `high`. So do `offsets`, which never fall, and `zero_points`, which are taken off another input's values.
    `choices` are such integers that differ along the last axis, as a token's experts do. Checks also try `choices`
    that repeat, and others outside the range, which must add nothing.
    """

    rule: Literal["values", "scales", "integers", "offsets", "zero_points", "choices"] = "values"
    low: int = 0
    high: int = 0


class Operand(Record):
    """A tensor with its axes in PyTorch's order. Strides count elements; `alignment` is in bytes.

    The elements of a 4-bit tensor are bytes. Each holds two neighbours along `packed_axis`, the first in its low half.
    In a range, the extent of `m_axis` is each call's count of tokens, and `shape` has the largest.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int = 16
    packed_axis: int | None = later_field(None)
    fill: Fill = later_field(Fill())
    m_axis: int | None = later_field(None)

    def shape_at(self, m: int | None) -> tuple[int, ...]:
        return self.shape if self.m_axis is None or m is None else _replaced(self.shape, self.m_axis, m)

    def at(self, m: int | None) -> Self:
        return self if self.m_axis is None else self.model_copy(update={"shape": self.shape_at(m)})

    @property
    def role(self) -> Role:
        """Plans spell it as the name: an operand that the epilogue adds is called after its role."""
        return _EPILOGUE_ROLES.get(self.name, "input")

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        return 1 + sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))

    @property
    def span_bytes(self) -> int:
        return self.span * self.dtype.size

    @property
    def traffic_bytes(self) -> int:
        """Of reading or writing it once."""
        return min(self.count, self.span) * self.dtype.size

    @property
    def overlaps_itself(self) -> bool:
        reach = 1
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)):
            if extent > 1 and stride < reach:
                return True
            reach += (extent - 1) * stride
        return False


class BufferArg(Record):
    """A pointer `offset` bytes into an operand, `out`, `workspace` or `packed`."""

    kind: Literal["buffer"] = "buffer"
    name: str
    offset: int = 0


class ScalarArg(Record):
    """A number passed by value. Where `dtype` is a floating-point type, `value` holds its bits."""

    kind: Literal["scalar"] = "scalar"
    dtype: ScalarType = "int64"
    value: int
    by_m: Rule | None = later_field(None)

    def at(self, m: int) -> Self:
        return self.model_copy(update={"value": self.value_at(m)}) if self.by_m else self

    def value_at(self, m: int | None) -> int:
        return self.by_m.at(m) if self.by_m and m else self.value

    @classmethod
    def of(cls, number: "np.generic") -> "ScalarArg":
        signed = number.dtype.kind == "i" or number.itemsize >= 8  # so that it fits a host's int64
        value = int.from_bytes(number.tobytes(), "little", signed=signed)
        return cls.model_validate({"dtype": number.dtype.name, "value": value})

    @property
    def floating(self) -> bool:
        return self.dtype.startswith(("float", "complex"))

    @property
    def size(self) -> int:
        """In bytes."""
        return int(self.dtype.lstrip(ascii_lowercase) or 8) // 8


class Im2colWalk(Record):
    """`pixelBoxLowerCorner`, `pixelBoxUpperCorner` and the spatial `elementStrides`, the innermost first."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    stride: tuple[int, ...]


class TensorMapArg(Record):
    """A `CUtensorMap`, passed by value, of the tensor that starts `offset` bytes into a buffer.

    `extents` start with the contiguous one, and `strides` are the bytes of the others. With `im2col`, `box` is
    the channels per pixel and the pixels per column. Nothing is interleaved, and what lies outside reads as zero.
    """

    kind: Literal["tensor_map"] = "tensor_map"
    name: str
    offset: int = 0
    dtype: DType
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    im2col: Im2colWalk | None = None
    by_m: Rule | None = later_field(None)

    def at(self, m: int) -> Self:
        return self.model_copy(update={"extents": self.extents_at(m)}) if self.by_m else self

    def extents_at(self, m: int | None) -> tuple[int, ...]:
        rule = self.by_m
        return _replaced(self.extents, rule.axis, rule.at(m)) if rule and m else self.extents


Arg = Annotated[BufferArg | ScalarArg | TensorMapArg, Field(discriminator="kind")]


class Launch(Record):
    """With `early_start`, the kernel itself waits for the stream's earlier work, so a host may start it sooner.

    One that `binds` reads constant weights and writes `packed`, so it need run only once for all calls with them.
    """

    kernel: str
    grid: Dim3
    block: Dim3
    cluster: Dim3 = (1, 1, 1)
    shared_bytes: int = 0
    early_start: bool = False
    args: tuple[Arg, ...]
    binds: bool = later_field(False)
    by_m: Rule | None = later_field(None)  # of the grid

    def at(self, m: int) -> Self:
        """With the numbers of a call that has `m` tokens."""
        args = tuple(arg if arg.kind == "buffer" else arg.at(m) for arg in self.args)
        return self.model_copy(update={"grid": self.grid_at(m), "args": args})

    def grid_at(self, m: int | None) -> Dim3:
        rule = self.by_m
        x, y, z = _replaced(self.grid, rule.axis, rule.at(m)) if rule and m else self.grid
        return x, y, z

    @property
    def buffers(self) -> set[str]:
        return {arg.name for arg in self.args if arg.kind != "scalar"}


class Plan(Record):
    """Launches to run in order on one stream. `operands` are the inputs in call order, then `out`.

    Launches that bind come first, and leave the weights in `packed_bytes` of memory for the others to read.

    In a range, a number with a rule `by_m` is written as it is for the most tokens, and the workspace suffices for any.
    """

    format: Literal[1, 2] = 1  # 2 in a range, where a launch binds, or where an operand has a type that format 1 lacks
    operands: tuple[Operand, ...]
    launches: tuple[Launch, ...]
    workspace_bytes: int = 0
    packed_bytes: int = later_field(0)

    @property
    def packed_operands(self) -> list[str]:
        """Those that the launches that bind read. No other launch does."""
        read = {name for launch in self.launches if launch.binds for name in launch.buffers}
        return [operand.name for operand in self.operands if operand.name in read]


class Program(Record):
    """One self-contained source file and the plan that runs it.

    Where some kernels are common to many configs, `pieces` has a smaller source for each launch.
    """

    source: str
    plan: Plan
    pieces: tuple[str, ...] = ()
