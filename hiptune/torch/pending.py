"""A linear layer's result that is not computed yet, because the model's next steps belong in its kernel's epilogue.

The model's own code goes on with a `Pending` in place of the tensor. The last step that the kernel covers launches it,
and anything unforeseen computes the plain result first. It is all plain Python, which `torch.compile` traces away.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

from hiptune.model.errors import HiptuneError


class Step(NamedTuple):
    kind: str  # "same", "sum", "gate", or an activation
    in_place: bool = False


_STEPS = {
    **dict.fromkeys((operator.add, torch.add, Tensor.add, Tensor.__add__), Step("sum")),
    **dict.fromkeys((operator.iadd, Tensor.add_, Tensor.__iadd__), Step("sum", True)),
    **dict.fromkeys((operator.mul, torch.mul, Tensor.mul, Tensor.__mul__), Step("gate")),
    **dict.fromkeys((torch.relu, Tensor.relu), Step("relu")),
    **dict.fromkeys((torch.relu_, Tensor.relu_), Step("relu", True)),
}
_ACTIVATIONS = {functional.relu: "relu", functional.relu6: "relu6", functional.silu: "silu"}


def step_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Step | None:
    """What this call does, if an epilogue can do it."""
    if not args:
        return None
    if function is functional.dropout:
        return None if _argument(args, kwargs, 2, "training", True) else Step("same")
    if function is functional.gelu and "out" not in kwargs:
        return Step("gelu_tanh" if kwargs.get("approximate") == "tanh" else "gelu")
    if function is functional.hardtanh:
        ends = (_argument(args, kwargs, 1, "min_val", -1), _argument(args, kwargs, 2, "max_val", 1))
        return Step("relu6", _argument(args, kwargs, 3, "inplace", False)) if ends == (0, 6) else None
    if function in _ACTIVATIONS:
        return Step(_ACTIVATIONS[function], _argument(args, kwargs, 1, "inplace", False))
    return _STEPS.get(function) if len(args) <= 2 and not kwargs else None


def _argument(args: Sequence[Any], kwargs: Mapping[str, Any], at: int, name: str, default: Any) -> Any:
    return args[at] if len(args) > at else kwargs.get(name, default)


def writes(tensor: Tensor) -> int:
    """A count of them, where PyTorch keeps one."""
    return 0 if torch.compiler.is_compiling() or tensor.is_inference() else int(tensor._version)


class Source(Protocol):
    steps: tuple[str, ...]  # the kinds of those in its epilogue, in order
    scope: str  # that of the module within which they all happen

    def fused(self, x: Tensor, addend: Tensor | None) -> Tensor:
        """With all of the steps."""

    def unfused(self, member: int, x: Tensor, addend: Tensor | None, done: int) -> Tensor:
        """With only the first few."""

    def can_add(self, x: Tensor, addend: Tensor) -> bool: ...


class Pending:
    """The result of one of a group's layers on `x`, after `done` steps."""

    def __init__(self, group: Source, member: int, x: Tensor, addend: Tensor | None = None, done: int = 0) -> None:
        self._group, self._member, self._x, self._addend, self._done = group, member, x, addend, done
        self._writes = self._count_writes()
        self._value: Tensor | Pending | None = None  # once it has been computed, or overwritten

    def _count_writes(self) -> int:
        return writes(self._x) + (0 if self._addend is None else writes(self._addend))

    def _check_inputs(self) -> None:
        if self._count_writes() != self._writes:
            cause = "The model overwrote a linear layer's input before it used the result, which the example did not."
            raise HiptuneError(f"{cause} Optimize it on an example like this call.", "unsupported")

    def _tensor(self) -> Tensor:
        if self._value is None:
            self._check_inputs()
            self._value = self._group.unfused(self._member, self._x, self._addend, self._done)
        return computed(self._value)

    def _awaits(self, kind: str) -> bool:
        return self._value is None and self._member == 0 and self._group.steps[self._done] == kind

    def _is_gate_of(self, other: Any) -> bool:
        if not isinstance(other, Pending) or other._group is not self._group:
            return False
        return other._member == 1 and other._value is None and other._x is self._x and other._writes == self._writes

    def _take(self, step: Step, other: Any) -> "Tensor | Pending | None":
        """The result of the step, or None if it is not the one that the epilogue has next."""
        if not self._awaits(step.kind) or (step.kind == "gate" and not self._is_gate_of(other)):
            return None
        addend = computed(other) if step.kind == "sum" else self._addend
        if step.kind == "sum" and not (isinstance(addend, Tensor) and self._group.can_add(self._x, addend)):
            return None
        self._check_inputs()
        if self._done + 1 == len(self._group.steps):
            result = self._group.fused(self._x, addend)
        else:
            result = Pending(self._group, 0, self._x, addend, self._done + 1)
        if step.in_place:
            self._value = result
        return result

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _apply(function, args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_value":  # such as what `copy` looks for
            raise AttributeError(name)
        return getattr(self._tensor(), name)


def computed(value: Any) -> Any:
    return value._tensor() if isinstance(value, Pending) else value


def all_computed(values: Any, scope: str | None = None) -> Any:
    """Also within tuples, dicts and the like. With `scope`, those of other scopes stay pending."""

    def is_due(leaf: Any) -> bool:
        return isinstance(leaf, Pending) and scope in (None, leaf._group.scope)

    if isinstance(values, Tensor | Pending):
        return computed(values) if is_due(values) else values
    if not any(map(is_due, tree_leaves(values))):
        return values
    return tree_map(lambda leaf: computed(leaf) if is_due(leaf) else leaf, values)


def _apply(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    step = step_of(function, args, kwargs)
    if step is not None:
        first, second = args[0], args[1] if step.kind in ("sum", "gate") else None
        if step.kind == "same" and isinstance(first, Pending):
            return first
        result = first._take(step, second) if isinstance(first, Pending) else None
        if result is None and isinstance(second, Pending) and not step.in_place:
            result = second._take(step, first)
        if result is not None:
            return result
    return function(*all_computed(tuple(args)), **all_computed(dict(kwargs)))


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return _apply(function, args[::-1] if reflected else args, kwargs)

    return method


for _name in ("add", "add_", "mul", "relu", "relu_"):
    setattr(Pending, _name, _method(getattr(Tensor, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(Pending, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(Pending, f"__r{_name}__", _method(getattr(operator, _name), reflected=True))
    setattr(Pending, f"__i{_name}__", _method(getattr(operator, f"i{_name}")))
for _name in ("neg", "pos", "abs", "lt", "le", "gt", "ge", "eq", "ne", "getitem", "setitem"):
    setattr(Pending, f"__{_name}__", _method(getattr(operator, _name)))
for _function in (len, iter, bool, float, int, repr):
    setattr(Pending, f"__{_function.__name__}__", _method(_function))
