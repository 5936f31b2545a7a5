"""A result's error against PyTorch in fp64."""

from collections.abc import Sequence
from math import ceil

import torch

from hiptune.model.conv import Conv
from hiptune.model.gemm import Gemm
from hiptune.model.problem import Problem
from hiptune.torch import vendor

# On the largest error over the largest value. TF32 arithmetic gives about 3e-4, and so fails as fp32.
LIMITS = {"fp64": 1e-13, "fp32": 3e-5, "tf32": 2e-3, "fp16": 1e-3, "bf16": 8e-3}
_SLAB_ELEMENTS = 2**28


def error(problem: Problem, inputs: Sequence[torch.Tensor], result: torch.Tensor) -> float:
    """The largest error over the largest value, or NaN. Large problems are taken a slab of their batch at a time."""
    vendor.configure(problem, search=False)
    slabs = ceil(max(operand.count for operand in problem.operands) / _SLAB_ELEMENTS)
    first, *others = inputs
    if isinstance(problem, Conv) and problem.direction == "backward_weight":
        parts = zip(first.chunk(slabs), others[0].chunk(slabs), strict=True)
        pairs = [(result, sum(vendor.call(problem, [x.double(), dy.double()]) for x, dy in parts))]
    else:
        whole = len(others) > 1 or not isinstance(problem, Conv | Gemm)
        axis, slabs = int(isinstance(problem, Gemm)), 1 if whole else slabs
        others = [other.to(torch.float64, copy=True) for other in others]
        parts = zip(result.chunk(slabs, axis), first.chunk(slabs, axis), strict=True)
        pairs = ((ours, vendor.call(problem, [part.double(), *others])) for ours, part in parts)
    peaks = torch.stack([torch.stack([(ours - exact).abs().max(), exact.abs().max()]) for ours, exact in pairs])
    return (peaks[:, 0].max() / peaks[:, 1].max()).item()
