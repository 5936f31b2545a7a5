"""How far a right kernel's sum may lie from the exact one.

A tolerance multiplies the root of the sum of the squared terms, which is how large the sum is expected to be.
Rounding errors add up like a random walk, so it grows with the root of the number of terms. TF32 inputs err by
3e-4 on the same scale, whatever the number of terms, and so cannot pass for fp32.
"""

from dataclasses import dataclass, replace
from math import sqrt

from hiptune.kernels.template import MATRIX_TERMS, Method
from hiptune.model.dtype import DType

# Winograd's transforms add and subtract values that are several times larger than the result.
_WINOGRAD_GROWTH = {"winograd2": 1.5, "winograd4": 12.0}
# Units for narrow types cut a running sum off instead of rounding it, so their errors add up in one direction: up to
# two roundoffs of the sum, which may be six times its expected size, for each instruction of 8 or more terms.
_TRUNCATION = 2 * 6 / 8
_TF32 = 2.0**-8  # a term errs by up to 2**-10, and the sum by 3e-4 on average
# Hopper's and Ada's fp8 units cut each term and each sum off, 13 bits below the running sum's leading one.
_FP8_ROUNDOFF = 2.0**-13
_SQUARED_FLOAT = 1 / 3  # the mean square of a uniform number between -1 and 1
_EXACT_BITS = {"fp64": 53, "fp32": 24, "tf32": 24, "int32": 24, "fp16": 11, "bf16": 8}  # other types have at least 3


@dataclass(frozen=True)
class Tolerance:
    relative: float
    least_size: float = 0.0  # for methods whose errors come from neighbouring elements' terms too
    carried: float = 0.0  # by each hidden value into a second sum, for its own rounding and that sum's


def roundoff(dtype: DType) -> float:
    """Of the type in which sums are formed."""
    return 2.0**-53 if dtype is DType.FP64 else 2.0**-24


def exact_range(dtype: DType) -> float:
    """Every integer up to this has its own value."""
    return 2.0 ** _EXACT_BITS.get(dtype, 3)


def largest_integer(dtype: DType, terms: int) -> int:
    """The magnitude of the integer inputs, for a result of this type."""
    if terms == 1:
        return 15
    return 3 if dtype.size >= 4 else 2 if dtype is DType.FP16 else 1


def mean_square(magnitude: int) -> float:
    return (magnitude + 1) * (2 * magnitude + 1) / 6


def tolerance(dtype: DType, method: Method, terms: int, integers: bool, narrow_terms: int = 0) -> Tolerance:
    relative = roundoff(dtype) * (8 + 8 * sqrt(terms))
    if method == "matrix":
        relative += roundoff(dtype) * min(terms, MATRIX_TERMS) * _TRUNCATION * _is_cut_off(dtype)
        relative += _TF32 * (dtype is DType.TF32)
        relative += _FP8_ROUNDOFF * (8 * sqrt(narrow_terms) + narrow_terms / 8) * dtype.is_fp8
    if method in ("direct", "matrix"):
        return Tolerance(0.0 if integers else relative)
    square = mean_square(largest_integer(dtype, terms)) if integers else _SQUARED_FLOAT
    return Tolerance(_WINOGRAD_GROWTH[method] * relative, square * sqrt(terms))


def least_normal(dtype: DType) -> float:
    """Some matrix units take anything smaller for zero."""
    return 2.0**-14 if dtype is DType.FP16 else 2.0**-126


def with_rounded_terms(bound: Tolerance, dtype: DType) -> Tolerance:
    """Each term may be off by one roundoff of `dtype`, and is by 0.4 on average. No sum strays ten times as far."""
    return replace(bound, relative=bound.relative + 4 / exact_range(dtype))


def _is_cut_off(dtype: DType) -> bool:
    return dtype.size == 2 or dtype is DType.TF32 or dtype.is_fp8
