"""Writes the source of one problem's verifier."""

from pathlib import Path
from typing import get_args

from hiptune.kernels.references import FOLDER, LinearAxis, Reference, reference, tensor_alias
from hiptune.kernels.source import Constants, declare, expand
from hiptune.model.dtype import DType
from hiptune.model.plan import Operand, packed_strides
from hiptune.model.problem import Activation, Epilogue, Problem
from hiptune.tuner.tolerance import exact_range, largest_integer, mean_square, roundoff

THREADS = 128
GUARD_BYTES = 2**16
FULL_REFERENCE_FLOPS = 10**12  # above this, projections and samples stand in for a full reference
_SIGMAS = 8  # a sum of random terms never strays further


def verifier_source(problem: Problem, full_reference_flops: int = FULL_REFERENCE_FLOPS) -> str:
    naive = reference(problem)
    projected_b, projected_out = projections(naive)
    linear = naive.linear or LinearAxis(0, 0, 1)
    bias = next((operand for operand in problem.inputs if operand.name == "bias"), None)
    tensors = {
        "A": naive.a,
        "B": naive.b,
        "Bias": bias or Operand(name="bias", dtype=problem.dtype, shape=(1,), strides=(1,)),
        "Addend": naive.out,
        "Out": naive.out,
        "ProjectedB": projected_b,
        "ProjectedOut": projected_out,
    }
    constants = {
        **{name: tensor_alias(operand) for name, operand in tensors.items()},
        **naive.constants,
        **_epilogue_constants(problem),
        **_input_constants(problem.dtype, naive),
        "THREADS": THREADS,
        "GUARD_BYTES": GUARD_BYTES,
        "HAS_B": len(problem.inputs) > 1,
        "CHANNEL_AXIS": naive.channel_axis,
        "ROUNDOFF": roundoff(problem.dtype),
        "UNDERFLOW": 2.0**-1022 if problem.dtype is DType.FP64 else 2.0**-126,
        "EXACT_RANGE": exact_range(problem.dtype),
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
        shape = tuple(extent // linear.width if at == axis else extent for at, extent in enumerate(operand.shape))
        return Operand(name=operand.name, dtype=DType.FP64, shape=shape, strides=packed_strides(shape))

    return summed(naive.b, linear.b_axis), summed(naive.out, linear.out_axis)


def _epilogue_constants(problem: Problem) -> Constants:
    fused = problem if isinstance(problem, Epilogue) else None
    alpha, beta = (fused.alpha, fused.beta) if fused else (1.0, 0.0)
    return {
        "ALPHA": alpha,
        "BETA": beta,
        "HAS_BIAS": bool(fused and fused.bias),
        "ACTIVATION": get_args(Activation).index(fused.activation) if fused else 0,
        # Small integers and halves scale integer sums with no rounding.
        "EXACT_EPILOGUE": all(abs(scale) <= 4 and (2 * scale).is_integer() for scale in (alpha, beta)),
    }


def _input_constants(dtype: DType, naive: Reference) -> Constants:
    """Integer inputs whose sums stay in the range where the output's format is exact."""
    magnitude = largest_integer(dtype, naive.terms)
    affordable_terms = (exact_range(dtype) / _SIGMAS / mean_square(magnitude)) ** 2
    constants = {"MAGNITUDE": magnitude, "A_AXIS": 0, "A_PERIOD": 0, "B_AXIS": 0, "B_PERIOD": 0, "B_RUN": 1}
    axes = [axis for axis in naive.summed if axis.extent > 1 and naive.b.strides[axis.b_axis]]
    if naive.terms <= affordable_terms or not axes or _shares_addresses(naive.a) or _shares_addresses(naive.b):
        return {**constants, "FREE_FRACTION": 1.0}
    # Halves of an even extent cancel whole; of an odd one, the longest leaves the least over.
    axis = max(axes, key=lambda axis: (axis.extent % 2 == 0 and axis.a_axis == 1, axis.extent))
    return {
        **constants,
        "A_AXIS": axis.a_axis,
        "A_PERIOD": axis.extent // 2 * axis.a_step,
        "B_AXIS": axis.b_axis,
        "B_PERIOD": axis.extent // 2,
        "B_RUN": axis.extent,
        "FREE_FRACTION": affordable_terms / naive.terms,
    }


def _shares_addresses(operand: Operand) -> bool:
    """Other than by broadcasting."""
    shape = tuple(extent if stride else 1 for extent, stride in zip(operand.shape, operand.strides, strict=True))
    return operand.model_copy(update={"shape": shape}).overlaps_itself
