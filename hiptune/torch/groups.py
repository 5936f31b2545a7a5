"""Runs a plan's linear layers as one product, while the model's own code still calls them one by one."""

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from hiptune.model.errors import HiptuneError
from hiptune.model.problem import Activation
from hiptune.torch import joining, ops, tallies
from hiptune.torch.bound import ONLY_PACKED, Bound
from hiptune.torch.grouping import Example, Plan
from hiptune.torch.operation import ACTIVATIONS, Call, Operation, on_meta
from hiptune.torch.overriding import override, subclass
from hiptune.torch.pending import Pending, all_computed, computed, writes
from hiptune.torch.tracing import has_hooks
from hiptune.torch.weights import Weights

# `scopes` has an entry for each owner that this thread is in, which holds the results that layers have yet to take.
_thread = threading.local()


class Group:
    """Computes layer by layer in PyTorch, which is how a plan is tried out. Its subclasses run kernels."""

    def __init__(self, plan: Plan, site: str, scope: str, copies: bool) -> None:
        """With `copies`, each layer gives a dense result, and otherwise a view of the joint one."""
        self.members, self.steps, self.crossed = plan.members, plan.steps, tuple(plan.crossed)
        self.site, self.scope, self.copies = site, scope, copies
        self.widths = tuple(layer.out_features for layer in plan.members)
        self.activation: Activation = next((name for name in ACTIVATIONS if name in plan.steps), "none")
        self.gated = "gate" in plan.steps
        self.originals = tuple(type(layer).forward for layer in plan.members)

    @property
    def operation(self) -> Operation:
        return Operation("linear", self.activation, gated=self.gated)

    def prepare(self) -> None:
        """Lays the weights out for the kernel."""

    def fused(self, x: Tensor, addend: Tensor | None) -> Tensor:
        results = [self._alone(member, x) for member in range(len(self.members))]
        return self.operation.finished(torch.cat(results, -1), addend)

    def unfused(self, member: int, x: Tensor, addend: Tensor | None, done: int) -> Tensor:
        if self.activation == "none":  # so only a sum was expected
            return self.fused(x, x.new_zeros(*x.shape[:-1], self.widths[0], dtype=_result_type(x)))
        self._fall_back("Its activation could not be fused in this call, because something else reads its result.")
        result = self._alone(member, x) if addend is None else self._alone(member, x) + addend
        return ACTIVATIONS[self.activation](result) if self.gated and done else result

    def can_add(self, x: Tensor, addend: Tensor) -> bool:
        alike = addend.dtype == _result_type(x) and addend.device == x.device and addend.ndim == x.ndim
        return bool(alike and addend.shape[:-1] == x.shape[:-1] and addend.shape[-1] == self.widths[0])

    def call(self, member: int, x: Tensor) -> Tensor | Pending:
        waiting = _scopes().get(self.scope)
        if self.steps:
            if waiting is None or any([has_hooks(module) for module in self.crossed]):  # noqa: C419
                return self.unfused(member, x, None, 0)
            return Pending(self, member, x)
        if len(self.members) == 1:
            return self.fused(x, None)
        kept = None if waiting is None else waiting.pop((self.site, member), None)
        if kept is not None and kept[0] is x and kept[1] == writes(x):
            return kept[2]
        joint = self.fused(x, None)
        parts = [joint.narrow(-1, sum(self.widths[:at]), width) for at, width in enumerate(self.widths)]
        if waiting is None or self.copies or joint.requires_grad:  # autograd takes a write to one for a write to all
            parts = [part.clone(memory_format=torch.contiguous_format) for part in parts]
        for other, part in enumerate(parts):
            if waiting is not None and other != member:
                waiting[self.site, other] = (x, writes(x), part)
        return parts[member]

    def _alone(self, member: int, x: Tensor) -> Tensor:
        return self.originals[member](self.members[member], x)

    def _fall_back(self, reason: str) -> None:
        pass


class PlainGroup(Group):
    """The weights stay the layers' own parameters, and lie side by side in memory."""

    def __init__(self, plan: Plan, site: str, scope: str, copies: bool) -> None:
        super().__init__(plan, site, scope, copies)
        self.text = self.operation.text

    def prepare(self) -> None:
        self._joints = [joining.Joint(parts) for parts in self._parameters()]

    def call_on(self, example: Example) -> Call:
        """With meta tensors, in the dtype that autocast may have given the product."""
        metas = ([on_meta(part) for part in parts] for parts in self._parameters())
        b, bias = (None if not parts else parts[0] if len(parts) == 1 else torch.cat(parts) for parts in metas)
        call = Call(self.operation, example.x, b, bias, example.addend)
        return call.mapped(lambda tensor: tensor.to(example.dtype))

    def fused(self, x: Tensor, addend: Tensor | None) -> Tensor:
        if len(self.members) == 1:
            return ops.product(x, self.members[0].weight, self.members[0].bias, addend, self.text, self.site)
        return joining.product(x, *self._parameters(), self.text, self.site)

    def _parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        return [it.weight for it in self.members], [it.bias for it in self.members if it.bias is not None]

    def _fall_back(self, reason: str) -> None:
        if not torch.compiler.is_compiling():  # which would break the graph
            tallies.fall_back(self.site, reason)


class QuantizedGroup(PlainGroup):
    """The weights are constant, and the kernel may pack them."""

    def prepare(self) -> None:
        layers, first = self.members, self.members[0]
        weights = Weights.joined([it.weights for it in layers]) if len(layers) > 1 else first.weights
        assert weights is not None
        for layer, part in zip(layers, weights.split(self.widths), strict=True):
            layer.weights = part
        fields = {
            "op": "gemm", "dtype": str(first.dtype), "trans_b": True,
            "n": self.widths[0] if self.gated else sum(self.widths), "k": first.in_features,
            "bias": first.bias is not None, "beta": int("sum" in self.steps),
            "activation": self.activation, "gated": self.gated,
        }  # fmt: skip
        self.bound = first.bound = Bound(fields | weights.fields, weights.operands, layers)
        self.bias = None if first.bias is None else torch.cat([layer.bias.detach() for layer in layers])

    def fused(self, x: Tensor, addend: Tensor | None) -> Tensor:
        inputs = {"a": x.reshape(-1, x.shape[-1]).to(_result_type(x))}
        if self.bias is not None:
            inputs["bias"] = self.bias
        if addend is not None:
            inputs["addend"] = addend.reshape(-1, addend.shape[-1])
        out = self.bound(**inputs)
        return out.view(*x.shape[:-1], out.shape[-1])

    def _fall_back(self, reason: str) -> None:
        if not self.bound.names:
            raise HiptuneError(f"PyTorch cannot stand in for this layer. {reason} {ONLY_PACKED}", "unsupported")
        super()._fall_back(reason)


def _result_type(x: Tensor) -> torch.dtype:
    narrowed = x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type) and x.itemsize < 8
    return torch.get_autocast_dtype(x.device.type) if narrowed else x.dtype


def _scopes() -> dict[str, dict[tuple[str, int], Any]]:
    return getattr(_thread, "scopes", None) or {}


def install(groups: Iterable[tuple[Plan, Group]]) -> ExitStack:
    """Closing the result undoes it."""
    undo, owners, fusing = ExitStack(), {}, set()
    for plan, group in groups:
        if plan.owner is not None:
            owners[plan.owner] = group.scope
        if plan.steps:
            fusing.add(plan.owner)
        for member, layer in enumerate(plan.members):
            undo.callback(setattr, layer, "__class__", type(layer))
            undo.callback(delattr, layer, "_hiptune_place")
            layer._hiptune_place = (group, member)
            layer.__class__ = _member_class(layer.__class__)
    for owner, scope in owners.items():
        undo.callback(setattr, owner, "__class__", type(owner))
        override(owner, _scoped(type(owner).forward, scope, owner in fusing))
    return undo


def _scoped(original: Callable[..., Any], scope: str, fuses: bool) -> Callable[..., Any]:
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        outer = getattr(_thread, "scopes", None)
        _thread.scopes = {**_scopes(), scope: {}}
        try:
            result = original(self, *args, **kwargs)
            return all_computed(result, scope) if fuses else result
        finally:
            _thread.scopes = outer

    return forward


@cache
def _member_class(kind: type[nn.Module]) -> type[nn.Module]:
    def forward(self: nn.Module, input: Tensor) -> Tensor | Pending:
        group, member = self._hiptune_place
        return group.call(member, computed(input))

    def _apply(self: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
        kind._apply(self, *args, **kwargs)
        _join_again(self)
        return self

    def __setstate__(self: nn.Module, state: dict[str, Any]) -> None:
        kind.__setstate__(self, state)
        _join_again(self)

    return subclass(kind, forward=forward, _apply=_apply, __setstate__=__setstate__)


def _join_again(layer: nn.Module) -> None:
    """After a move or a deep copy, which gives each parameter memory of its own, once it has reached all of them."""
    group = layer._hiptune_place[0]
    if type(group) is PlainGroup and vars(group) and all(map(vars, group.members)):
        group.prepare()
