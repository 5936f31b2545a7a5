"""Each serving problem as its peers compute it. A peer takes one set of operands, and gives the call that is timed."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec

import torch

from hiptune.model.gemm import SCALE_BLOCK, Gemm

Operands = Mapping[str, torch.Tensor]
Call = Callable[[], torch.Tensor]
_HUMMING_TYPES = {"fp8_e4m3": "float8e4m3", "int8": "int8"}


def peers(problem: Gemm) -> dict[str, Callable[[Gemm, Operands], Call]]:
    quantized = problem.dtype in _HUMMING_TYPES and find_spec("humming")
    return {"pytorch": pytorch} | ({"humming": humming} if quantized else {})


def pytorch(problem: Gemm, operands: Operands) -> Call:
    """cuBLASLt or CUTLASS, with whatever follows the product under `torch.compile`."""
    a, b, a_scale, b_scale = (operands.get(name) for name in ("a", "b", "a_scale", "b_scale"))
    if problem.gated:
        return lambda: _compiled(_gate)(a @ b)
    if problem.dtype == "int8":
        return lambda: _compiled(_rescale)(torch._int_mm(a, b), a_scale, b_scale)
    if problem.a_scale == "block":  # it wants the tokens contiguous, which is not counted in its time
        a_scale = a_scale.T.contiguous().T
    return lambda: torch._scaled_mm(a, b, a_scale, b_scale, out_dtype=torch.bfloat16, use_fast_accum=False)


def humming(problem: Gemm, operands: Operands) -> Call:
    """A backend of vLLM, with its default configs. It quantizes weights of its own, in a form of its own."""
    from humming.layer import HummingLayer

    dtype, group = _HUMMING_TYPES[problem.dtype], SCALE_BLOCK * (problem.b_scale == "block")
    weights = {"dtype": dtype, "group_size": group, "group_size_n": group}
    weights |= {"scale_type": "tensor"} if problem.b_scale == "tensor" else {}
    n = -(-problem.n // 256) * 256
    with torch.device("cuda"):
        layer = HummingLayer(n, problem.k, weights, {"dtype": dtype, "group_size": group}, torch_dtype=torch.bfloat16)
        layer.load_from_unquantized(torch.randn(n, problem.k, dtype=torch.bfloat16))
    layer.transform()
    scales = operands["a_scale"].expand(problem.m, -1).contiguous()
    return lambda: layer(operands["a"], input_scale=scales)


@cache
def _compiled(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return torch.compile(function, dynamic=False)


def _gate(sums: torch.Tensor) -> torch.Tensor:
    gates, values = sums.chunk(2, dim=-1)
    return torch.nn.functional.silu(gates) * values


def _rescale(sums: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor) -> torch.Tensor:
    return (sums * a_scale * b_scale).to(torch.bfloat16)
