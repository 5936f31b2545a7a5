"""Turns as much of a model as can be trusted into torch.fx graphs. The rest keeps its own `forward`."""

import copy
import inspect
import operator
import random
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from hiptune.torch.arguments import Arguments, Sized

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_PADS = (nn.ZeroPad1d, nn.ZeroPad2d, nn.ZeroPad3d, nn.ConstantPad1d, nn.ConstantPad2d, nn.ConstantPad3d)
_SIMPLE = (*WEIGHTED, *_PADS, nn.Identity, nn.ReLU, nn.ReLU6, nn.Hardtanh, nn.SiLU, nn.GELU)


@dataclass(frozen=True)
class Trace:
    """A module's `forward`, with those of the modules that it inlines."""

    name: str
    module: nn.Module
    arguments: Arguments
    graph: fx.Graph
    training: bool | None  # the mode for which it holds, or None for both
    inlined: tuple[nn.Module, ...]

    @property
    def has_options(self) -> bool:
        """Whether its module takes more than one argument, so that a later call may well differ from the example."""
        parameters = inspect.signature(self.module.forward).parameters.values()
        return sum(it.kind is not it.VAR_POSITIONAL for it in parameters) > 1


def has_hooks(module: nn.Module) -> bool:
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own or nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)


def in_place(name: str, target: Any, other: Any) -> Any:
    return getattr(operator, name)(target, other)


class _Proxy(fx.Proxy):  # type: ignore[misc]
    """fx's own records `x += y` as `x = x + y`, which other readers of `x` could tell apart."""


def _record_in_place(name: str) -> Callable[[fx.Proxy, Any], fx.Proxy]:
    return lambda self, other: self.tracer.create_proxy("call_function", in_place, (name, self, other), {})


for _name in ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor"):
    setattr(_Proxy, f"__{_name}__", _record_in_place(_name))


def modes() -> tuple[bool, ...]:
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
        self._arguments, self._inlined, self._modes = arguments, inlined, modes()
        self.entered: dict[nn.Module, None] = {}

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        if module in self._inlined:
            self.entered[module] = None
        return module not in self._inlined

    def proxy(self, node: fx.Node) -> fx.Proxy:
        if modes() != self._modes:
            raise fx.proxy.TraceError("it switches autograd or autocast")
        return _Proxy(node, self)

    def to_bool(self, value: fx.Proxy) -> bool:
        raise fx.proxy.TraceError("it branches on a tensor or a shape")

    def iter(self, value: fx.Proxy) -> Iterator[Any]:
        raise fx.proxy.TraceError("it loops over a tensor or a shape")

    def create_arg(self, value: Any) -> Any:
        if isinstance(value, dict | list) and type(value) not in (dict, list):
            raise fx.proxy.TraceError(f"it passes on a {type(value).__name__}")
        return super().create_arg(value)

    def create_args_for_root(self, forward: Callable[..., Any], *_: Any) -> tuple[Callable[..., Any], list[Any]]:
        inputs = [self.create_proxy("placeholder", f"x{at}", (), {}) for at, _ in self._arguments.variables]
        return lambda: self._arguments.call(self.root, inputs), []


@contextmanager
def _without_side_effects(module: nn.Module) -> Iterator[None]:
    """Undoes and refuses them, since a graph would not repeat them."""

    def contents(value: Any) -> list[int]:
        parts = value.values() if type(value) is dict else value if type(value) is list else ()
        return [id(part) for part in parts]

    attributes = [(vars(each), dict(vars(each))) for each in module.modules()]
    containers = [(it, copy.copy(it)) for _, old in attributes for it in old.values() if type(it) in (dict, list)]
    switches, python_state, torch_state = modes(), random.getstate(), torch.get_rng_state()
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
        _set_modes(*switches)
    if changed or drew:
        raise fx.proxy.TraceError("it draws random numbers" if drew else "it sets attributes or makes constant tensors")


class Tracing:
    """Traces from the leaves up, so that a module that cannot be traced is one opaque call in its parent's graph."""

    def __init__(
        self,
        model: nn.Module,
        calls: Mapping[nn.Module, Arguments],
        whole: bool = True,
        kept: Collection[nn.Module] = (),
        opaque: Collection[nn.Module] = (),
    ) -> None:
        """Unless `whole`, only single layers are traced. Those `kept` are never inlined, nor the `opaque` traced."""
        self._model, self._calls = model, calls
        self._names = {module: name for name, module in model.named_modules()}
        self._inlined: set[nn.Module] = set()
        self._modes: dict[nn.Module, bool | None] = {}  # of the modules that can be traced
        self.untraced: dict[str, str] = {}
        for module in reversed(self._names):
            if module not in calls or module in opaque or "forward" in vars(module):
                continue
            if type(module) in _SIMPLE:
                self._modes[module] = None
            elif whole and (isinstance(module, (nn.Sequential, *WEIGHTED)) or not _is_built_in(module)):
                self._examine(module)
            apart = module in kept or has_hooks(module) or isinstance(calls[module], Sized)
            if self._modes.get(module, True) is None and not apart:
                self._inlined.add(module)

    def traces(self, without: Collection[nn.Module] = ()) -> list[Trace]:
        """Of the outermost modules that can be traced, other than `without`, and of those that their graphs call."""
        found, queue = [], [self._model]
        for module in queue:
            reached = list(module.children())
            if module in self._modes and module not in without:
                graph, inlined = self._graph(module, module.training, True)
                name, arguments = self._names[module], self._calls[module]
                found.append(Trace(name, module, arguments, graph, self._modes[module], inlined))
                reached = [module.get_submodule(node.target) for node in graph.nodes if node.op == "call_module"]
            queue += [each for each in dict.fromkeys(reached) if each not in queue]
        return found

    def _examine(self, module: nn.Module) -> None:
        def code(training: bool, switches: bool) -> str:
            return str(self._graph(module, training, switches)[0].python_code("self").src)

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

    def _graph(self, module: nn.Module, training: bool, switches: bool) -> tuple[fx.Graph, tuple[nn.Module, ...]]:
        """With the modules that it inlines."""
        was, module.training = module.training, training
        try:
            with _without_side_effects(module):
                _set_modes(switches, switches, switches)
                tracer = _Tracer(self._calls[module], self._inlined)
                return tracer.trace(module), tuple(tracer.entered)
        finally:
            module.training = was


def _is_built_in(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.")
