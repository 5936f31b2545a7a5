"""Each serving problem as its peers compute it. A peer takes one set of operands, and gives the call that is timed."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from importlib.util import find_spec
from unittest.mock import patch

import torch

from hiptune.model.dtype import DType
from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.model.grouped_gemm import GroupedGemm
from hiptune.model.moe import Moe
from hiptune.torch import vendor
from hiptune.torch.vendor_experts import GroupedProduct, composed

Operands = Mapping[str, torch.Tensor]
Call = Callable[[], torch.Tensor]
_HUMMING_TYPES = {"fp8_e4m3": "float8e4m3", "int8": "int8", "int4": "uint4", "mxfp4": "float4e2m1"}
_HUMMING_GROUPS = '{"gemm_type": "grouped_contiguous"}'


def peers(problem: Gemm | Moe) -> dict[str, Callable[[Gemm | Moe, Operands], Call]]:
    quantized = (problem.b_dtype or problem.dtype) in _HUMMING_TYPES
    has_call = not problem.is_weight_only or problem.b_dtype is DType.INT4 if problem.op == "gemm" else not quantized
    applies = {
        pytorch: has_call,
        humming: quantized and find_spec("humming"),
        liger: problem.op == "moe" and not quantized and find_spec("liger_kernel"),
    }
    return {peer.__name__: peer for peer, does in applies.items() if does}


def pytorch(problem: Gemm | Moe, operands: Operands) -> Call:
    """cuBLASLt or CUTLASS, with whatever surrounds a product under `torch.compile`. Its int4 kernel takes only bf16."""
    if problem.op == "gemm":
        operands = {name: it[None] for name, it in operands.items()}
        if problem.is_weight_only:
            operands = {name: it.bfloat16() if it.is_floating_point() else it for name, it in operands.items()}
    inputs = [operands[operand.name] for operand in problem.inputs]
    return vendor.prepared(problem, inputs, compiled=inputs[0].is_cuda)


def humming(problem: Gemm | Moe, operands: Operands) -> Call:
    """A backend of vLLM, with its default configs. It quantizes weights of its own, in a form of its own."""
    if isinstance(problem, Moe):
        return composed(problem, operands, *map(_humming_experts, problem.products.values()), compiled=True)
    layer, options = _humming_layer(problem), {}
    if not problem.is_weight_only:
        options["input_scale"] = operands["a_scale"].expand(problem.m, -1).contiguous()
    if isinstance(problem, GroupedGemm):
        starts = torch.nn.functional.pad(operands["offsets"], (1, 0))
        options |= {"expert_layout": starts, "compute_config": _HUMMING_GROUPS}
    return lambda: layer(operands["a"], **options)


def _humming_experts(product: GroupedGemm) -> GroupedProduct:
    layer, columns = _humming_layer(product), product.b_columns
    return lambda rows, starts: layer(rows, expert_layout=starts, compute_config=_HUMMING_GROUPS)[:, :columns]


def _humming_layer(problem: Gemm) -> torch.nn.Module:
    from humming.layer import HummingLayer

    if problem.is_weight_only:
        weights = {"group_size": problem.scale_depth * (problem.b_scale == "group"), "has_zero_point": problem.b_zero}
        weights |= {"scale_dtype": "float8e8m0"} if problem.b_dtype is DType.MXFP4 else {}
        tokens = {}
    else:
        group = SCALE_BLOCK * (problem.b_scale == "block")
        weights = {"group_size": group, "group_size_n": group}
        weights |= {"scale_type": "tensor"} if problem.b_scale == "tensor" else {}
        tokens = {"dtype": _HUMMING_TYPES[problem.dtype], "group_size": group}
    weights["dtype"] = _HUMMING_TYPES[problem.b_dtype or problem.dtype]
    n, dtype = -(-problem.b_columns // 256) * 256, getattr(torch, problem.output.dtype.array_type)
    experts = problem.groups if isinstance(problem, GroupedGemm) else None
    with torch.device("cuda"):
        options = {"pad_k_to_multiple": 128, "num_experts": experts, "torch_dtype": dtype}
        layer = HummingLayer(n, problem.k, weights, tokens, **options)
        layer.load_from_unquantized(torch.randn(*filter(None, [experts]), n, problem.k, dtype=dtype))
    layer.transform()
    return layer


def liger(problem: Moe, operands: Operands) -> Call:
    """Liger's fused layer. It reads its count of tiles back from the device, which a graph must know beforehand."""
    from liger_kernel.ops.fused_moe import BLOCK_M_TOKEN, LigerFusedMoEFunction

    inputs = [operands[name] for name in ("x", "up", "down", "indices", "routing")]
    tiles = int(((operands["indices"].flatten().bincount() + BLOCK_M_TOKEN - 1) // BLOCK_M_TOKEN).sum())
    _retune_liger(problem)
    LigerFusedMoEFunction.apply(*inputs)

    def call() -> torch.Tensor:
        with patch.object(torch.Tensor, "item", return_value=tiles):
            return LigerFusedMoEFunction.apply(*inputs)

    return call


@lru_cache(maxsize=1)
def _retune_liger(problem: Moe) -> None:
    """It would keep one choice for all counts of tokens. Each kernel tries six configs, since all take minutes."""
    from liger_kernel.ops import fused_moe_kernels as kernels

    products = [kernels._fused_up_proj_swiglu_kernel, kernels._fused_down_proj_kernel]
    for kernel in products:
        deep = (it for it in kernel.configs if it.kwargs["BLOCK_K"] == 64 and it.num_stages in (3, 5))
        kernel.configs = [it for it in deep if it.kwargs["BLOCK_N"] == 128 or it.num_warps == 4]
    summing = kernels._token_gather_weighted_sum_kernel
    summing.configs = [it for it in summing.configs if it.kwargs["BLOCK_H"] == 512 and 2 <= it.kwargs["BLOCK_K"] <= 8]
    for kernel in (*products, summing):
        kernel.cache.clear()
