"""A call's problem, and how its tensors become that problem's operands."""

from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Problem
from hiptune.torch.operation import Call, Operation, on_meta

Shape = tuple[int, ...]
Tokens = tuple[int, int]  # the fewest and the most rows


class Lowered(NamedTuple):
    """The call's tensors are the problem's inputs, in order. A kernel needs only their addresses."""

    problem: Problem
    shape: Shape  # of the result
    copies: tuple[Shape | None, ...]  # for a tensor that no problem can read where it lies, the shape of a dense copy


def allows_tf32(operation: Operation) -> bool:
    # The older `allow_tf32` switches set these too, but reading them raises once the two kinds have been mixed.
    # This is what `torch.backends.cudnn.conv.fp32_precision` calls, a microsecond later.
    return bool(torch._C._get_fp32_precision_getter("cuda", "conv" if operation.filter else "matmul") == "tf32")


def uses_tf32(operation: Operation, dtype: torch.dtype, device: torch.device) -> bool:
    return dtype == torch.float32 and device.type == "cuda" and allows_tf32(operation)


def lower(call: Call, tf32: bool, tokens: Tokens | None = None) -> Lowered | None:
    """None if no problem computes the call. With `tokens` it is that range, whatever rows the call has."""
    if tokens and (call.operation.rank or call.b.ndim != 2):
        return None
    if not call.regular or len({(tensor.dtype, tensor.device) for tensor in call.tensors}) > 1:
        return None
    call = call.mapped(on_meta)
    try:
        operation, shape = call.operation, call.shape
        if call.in_pytorch().shape != shape:  # a sum broadcasts the product
            return None
    except (RuntimeError, ValueError):  # the operands do not fit each other, as PyTorch will say
        return None
    fields, copies = _convolution(call, shape) if operation.rank else _matrices(call, shape, tokens)
    for term in call.tensors[2:]:
        if "beta" in fields:
            return None
        own_bias = term is call.bias and (operation.rank or operation.gated)
        one_row = tokens and term.shape == shape and term is call.addend  # in this call, but not in the others
        if "bias" not in fields and not one_row and (own_bias or _per_channel(operation, term, shape)):
            fields["bias"] = True
            copies.append(None if term.is_contiguous() else tuple(term.shape))
        elif term.shape == shape:
            fields["beta"] = 1
            copies.append(None if operation.fits(term) else shape)
        else:
            return None
    dtype = "tf32" if tf32 else str(call.a.dtype)
    with suppress(HiptuneError):
        problem = parse_problem(fields | {"dtype": dtype, "activation": operation.activation})
        # A transposed convolution may pad its output by more than the stride, which no forward one mirrors.
        if not operation.rank or problem.inputs[0].shape == call.a.shape:
            return Lowered(problem, shape, tuple(copies))
    return None


def _per_channel(operation: Operation, term: Tensor, shape: Shape) -> bool:
    axis = -1 - operation.rank
    return bool(term.ndim >= -axis and term.numel() == term.shape[axis] == shape[axis])


def _convolution(call: Call, shape: Shape) -> tuple[dict[str, Any], list[Shape | None]]:
    it, a, b = call.operation, tuple(call.a.shape), tuple(call.b.shape)
    x, w = {"forward": (a, b), "backward_data": (shape, b), "backward_weight": (a, shape)}[it.kind]
    fields = {
        "op": "conv", "direction": it.kind, "layout": "nhwc" if it.channels_last else "nchw",
        "n": x[0], "c": x[1], "input": x[2:], "k": w[0], "filter": w[2:],
        "stride": it.stride, "pad": it.pad, "pad_end": it.pad_end or None, "dilation": it.dilation, "groups": it.groups,
    }  # fmt: skip
    return fields, [None if it.fits(call.a) else a, None if it.fits(call.b) else b]


def _matrices(call: Call, shape: Shape, tokens: Tokens | None) -> tuple[dict[str, Any], list[Shape | None]]:
    linear, gated = call.operation.kind == "linear", call.operation.gated
    a, b = call.a, call.b.mT if linear else call.b
    k, n = b.shape[-2:]
    if b.ndim == 2:  # all of a's leading axes count as rows
        batch, m = 1, prod(shape[:-1])
    else:
        batch, m = prod(shape[:-2]), shape[-2]
        a, b = a.expand(*shape[:-2], m, k), b.expand(*shape[:-2], k, n)
    fields: dict[str, Any] = {"op": "gemm", "batch": batch, "m": m, "n": shape[-1], "k": k, "gated": gated}
    fields |= {"m_min": tokens[0], "m": tokens[1]} if tokens else {}
    copies: list[Shape | None] = []
    for name, tensor, rows, columns in (("a", a, m, k), ("b", b, k, n)):
        storage = _storage(tensor, batch, rows, columns)
        if tokens and name == "a":  # which must be dense, as its strides would change with its rows
            copies.append(None if tensor.is_contiguous() else tuple(tensor.shape))
        elif storage:
            fields |= dict(zip((f"trans_{name}", f"ld{name}", f"stride_{name}"), storage, strict=True))
            copies.append(None)
        elif linear and name == "b":
            fields["trans_b"] = True
            copies.append((n, k))
        else:
            copies.append(tuple(tensor.shape))
    return fields, copies


def _storage(tensor: Tensor, batch: int, rows: int, columns: int) -> tuple[bool, int, int] | None:
    """The transpose flag, leading dimension and batch stride, if there are any that describe it."""
    try:
        between, down, across = tensor.view(batch, rows, columns).stride()
    except (RuntimeError, ValueError):
        return None
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return False, down, between
    if (rows == 1 or down == 1) and (columns == 1 or across >= rows):
        return True, across, between
    return None
