"""Each serving problem as its peers compute it. A peer takes one set of operands, and gives the call that is timed."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec

import torch

from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.torch import vendor

Operands = Mapping[str, torch.Tensor]
Call = Callable[[], torch.Tensor]
_HUMMING_TYPES = {"fp8_e4m3": "float8e4m3", "int8": "int8"}


def peers(problem: Gemm) -> dict[str, Callable[[Gemm, Operands], Call]]:
    quantized = problem.dtype in _HUMMING_TYPES and find_spec("humming")
    return {"pytorch": pytorch} | ({"humming": humming} if quantized else {})


def pytorch(problem: Gemm, operands: Operands) -> Call:
    """cuBLASLt or CUTLASS, with whatever follows the product under `torch.compile`."""
    with_batch = [operands[operand.name][None] for operand in problem.inputs]
    return vendor.prepared(problem, with_batch, compiled=True)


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
