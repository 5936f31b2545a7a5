"""What a bound kernel computes, in PyTorch. Quantized weights are expanded for the call, one matrix at a time."""

from collections.abc import Mapping
from operator import itemgetter

import torch
from torch import Tensor
from torch.nn import functional

from hiptune.model.gemm import Gemm
from hiptune.model.problem import Activation, Problem
from hiptune.torch.operation import ACTIVATIONS, gate
from hiptune.torch.weights import Weights


def in_pytorch(problem: Problem, operands: Mapping[str, Tensor]) -> Tensor:
    """A `gemm` on a layer's `Weights.operands`, or a `moe`. The operands may have any number of rows."""
    if isinstance(problem, Gemm):
        return _linear(problem, operands)
    return _experts(problem.model_dump()["activation"], operands)


def _weights(operands: Mapping[str, Tensor], name: str) -> Weights:
    return Weights(operands[name], operands.get(f"{name}_scale"), operands.get(f"{name}_zero"))


def _linear(problem: Gemm, operands: Mapping[str, Tensor]) -> Tensor:
    a, addend = operands["a"], operands.get("addend")
    out = functional.linear(a, _weights(operands, "b").mapped(Tensor.t).expanded(a.dtype), operands.get("bias"))
    if problem.gated:
        out = gate(out, ACTIVATIONS[problem.activation])
        return out if addend is None else out + addend
    return ACTIVATIONS[problem.activation](out if addend is None else out + addend)


def _experts(activation: Activation, operands: Mapping[str, Tensor]) -> Tensor:
    x, indices, routing = operands["x"], operands["indices"], operands["routing"]
    # A graph cannot wait to learn which tokens an expert has, so there each expert takes them all.
    captured = x.is_cuda and torch.cuda.is_current_stream_capturing()
    out = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(len(operands["up"])):
        chosen = indices == expert
        tokens = torch.arange(len(x), device=x.device) if captured else chosen.any(1).nonzero()[:, 0]
        if len(tokens):
            up, down = (_weights(operands, it).mapped(itemgetter(expert)).expanded(x.dtype) for it in ("up", "down"))
            each = functional.linear(gate(functional.linear(x[tokens], up), ACTIVATIONS[activation]), down)
            out.index_add_(0, tokens, each * (routing * chosen)[tokens].sum(1, keepdim=True))
    return out.to(x.dtype)
