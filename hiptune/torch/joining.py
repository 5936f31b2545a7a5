"""Several layers' parameters as one tensor, with no copy: they lie side by side in one piece of memory."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from hiptune.torch import ops, routing
from hiptune.torch.operation import Call, parse

_wholes: WeakValueDictionary[int, Tensor] = WeakValueDictionary()  # by address


class Joint:
    """Moves the parts side by side, unless they lie so. The op finds their whole for as long as this is kept."""

    def __init__(self, parts: Sequence[Tensor] = ()) -> None:
        self._whole = _joined(parts) if parts else None
        if self._whole is None and len(parts) > 1 and _can_join(parts):
            with torch.inference_mode(False), torch.no_grad():
                self._whole = whole = torch.cat(parts)
                ends = accumulate(part.nbytes for part in parts)
                for part, end in zip(parts, ends, strict=True):
                    # Not a view, since savers treat tensors that share a storage as tied, or store only the first.
                    part.data = whole.new_empty(0).set_(whole.untyped_storage()[end - part.nbytes : end], 0, part.shape)
            _wholes[whole.data_ptr()] = whole

    def __deepcopy__(self, memo: Any) -> "Joint":
        return Joint()


def _can_join(parts: Sequence[Tensor]) -> bool:
    return len({(it.dtype, it.device, it.shape[1:]) for it in parts}) == 1 and not parts[0].is_meta


def _joined(parts: Sequence[Tensor]) -> Tensor | None:
    """None unless they still lie that way."""
    end = start = parts[0].data_ptr()
    if (whole := _wholes.get(start)) is None:
        return None
    for part in parts:
        if part.data_ptr() != end or part.dtype is not whole.dtype or not part.is_contiguous():
            return None
        end += part.nbytes
    return whole if end - start == whole.nbytes else None


def product(a: Tensor, weights: list[Tensor], biases: list[Tensor], operation: str, site: str) -> Tensor:
    """As `ops.product`, on the joined parts. Only the op can see their addresses once the model is compiled."""
    casts = a.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(a.device.type)
    if not casts and not ops.needs_gradient([a, *weights, *biases]):
        return _product(a, weights, biases, operation, site)
    b, bias = (_differentiably_joined(parts) if parts else None for parts in (weights, biases))
    return ops.product(a, b, bias, None, operation, site)


def _differentiably_joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if torch.compiler.is_compiling() else _Joined.apply(*parts)


class _Joined(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(*parts: Tensor) -> Tensor:
        whole = _joined(parts)
        return torch.cat(parts) if whole is None else whole.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)  # so that autograd notices a write to any of them

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return tuple(gradient.split([len(part) for part in ctx.saved_tensors]))


def _run(a: Tensor, weights: list[Tensor], biases: list[Tensor], text: str, site: str) -> Tensor:
    b, bias = _joined(weights), _joined(biases) if biases else None
    if b is None or (biases and bias is None):
        reason = "Its weights were replaced, and no longer lie side by side."
        return routing.fall_back(_call(a, weights, biases, text), site, reason)
    return routing.dispatch(a, b, bias, None, text, site)


def _call(a: Tensor, weights: list[Tensor], biases: list[Tensor], text: str) -> Call:
    return Call(parse(text), a, torch.cat(weights), torch.cat(biases) if biases else None)


def _fake(a: Tensor, weights: list[Tensor], biases: list[Tensor], text: str, site: str) -> Tensor:
    return ops.fake(*_call(a, weights, biases, text)[1:], text, site)


_SCHEMA = "(Tensor a, Tensor[] weights, Tensor[] biases, str operation, str site) -> Tensor"
_product = ops.define("joined_product", _SCHEMA, _run, _fake)
