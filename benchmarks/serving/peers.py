"""Each serving problem as its peers compute it. A peer takes one set of operands, and gives the call that is timed."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec

import torch

from hiptune.model.dtype import DType
from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.torch import vendor

Operands = Mapping[str, torch.Tensor]
Call = Callable[[], torch.Tensor]
_HUMMING_TYPES = {"fp8_e4m3": "float8e4m3", "int8": "int8", "int4": "uint4", "mxfp4": "float4e2m1"}


def peers(problem: Gemm) -> dict[str, Callable[[Gemm, Operands], Call]]:
    quantized = (problem.b_dtype or problem.dtype) in _HUMMING_TYPES and find_spec("humming")
    has_call = not problem.is_weight_only or problem.b_dtype is DType.INT4
    return ({"pytorch": pytorch} if has_call else {}) | ({"humming": humming} if quantized else {})


def pytorch(problem: Gemm, operands: Operands) -> Call:
    """cuBLASLt or CUTLASS, with whatever follows the product under `torch.compile`. Its int4 kernel takes only bf16."""
    if problem.is_weight_only:
        operands = {name: it.bfloat16() if it.is_floating_point() else it for name, it in operands.items()}
    with_batch = [operands[operand.name][None] for operand in problem.inputs]
    return vendor.prepared(problem, with_batch, compiled=True)


def humming(problem: Gemm, operands: Operands) -> Call:
    """A backend of vLLM, with its default configs. It quantizes weights of its own, in a form of its own."""
    if problem.is_weight_only:
        weights = {"group_size": problem.scale_depth * (problem.b_scale == "group"), "has_zero_point": problem.b_zero}
        weights |= {"scale_dtype": "float8e8m0"} if problem.b_dtype is DType.MXFP4 else {}
        layer = _humming_layer(problem, weights, {})
        return lambda: layer(operands["a"])
    group = SCALE_BLOCK * (problem.b_scale == "block")
    weights = {"group_size": group, "group_size_n": group}
    weights |= {"scale_type": "tensor"} if problem.b_scale == "tensor" else {}
    layer = _humming_layer(problem, weights, {"dtype": _HUMMING_TYPES[problem.dtype], "group_size": group})
    scales = operands["a_scale"].expand(problem.m, -1).contiguous()
    return lambda: layer(operands["a"], input_scale=scales)


def _humming_layer(problem: Gemm, weights: dict[str, object], tokens: dict[str, object]) -> torch.nn.Module:
    from humming.layer import HummingLayer

    weights = weights | {"dtype": _HUMMING_TYPES[problem.b_dtype or problem.dtype]}
    n, dtype = -(-problem.n // 256) * 256, getattr(torch, problem.output.dtype.array_type)
    with torch.device("cuda"):
        layer = HummingLayer(n, problem.k, weights, tokens, pad_k_to_multiple=128, torch_dtype=dtype)
        layer.load_from_unquantized(torch.randn(n, problem.k, dtype=dtype))
    layer.transform()
    return layer
