"""Each serving problem in fp64."""

from itertools import pairwise

import torch

from benchmarks.serving.peers import Operands
from hiptune.model.dtype import DType
from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.model.grouped_gemm import GroupedGemm
from hiptune.model.moe import Moe

_FP4 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def error(problem: Gemm | Moe, operands: Operands, result: torch.Tensor) -> float:
    """The largest error over the largest value."""
    exact = _layer(problem, operands) if isinstance(problem, Moe) else _product(problem, operands)
    return ((result - exact).abs().max() / exact.abs().max()).item()


def _product(problem: Gemm, operands: Operands) -> torch.Tensor:
    a = _meant(problem, operands, "a")
    if not isinstance(problem, GroupedGemm):
        return _gated(problem, a @ _meant(problem, operands, "b"))
    parts = []
    for group, (first, end) in enumerate(pairwise([0, *operands["offsets"].tolist()])):
        weights = {name: it[group] for name, it in operands.items() if name.startswith("b")}
        parts.append(a[first:end] @ _meant(problem, weights, "b"))
    return _gated(problem, torch.cat(parts))


def _layer(problem: Moe, operands: Operands) -> torch.Tensor:
    x, products = operands["x"].double(), problem.products
    out = torch.zeros_like(x)
    for expert in operands["indices"].unique().tolist():
        tokens, choices = torch.where(operands["indices"] == expert)
        rows = x[tokens]
        for side, product in products.items():
            weights = {name.replace(side, "b"): it[expert].T for name, it in operands.items() if name.startswith(side)}
            rows = _gated(product, rows @ _meant(product, weights, "b"))
        out.index_add_(0, tokens, rows * operands["routing"][tokens, choices, None])
    return out


def _gated(problem: Gemm, sums: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.silu(sums[:, : problem.n]) * sums[:, problem.n :] if problem.gated else sums


def _meant(problem: Gemm, operands: Operands, name: str) -> torch.Tensor:
    """The numbers that an operand stands for."""
    values, kind = operands[name].double(), getattr(problem, f"{name}_scale")
    if kind == "none":
        return values
    scales, zeros = operands[f"{name}_scale"].double(), operands.get(f"{name}_zero", 0)
    if name == "b" and problem.b_dtype in (DType.INT4, DType.MXFP4):
        values = torch.stack([values % 16, values // 16], dim=1).flatten(0, 1)
        if problem.b_dtype is DType.MXFP4:
            values, scales = values.new_tensor([*_FP4, *(-it for it in _FP4)])[values.long()], 2 ** (scales - 127)
        elif not problem.b_zero:
            zeros = 8
    if kind == "group":
        return ((values.unflatten(0, (len(scales), -1)).transpose(0, 1) - zeros) * scales).transpose(0, 1).flatten(0, 1)
    if kind == "block":
        scales = scales.repeat_interleave(SCALE_BLOCK, 1).repeat_interleave(SCALE_BLOCK if name == "b" else 1, 0)
        scales = scales[: len(values), : values.shape[1]]
    return (values - zeros) * scales
