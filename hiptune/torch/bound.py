"""A layer whose kernel serves a range of rows on constant weights: a quantized product, or a layer of experts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, Protocol
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiptune.client.kernel import Kernel
from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Problem
from hiptune.torch import ops, saving, tallies
from hiptune.torch.expanding import in_pytorch
from hiptune.torch.lowering import Tokens

ONLY_PACKED = "With inplace=True, only the packed form of its weights is left."


class Holder(Protocol):
    def release(self) -> None:
        """Drops its weights, of which a kernel now holds the only copy."""


@dataclass(eq=False)
class _Served:
    """The op finds it by the address of `handle`, which is never that of another model's, even in a saved program."""

    handle: nn.Parameter  # whose address a compiler's CUDA graphs keep
    tokens: Tokens
    kernel: Kernel | HiptuneError
    packed: frozenset[str] = field(default_factory=frozenset)  # the operands that the kernel holds
    released: bool = False

    def __deepcopy__(self, memo: Any) -> "_Served":
        return self


_served: WeakValueDictionary[int, _Served] = WeakValueDictionary()


class Bound(nn.Module):  # type: ignore[misc]
    """Call it with the problem's other operands, by name. It runs PyTorch until `optimize` gives it a kernel.

    `fields` are the problem's, less its rows. `weights` are operands as `Kernel.bind` takes them. `holders` are the
    other owners of their memory. A parameter stays its layer's alone, so a subclass has to find it in `_weights`.
    """

    def __init__(self, fields: Mapping[str, Any], weights: Mapping[str, Tensor], holders: Sequence[Holder] = ()):
        super().__init__()
        self.fields, self.holders, self.names = dict(fields), list(holders), list(weights)
        self.device = next(iter(weights.values())).device
        self.most_rows = 1  # so far, before it has a kernel
        self.served: _Served | None = None
        self.text = self.site = ""
        for name, tensor in weights.items():
            if not isinstance(tensor, nn.Parameter):
                self.register_buffer(name, tensor, persistent=False)
        self.eval()

    def problem(self, tokens: Tokens) -> Problem:
        return parse_problem(self.fields | {"m_min": tokens[0], "m": tokens[1], "constant_weights": True})

    def forward(self, **inputs: Tensor) -> Tensor:
        operands = {name: tensor.contiguous() for name, tensor in inputs.items()} | self._weights()
        if self.served is None:
            self.most_rows = max(self.most_rows, _rows(operands))
            return in_pytorch(self.problem((1, self.most_rows)), operands)
        tensors = list(operands.values())
        op = _differentiable if ops.needs_gradient(tensors) else _plain
        return op(tensors, " ".join(operands), self.served.handle, self.text, self.site)

    def serve(self, site: str, tokens: Tokens, kernel: Kernel | HiptuneError, inplace: bool) -> None:
        handle = nn.Parameter(torch.empty(1, device=self.device), requires_grad=False)
        self.served = served = _served[handle.data_ptr()] = _Served(handle, tokens, kernel)
        self.site, self.text = site, self.problem(tokens).model_dump_json()
        if isinstance(kernel, Kernel) and kernel.result.packed_bytes:
            served.kernel, served.packed = kernel.bind(**self._weights()), frozenset(self.names)
            saving.refuse_loading(self, "Its kernels have packed their weights, so load before optimizing.")
            if inplace:
                self.release()
                served.released = True

    def release(self) -> None:
        self._buffers.clear()
        for holder in self.holders:
            holder.release()
        self.names = []
        saving.refuse(self, ONLY_PACKED)

    def _weights(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.names}


def _rows(operands: Mapping[str, Tensor]) -> int:
    return int((operands["a"] if "a" in operands else operands["x"]).shape[0])


@cache
def _parsed(text: str) -> Problem:
    return parse_problem(json.loads(text))


def _run(tensors: Sequence[Tensor], names: str, handle: Tensor, text: str, site: str) -> Tensor:
    operands = dict(zip(names.split(), tensors, strict=True))
    served, rows, miss = _served.get(handle.data_ptr()), _rows(operands), None
    if served is None:
        reason = tallies.EXPORTED
    elif isinstance(served.kernel, HiptuneError):
        reason, miss = served.kernel.detail, (_parsed(text), handle.device)
    elif not rows:
        return _fake(tensors, names, handle, text, site)
    elif (within := served.tokens[0] <= rows <= served.tokens[1]) or served.released:
        given = {name: tensor for name, tensor in operands.items() if name not in served.packed}
        try:
            out = served.kernel(**given) if within else _in_chunks(served.kernel, served.tokens, given)
        except HiptuneError as error:
            if error.code == "device":
                raise
            reason = f"Its kernel does not take the operand {error.detail}"
        else:
            tallies.tallies[site].tuned += 1
            return out
    else:
        reason, miss = tallies.outside(served.tokens), (_with_rows(text, rows), handle.device)
    _require_weights(operands, text, reason)
    tallies.fall_back(site, reason, miss)
    return in_pytorch(_parsed(text), operands)


@lru_cache(maxsize=256)
def _with_rows(text: str, rows: int) -> Problem:
    return parse_problem(json.loads(text) | {"m_min": rows, "m": rows})


def _require_weights(operands: Mapping[str, Tensor], text: str, reason: str) -> None:
    if not operands.keys() >= set(_parsed(text).constant_operands):
        raise HiptuneError(f"PyTorch cannot stand in for this layer. {reason} {ONLY_PACKED}", "unsupported")


def _in_chunks(kernel: Kernel, tokens: Tokens, operands: Mapping[str, Tensor]) -> Tensor:
    """A chunk with too few rows is filled up with zeros. `pad` always copies, so each chunk is aligned."""
    rows, chunks = _rows(operands), []
    for start in range(0, rows, tokens[1]):
        count = min(tokens[1], rows - start)
        sides = (0, 0, 0, max(0, tokens[0] - count))
        chunk = {
            name: tensor if name == "bias" else functional.pad(tensor[start : start + count], sides)
            for name, tensor in operands.items()
        }
        chunks.append(kernel(**chunk)[:count])
    return torch.cat(chunks)


def _fake(tensors: Sequence[Tensor], names: str, handle: Tensor, text: str, site: str) -> Tensor:
    ops.warn_of_export()
    first = tensors[names.split().index(_parsed(text).inputs[0].name)]
    return first.new_empty(first.shape[0], _parsed(text).output.shape[-1])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    tensors, ctx.names, _, ctx.text, _ = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    """From PyTorch's kernels."""
    operands = dict(zip(ctx.names.split(), ctx.saved_tensors, strict=True))
    _require_weights(operands, ctx.text, "Its kernel gives no gradients.")
    wanted = {name: operands[name] for name, needed in zip(operands, ctx.needs_input_grad[0], strict=True) if needed}
    (gradients,) = torch.func.vjp(lambda it: in_pytorch(_parsed(ctx.text), operands | it), wanted)[1](dy)
    return [gradients.get(name) for name in operands], None, None, None, None


_SCHEMA = "(Tensor[] operands, str names, Tensor handle, str problem, str site) -> Tensor"
_plain, _differentiable = (ops.define(name, _SCHEMA, _run, _fake) for name in ("bound", "differentiable_bound"))
torch.library.register_autograd(_differentiable, _backward, setup_context=_remember, lib=ops.library)
