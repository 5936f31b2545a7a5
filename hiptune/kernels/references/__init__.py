"""Each op's naive fp64 reference, and what a verifier must know about the sums that it forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from math import prod
from pathlib import Path

from hiptune.kernels.source import Alias, Constants, instance
from hiptune.model.conv import Conv, Im2col, Windowed
from hiptune.model.dtype import DType
from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.model.grouped_gemm import WEIGHT_OPERANDS
from hiptune.model.moe import Moe
from hiptune.model.plan import Operand, packed_strides
from hiptune.model.plugin_op import Op
from hiptune.model.problem import Problem
from hiptune.model.transform import Transform

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class SummedAxis:
    """An axis of `b` that the op sums over. A step along it meets `a` at `a_step` further along `a_axis`."""

    a_axis: int
    b_axis: int
    extent: int
    a_step: int = 1
    block: int = 1  # this many steps share their scales, or a narrow accumulator
    scale_axes: Mapping[str, int] = field(default_factory=dict)  # of each input that has a value for every block


@dataclass(frozen=True)
class LinearAxis:
    """An axis of `b` that passes through to the result, so that both can be summed over runs of `width`."""

    b_axis: int
    out_axis: int
    width: int


@dataclass(frozen=True)
class Reference:
    """`file` defines `reference<Out>(inputs..., element)`. These tensors may have more axes than the op's.

    The first two inputs are called `a` and `b` here. An op with only one passes it twice.
    """

    file: Path
    inputs: Sequence[Operand]
    out: Operand
    terms: int  # in the longest sum
    constants: Constants = field(default_factory=dict)
    summed: Sequence[SummedAxis] = ()
    linear: LinearAxis | None = None
    channel_axis: int = 0  # of the result, which a bias follows
    gated: bool = False  # each element has two sums
    narrow_terms: int = 0  # that an fp8 matrix unit may add up before the sum must reach fp32
    rounds_weights: bool = False  # a kernel may round each scaled value of `b` to the type of `a`
    row_ends: Operand | None = None  # cut the axis before the channels into groups, each with a bias of its own
    # With `hidden`, all the above is about these values, which a kernel rounds to the result's type. `file` then also
    # defines `from_hidden(hidden, inputs..., element)`, which sums those that share the element's first coordinate.
    hidden: Operand | None = None

    @property
    def second_terms(self) -> int:
        """In each sum of hidden values."""
        return prod(self.hidden.shape[1:]) if self.hidden else 0

    @property
    def flops(self) -> int:
        sums = (self.hidden or self.out).count * (1 + self.gated)
        return 2 * self.terms * sums + 4 * self.second_terms * self.out.count


def extents(operand: Operand) -> list[int]:
    """In values, of which a byte along the packed axis holds two."""
    return [extent * (2 if axis == operand.packed_axis else 1) for axis, extent in enumerate(operand.shape)]


def tensor_alias(operand: Operand) -> Alias:
    shape, strides, axes = extents(operand), operand.strides, range(len(operand.shape))
    by_stride = sorted(axes, key=lambda axis: (strides[axis], -axis))
    places = {axis: prod(shape[inner] for inner in by_stride[:rank]) for rank, axis in enumerate(by_stride)}
    dims = (instance("Dim", shape[at], strides[at], places[at], shape[at] // operand.shape[at]) for at in axes)
    return instance("Tensor", Alias(operand.dtype.capitalize()), *dims)


@singledispatch
def reference(problem: Problem) -> Reference:
    raise NotImplementedError(f"{problem.op} has no reference")


@reference.register
def _gemm(problem: Gemm) -> Reference:
    named = {operand.name: _as_batch(operand) for operand in problem.inputs if operand.role == "input"}
    inputs = [named.get(name, named["a"]) for name in ("a", "b", "a_scale", "b_scale", "b_zero", "offsets")]
    constants = {"GROUPED": "offsets" in named, "A_SCALED": "a_scale" in named, **_column_constants(problem)}
    blocked = {"a_scale": 2} if problem.a_scale == "block" else {}
    if problem.b_scale in ("block", "group"):
        blocked |= {name: 1 for name in ("b_scale", "b_zero") if name in named}
    step = problem.scale_depth if blocked or problem.promotes else 1
    summed = [SummedAxis(2, 1, problem.k, block=step, scale_axes=blocked)]
    plain = not (problem.is_scaled or problem.is_weight_only or problem.gated or problem.promotes)
    linear = LinearAxis(2, 2, problem.n) if plain and "offsets" not in named else None
    return Reference(
        FOLDER / "gemm.hip", inputs, _as_batch(problem.output), problem.k, constants, summed, linear, channel_axis=2,
        gated=problem.gated, narrow_terms=min(problem.k, SCALE_BLOCK) if problem.promotes else problem.k,
        rounds_weights=_rounds_weights(problem), row_ends=named.get("offsets"),
    )  # fmt: skip


@reference.register
def _moe(problem: Moe) -> Reference:
    x, indices, routing, *weights = problem.inputs
    x, named, up = _as_batch(x), {it.name: _transposed(it) for it in weights}, problem.products["up"]
    sides = [named.get(side + name[1:], x) for side in ("up", "down") for name in WEIGHT_OPERANDS]
    shape = (problem.m, problem.top_k, problem.width)
    hidden = Operand(name="hidden", dtype=DType.FP64, shape=shape, strides=packed_strides(shape))
    return Reference(
        FOLDER / "moe.hip", (x, *sides, indices, routing), problem.output, problem.hidden, _column_constants(up),
        gated=True, rounds_weights=_rounds_weights(up), hidden=hidden,
    )  # fmt: skip


def _column_constants(problem: Gemm) -> Constants:
    return {
        "B_SCALED": problem.b_scale != "none",
        "B_ZEROS": problem.b_zero,
        "USUAL_ZERO": 8 if problem.b_dtype is DType.INT4 else 0,
        "BLOCK": problem.scale_depth,
        "B_SCALE_WIDTH": SCALE_BLOCK if problem.b_scale == "block" else 1,
    }


def _rounds_weights(problem: Gemm) -> bool:
    return problem.is_weight_only and problem.is_scaled and problem.b_dtype is not DType.MXFP4


@reference.register
def _conv(problem: Conv) -> Reference:
    a, b, out = (_with_unit_axes(operand, 3 - problem.rank, 2) for operand in (*problem.inputs[:2], problem.output))
    group_c, group_k, first = problem.c // problem.groups, problem.k // problem.groups, 5 - problem.rank
    if problem.direction == "backward_weight":
        sides = enumerate(zip(problem.output_extents, problem.stride, strict=True), start=first)
        summed = [SummedAxis(0, 0, problem.n), *(SummedAxis(axis, axis, *side) for axis, side in sides)]
        linear = LinearAxis(1, 0, group_k)
    else:
        sides = enumerate(zip(problem.filter, problem.dilation, strict=True), start=first)
        forward = problem.direction == "forward"
        channels = SummedAxis(1, 1, group_c) if forward else SummedAxis(1, 0, group_k)
        summed = [channels, *(SummedAxis(axis, axis, *side) for axis, side in sides)]
        linear = LinearAxis(0, 1, group_k) if forward else LinearAxis(1, 1, group_c)
    constants = {
        **_window_constants(problem),
        "DIRECTION": ("forward", "backward_data", "backward_weight").index(problem.direction),
        "GROUPS": problem.groups,
        "FLIPPED": problem.mode == "convolution",
    }
    terms = prod(axis.extent for axis in summed)
    return Reference(FOLDER / "conv.hip", (a, b), out, terms, constants, summed, linear, channel_axis=1)


@reference.register
def _im2col(problem: Im2col) -> Reference:
    missing = 3 - problem.rank
    x = _with_unit_axes(problem.image, missing, 2)
    out = _with_unit_axes(_with_unit_axes(problem.output, missing, 1), missing, 5)
    return Reference(FOLDER / "im2col.hip", (x, x), out, 1, _window_constants(problem))


@reference.register
def _transform(problem: Transform) -> Reference:
    return Reference(FOLDER / "transform.hip", problem.inputs, problem.output, problem.k**3)


@reference.register
def _plugin(problem: Op) -> Reference:
    constants = {f"OP_{name}": value for name, value in problem.reference_constants.items()}
    inputs = problem.inputs if len(problem.inputs) > 1 else problem.inputs * 2
    return Reference(problem.reference_file, inputs, problem.output, problem.terms, constants)


def _as_batch(operand: Operand) -> Operand:
    return _with_unit_axes(operand, 3 - len(operand.shape), 0)


def _transposed(operand: Operand) -> Operand:
    shape, strides = ((batch, columns, rows) for batch, rows, columns in (operand.shape, operand.strides))
    return operand.model_copy(update={"shape": shape, "strides": strides, "packed_axis": operand.packed_axis and 1})


def _with_unit_axes(operand: Operand, count: int, at: int) -> Operand:
    shape, strides = operand.shape, operand.strides
    update = {
        "shape": (*shape[:at], *[1] * count, *shape[at:]),
        "strides": (*strides[:at], *[0] * count, *strides[at:]),
    }
    return operand.model_copy(update=update)


def _window_constants(problem: Windowed) -> Constants:
    families = {"STRIDE": (1, 1, *problem.stride), "PAD": (0, 0, *problem.pad), "DILATION": (1, 1, *problem.dilation)}
    return {
        f"{name}_{axis}": value
        for name, values in families.items()
        for axis, value in zip("DHW", values[-3:], strict=True)
    }
