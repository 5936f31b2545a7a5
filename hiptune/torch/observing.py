"""Watches a model's linear layers on the example, to learn which read one input and what alone reads their results."""

import weakref
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from hiptune.torch.operation import on_meta
from hiptune.torch.pending import Step, step_of, writes
from hiptune.torch.rehearsal import is_dense
from hiptune.torch.tracing import modes

Stack = tuple[tuple[nn.Module, object], ...]  # the modules that are running, each with a token of that call

_OTHER_PRODUCTS = ("conv", "linear", "matmul", "mm", "bmm", "addmm", "baddbmm")  # how their functions' names begin


@dataclass(eq=False)
class Flow:
    """A layer's result, or that of a step after it."""

    alive: weakref.ref[Tensor]
    shape: torch.Size
    dtype: torch.dtype
    read: list[tuple[Tensor, int]]  # what it comes from, with the count of writes to each at that time
    modes: tuple[bool, ...]
    uses: list["Use"] = field(default_factory=list)
    visited: list[Stack] = field(default_factory=list)  # where it was made, passed and used
    escaped: bool = False


class Use(NamedTuple):
    step: Step | None = None  # None unless an epilogue can take it
    event: object = None  # which both terms of a sum or a gate share
    result: Flow | None = None
    addend: Tensor | None = None  # on meta


class Seen(NamedTuple):
    """One call of a layer."""

    layer: nn.Module
    x: Tensor  # on meta
    device: torch.device
    source: tuple[object, int]  # equal for the calls that read the same values
    caller: Stack
    flow: Flow


class Observer(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, layers: Collection[nn.Module]) -> None:
        super().__init__()
        self.calls: list[Seen] = []
        self._layers = layers
        self._stack: Stack = ()
        self._all: list[Flow] = []
        self._flows, self._sources, self._products = (WeakIdKeyDictionary() for _ in range(3))

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        """The model's outputs must still be held at the end, since a result that is alive then has escaped."""
        with ExitStack() as stack:
            for module in model.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                    stack.enter_context(module.register_forward_hook(self._leave, with_kwargs=True, always_call=True))
            with self:
                yield
        for flow in self._all:
            flow.escaped = flow.alive() is not None and self._flows.get(flow.alive()) is flow
            flow.read.clear()

    def _enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._stack += ((module, object()),)
        for flow in self._among(args, kwargs):
            flow.visited.append(self._stack)

    def _leave(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], y: Any) -> None:
        stack, self._stack = self._stack, self._stack[:-1]
        x: Any = args[0] if args else kwargs.get("input")
        if module in self._layers and is_dense(x) and is_dense(y):
            with torch._C.DisableTorchFunction():
                self._products.pop(y, None)
                source = (self._sources.setdefault(x, object()), writes(x))
                flow = self._follow(y, [(x.detach(), writes(x))], stack)
                self.calls.append(Seen(module, on_meta(x), x.device, source, self._stack, flow))

    def _among(self, *values: Any) -> list[Flow]:
        return [self._flows[it] for it in tree_leaves(values) if isinstance(it, Tensor) and it in self._flows]

    def _follow(self, tensor: Tensor, read: list[tuple[Tensor, int]], stack: Stack) -> Flow:
        flow = self._flows[tensor] = Flow(weakref.ref(tensor), tensor.shape, tensor.dtype, read, modes(), [], [stack])
        self._all.append(flow)
        return flow

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        flows, step = self._among(args, kwargs), step_of(function, args, kwargs)
        terms = args[: 2 if step and step.kind in ("sum", "gate") else 1]
        # A traced graph fuses the sums that follow any other product.
        traced = bool(step and step.kind == "sum" and any(is_dense(it) and it in self._products for it in terms))
        fusible = step and not traced and all(map(is_dense, terms)) and len(set(map(id, terms))) == len(terms)
        ours = [self._flows.get(it) for it in terms] if fusible else []
        intact = [it for it in ours if it and it.modes == modes() and all(writes(x) == then for x, then in it.read)]
        result = function(*args, **kwargs)
        if (traced or name.startswith(_OTHER_PRODUCTS)) and is_dense(result):
            self._products[result] = True
        for flow in flows:
            flow.visited.append(self._stack)
        if not (step and step.kind == "same" and intact):
            uses = dict(self._steps(step, terms, ours, intact, result)) if step and intact else {}
            for flow in flows:
                flow.uses.append(uses.get(flow, Use()))
        return result

    def _steps(
        self, step: Step, terms: Any, flows: list[Flow | None], intact: list[Flow], result: Tensor
    ) -> Iterator[tuple[Flow, Use]]:
        read = [pair for flow in intact for pair in flow.read]
        if step.kind == "sum":
            read += [(term.detach(), writes(term)) for term, flow in zip(terms, flows, strict=True) if not flow]
        after, event = self._follow(result, read, self._stack), object()
        for at, flow in enumerate(flows):
            alike = all((term.shape, term.dtype) == (result.shape, result.dtype) for term in terms)
            if flow and flow in intact and alike and not (step.in_place and at):
                yield flow, Use(step, event, after, on_meta(terms[1 - at]) if step.kind == "sum" else None)
