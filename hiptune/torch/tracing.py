"""Turns as much of a model as can be trusted into torch.fx graphs. The rest keeps its own `forward`."""

import copy
import inspect
import operator
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_PADS = (nn.ZeroPad1d, nn.ZeroPad2d, nn.ZeroPad3d, nn.ConstantPad1d, nn.ConstantPad2d, nn.ConstantPad3d)
_SIMPLE = (*WEIGHTED, *_PADS, nn.Identity, nn.ReLU, nn.ReLU6, nn.Hardtanh, nn.SiLU, nn.GELU)
_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.device)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclass(frozen=True)
class Arguments:
    """How a module was called. A graph takes the variables, and holds only for these constants."""

    names: tuple[str, ...]
    passed: int  # by position, in the example
    positional: int  # may come by position
    constants: tuple[tuple[int, Any], ...]
    variables: tuple[tuple[int, type], ...]

    @classmethod
    def of(cls, module: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Arguments":
        parameters = inspect.signature(module.forward).parameters.values()
        leading = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
        names = [*(leading + [""] * len(args))[: len(args)], *kwargs]
        positional = len(args)
        while positional < min(len(names), len(leading)) and names[positional] == leading[positional]:
            positional += 1
        values = list(enumerate([*args, *kwargs.values()]))
        constants = tuple((at, it) for at, it in values if isinstance(it, _CONSTANTS))
        kinds = ((at, torch.Tensor if torch.is_tensor(it) else type(it)) for at, it in values)
        variables = tuple((at, kind) for at, kind in kinds if not issubclass(kind, _CONSTANTS))
        return cls(tuple(names), len(args), positional, constants, variables)

    def inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any] | None:
        """The graph's inputs, or None for a call that it does not cover."""
        values = [*args, *[kwargs[name] for name in self.names[len(args) :] if name in kwargs]]
        if len(args) > self.positional or not len(values) == len(self.names) == len(args) + len(kwargs):
            return None
        for at, constant in self.constants:
            if not isinstance(values[at], type(constant)) or values[at] != constant:
                return None
        for at, kind in self.variables:
            if not isinstance(values[at], kind):
                return None
        return [values[at] for at, _ in self.variables]


@dataclass(frozen=True)
class Trace:
    """A module's `forward`, with those of the modules that it inlines."""

    name: str
    module: nn.Module
    arguments: Arguments
    graph: fx.Graph
    training: bool | None  # the mode for which it holds, or None for both


def in_place(name: str, target: Any, other: Any) -> Any:
    return getattr(operator, name)(target, other)


class _Proxy(fx.Proxy):  # type: ignore[misc]
    """fx's own records `x += y` as `x = x + y`, which other readers of `x` could tell apart."""


def _record_in_place(name: str) -> Callable[[fx.Proxy, Any], fx.Proxy]:
    return lambda self, other: self.tracer.create_proxy("call_function", in_place, (name, self, other), {})


for _name in ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor"):
    setattr(_Proxy, f"__{_name}__", _record_in_place(_name))


def _modes() -> tuple[bool, ...]:
    return (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda"))


def _set_modes(grad: bool, cpu: bool, cuda: bool) -> None:
    torch.set_grad_enabled(grad)
    torch.set_autocast_enabled("cpu", cpu)
    torch.set_autocast_enabled("cuda", cuda)


class _Tracer(fx.Tracer):  # type: ignore[misc]
    """Refuses what fx would otherwise drop or freeze without a word."""

    proxy_buffer_attributes = True

    def __init__(self, arguments: Arguments, inlined: set[nn.Module]) -> None:
        super().__init__()
        self._arguments, self._inlined, self._modes = arguments, inlined, _modes()

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return module not in self._inlined

    def proxy(self, node: fx.Node) -> fx.Proxy:
        if _modes() != self._modes:
            raise fx.proxy.TraceError("it switches autograd or autocast")
        return _Proxy(node, self)

    def create_arg(self, value: Any) -> Any:
        if isinstance(value, dict | list) and type(value) not in (dict, list):
            raise fx.proxy.TraceError(f"it passes on a {type(value).__name__}")
        return super().create_arg(value)

    def create_args_for_root(self, forward: Callable[..., Any], *_: Any) -> tuple[Callable[..., Any], list[Any]]:
        it = self._arguments
        given = dict(it.constants) | {at: self.create_proxy("placeholder", f"x{at}", (), {}) for at, _ in it.variables}
        args = [given[at] for at in range(it.passed)]
        return lambda: forward(self.root, *args, **{it.names[at]: given[at] for at in given if at >= it.passed}), []


@contextmanager
def _without_side_effects(module: nn.Module) -> Iterator[None]:
    """Undoes and refuses them, since a graph would not repeat them."""

    def contents(value: Any) -> list[int]:
        parts = value.values() if type(value) is dict else value if type(value) is list else ()
        return [id(part) for part in parts]

    attributes = [(vars(each), dict(vars(each))) for each in module.modules()]
    containers = [(it, copy.copy(it)) for _, old in attributes for it in old.values() if type(it) in (dict, list)]
    modes, python_state, torch_state = _modes(), random.getstate(), torch.get_rng_state()
    try:
        yield
    finally:
        changed = [(now, old) for now, old in attributes + containers if contents(now) != contents(old)]
        for now, old in changed:
            now.clear()
            now.update(old) if isinstance(now, dict) else now.extend(old)
        drew = random.getstate() != python_state or not torch.equal(torch.get_rng_state(), torch_state)
        random.setstate(python_state)
        torch.set_rng_state(torch_state)
        _set_modes(*modes)
    if changed or drew:
        raise fx.proxy.TraceError("it draws random numbers" if drew else "it sets attributes or makes constant tensors")


class Tracing:
    """Traces from the leaves up, so that a module that cannot be traced is one opaque call in its parent's graph."""

    def __init__(self, model: nn.Module, calls: Mapping[nn.Module, Arguments], whole: bool = True) -> None:
        """Unless `whole`, only single layers are traced."""
        self._model, self._calls = model, calls
        self._names = {module: name for name, module in model.named_modules()}
        self._inlined: set[nn.Module] = set()
        self._modes: dict[nn.Module, bool | None] = {}  # of the modules that can be traced
        self.untraced: dict[str, str] = {}
        for module in reversed(self._names):
            if module not in calls or "forward" in vars(module):
                continue
            if type(module) in _SIMPLE:
                self._modes[module] = None
            elif whole and (isinstance(module, (nn.Sequential, *WEIGHTED)) or not _is_built_in(module)):
                self._examine(module)
            if self._modes.get(module, True) is None and not any(getattr(module, hooks) for hooks in _HOOKS):
                self._inlined.add(module)

    def inline(self, module: nn.Module) -> None:
        self._inlined.add(module)

    def traces(self) -> list[Trace]:
        """Of the outermost modules that can be traced, and of those that their graphs call."""
        found, queue = [], [self._model]
        for module in queue:
            reached = list(module.children())
            if module in self._modes:
                graph = self._graph(module, module.training, True)
                found.append(Trace(self._names[module], module, self._calls[module], graph, self._modes[module]))
                reached = [module.get_submodule(node.target) for node in graph.nodes if node.op == "call_module"]
            queue += [each for each in dict.fromkeys(reached) if each not in queue]
        return found

    def _examine(self, module: nn.Module) -> None:
        def code(training: bool, switches: bool) -> str:
            return str(self._graph(module, training, switches).python_code("self").src)

        try:
            usual = code(module.training, True)
            with suppress(Exception):
                if usual == code(not module.training, False):
                    self._modes[module] = None
                    return
            if usual != code(module.training, False):
                raise fx.proxy.TraceError("it depends on autograd or autocast")
            self._modes[module] = module.training
        except Exception as error:  # the model's own code meets proxies, and may raise anything
            self.untraced[self._names[module]] = str(error).partition("\n")[0][:120] or type(error).__name__

    def _graph(self, module: nn.Module, training: bool, switches: bool) -> fx.Graph:
        was, module.training = module.training, training
        try:
            with _without_side_effects(module):
                _set_modes(switches, switches, switches)
                return _Tracer(self._calls[module], self._inlined).trace(module)
        finally:
            module.training = was


def _is_built_in(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.")
