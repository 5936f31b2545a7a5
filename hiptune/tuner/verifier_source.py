"""Writes the source of one problem's verifier."""

from collections.abc import Iterable
from math import floor, log2, sqrt
from pathlib import Path
from typing import get_args

from hiptune.kernels.references import FOLDER, LinearAxis, Reference, SummedAxis, extents, reference, tensor_alias
from hiptune.kernels.source import Alias, Constants, declare, expand, instance
from hiptune.model.dtype import DType
from hiptune.model.moe import Moe
from hiptune.model.plan import Fill, Operand, packed_strides
from hiptune.model.problem import Activation, Epilogue, Problem
from hiptune.tuner.buffers import GUARD_BYTES, input_sizes, starts
from hiptune.tuner.tolerance import exact_range, largest_integer, least_normal, mean_square, roundoff

THREADS = 128
FULL_REFERENCE_FLOPS = 10**12  # above this, projections and samples stand in for a full reference
_SIGMAS = 8  # a sum of random terms never strays further
_BLOCK_SCALE_SIZE = 2.5**0.5  # the root mean square of a block's scale, over the smallest
_LARGEST_SECOND_SUM = 1000  # on average, so that none overflows in fp16
_RULES = get_args(Fill.model_fields["rule"].annotation)
# Of the random values of each type. Those of other floats lie between -1 and 1.
_RANGES = {
    DType.INT32: (-(2**15), 2**15),
    DType.INT8: (-128, 127),
    DType.UINT8: (0, 255),
    DType.INT4: (0, 15),
    DType.MXFP4: (-6, 6),
}


def verifier_source(problem: Problem, full_reference_flops: int = FULL_REFERENCE_FLOPS) -> str:
    naive = reference(problem)
    projected_b, projected_out = projections(naive)
    linear = naive.linear or LinearAxis(0, 0, 1)
    tensors = {"B": naive.inputs[1], "Out": naive.out, "ProjectedB": projected_b, "ProjectedOut": projected_out}
    constants = {
        **{name: tensor_alias(operand) for name, operand in tensors.items()},
        **naive.constants,
        **_stage_constants(problem, naive),
        **_epilogue_constants(problem),
        **_input_constants(problem, naive),
        "THREADS": THREADS,
        "GUARD_BYTES": GUARD_BYTES,
        "GATED": naive.gated,
        "CHANNEL_AXIS": naive.channel_axis,
        "ROUNDOFF": roundoff(problem.dtype),
        "UNDERFLOW": 2.0**-1022 if problem.dtype is DType.FP64 else 2.0**-126,
        "EXACT_RANGE": exact_range(naive.out.dtype),
        "PROJECTS": projects(problem, full_reference_flops),
        "B_LINEAR_AXIS": linear.b_axis,
        "OUT_LINEAR_AXIS": linear.out_axis,
        "WIDTH": linear.width,
    }
    return (
        expand(FOLDER / "tensor.hip")
        + declare(constants)
        + expand(naive.file, Path(__file__).with_name("verifier.hip"))
    )


def projects(problem: Problem, full_reference_flops: int) -> bool:
    """Projections need a result that is linear in the second operand, and exact."""
    naive = reference(problem)
    linear = not isinstance(problem, Epilogue) or (
        problem.activation == "none" and problem.alpha == 1 and problem.beta in (0, 1)
    )
    return naive.flops > full_reference_flops and naive.linear is not None and linear


def projections(naive: Reference) -> tuple[Operand, Operand]:
    """The second operand and the result, after each is summed over runs of the linear axis."""
    linear = naive.linear or LinearAxis(0, 0, 1)

    def summed(operand: Operand, axis: int) -> Operand:
        shape = tuple(extent // linear.width if at == axis else extent for at, extent in enumerate(extents(operand)))
        return Operand(name=operand.name, dtype=DType.FP64, shape=shape, strides=packed_strides(shape))

    return summed(naive.inputs[1], linear.b_axis), summed(naive.out, linear.out_axis)


def hidden_bytes(naive: Reference) -> int:
    """Each hidden value is kept with its error."""
    return 2 * naive.hidden.span_bytes if naive.hidden else 0


def _stage_constants(problem: Problem, naive: Reference) -> Constants:
    def shrink(weight: float) -> float:
        """For weights up to this size. It leaves gates near 1, or less where the second sums would grow too large."""
        gate = min(1.0, sqrt(_LARGEST_SECOND_SUM / weight / sqrt(naive.second_terms or 1)))
        return 2.0 ** floor(log2(gate / weight / sqrt(naive.terms)) + 1)

    low, high = _RANGES.get(naive.inputs[1].dtype, (-1, 1))
    return {
        "TWO_STAGES": naive.hidden is not None,
        "Hidden": tensor_alias(naive.hidden or naive.out),
        "FIRST_START": starts(input_sizes(problem))[naive.inputs[0].name],
        "INTEGERS_SHRINK": shrink(1),
        "FLOATS_SHRINK": shrink((high - low) / 2),
        "STORED_ROUNDOFF": 1 / exact_range(naive.out.dtype),
        "LEAST_NORMAL": least_normal(naive.out.dtype),
    }


def _epilogue_constants(problem: Problem) -> Constants:
    fused = problem if isinstance(problem, Epilogue) else None
    alpha, beta = (fused.alpha, fused.beta) if fused else (1.0, 0.0)
    return {
        "ALPHA": alpha,
        "BETA": beta,
        "ACTIVATION": get_args(Activation).index(problem.activation) if isinstance(problem, Epilogue | Moe) else 0,
        # Small integers and halves scale integer sums with no rounding.
        "EXACT_EPILOGUE": all(abs(scale) <= 4 and (2 * scale).is_integer() for scale in (alpha, beta)),
    }


def _input_constants(problem: Problem, naive: Reference) -> Constants:
    """How each input is filled. Sums of its integers stay in the range where the output's format is exact."""
    a, b = naive.inputs[:2]
    # A gate multiplies two sums, and an fp8 unit that never promotes holds few bits: both need the smallest integers.
    smallest = naive.gated or (a.dtype.is_fp8 and naive.narrow_terms == naive.terms > 1)
    result_type = DType.BF16 if smallest else naive.out.dtype
    magnitude = largest_integer(result_type, naive.terms)
    axes = [axis for axis in naive.summed if axis.extent >= 2 * axis.block and b.strides[axis.b_axis]]
    block_scales = {name: at for axis in naive.summed for name, at in axis.scale_axes.items()}
    zeros = {operand.name for operand in naive.inputs if operand.fill.rule == "zero_points"}
    size = mean_square(magnitude) * _BLOCK_SCALE_SIZE ** len(block_scales.keys() - zeros)
    size *= (1 + 2 / 3 * (magnitude + 1) ** 2 / mean_square(magnitude)) ** (len(zeros) / 2)
    affordable_terms = (exact_range(result_type) / _SIGMAS / size) ** 2
    probes = a.dtype.is_fp8 and naive.terms >= 4 * naive.narrow_terms > 0
    if (naive.terms <= affordable_terms and not probes) or not axes or _shares_addresses(a) or _shares_addresses(b):
        axes = [SummedAxis(0, 0, 1)]
    # Halves of an even extent cancel whole; of an odd one, the longest leaves the least over.
    axis = max(axes, key=lambda axis: (axis.extent % 2 == 0 and axis.a_axis == 1, axis.extent))
    blocks, places = axis.extent // 2 // axis.block, starts(input_sizes(problem))
    repeats = {name: (at, blocks, name in zeros) for name, at in axis.scale_axes.items()}
    negates_b = zeros <= block_scales.keys()
    repeats[a.name] = (axis.a_axis, blocks * axis.block * axis.a_step, not negates_b)
    repeats[b.name] = (axis.b_axis, blocks * axis.block, negates_b)

    def filled(operand: Operand) -> Alias:
        fill, repeat = operand.fill, repeats.get(operand.name, (0, 0, False))
        ends = _RANGES.get(operand.dtype, (-1, 1)) if fill.rule == "values" else (fill.low, fill.high)
        if fill.rule == "scales":  # the range of the exponent, low enough that a gate's product fits in fp16
            span = 1 if operand.name in block_scales else 2
            ends = (-span, 0) if naive.gated else (0, span)
        return instance("Filled", tensor_alias(operand), places[operand.name], _RULES.index(fill.rule), *ends, *repeat)

    lists: dict[str, Iterable[Operand]] = {
        "Inputs": {operand.name: operand for operand in (*problem.inputs, *naive.inputs)}.values(),
        "Arguments": naive.inputs,
        "Biases": filter(None, [problem.with_role("bias")]),
        "Addends": filter(None, [problem.with_role("addend")]),
        "RowEnds": filter(None, [naive.row_ends]),
    }
    return {
        **{name: instance("FilledList", *map(filled, operands)) for name, operands in lists.items()},
        "FilledB": filled(b),
        "MAGNITUDE": magnitude,
        "LARGE_TERMS": naive.narrow_terms if probes else 0,
        "B_RUN": axis.extent,
        "FREE_FRACTION": affordable_terms / naive.terms,
    }


def _shares_addresses(operand: Operand) -> bool:
    """Other than by broadcasting."""
    shape = tuple(extent if stride else 1 for extent, stride in zip(operand.shape, operand.strides, strict=True))
    return operand.model_copy(update={"shape": shape}).overlaps_itself
