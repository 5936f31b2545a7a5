"""Runs a model on its example inputs to see what it does. They, its buffers and the random state stay as they were."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves, tree_map

from hiptune.torch.arguments import Arguments
from hiptune.torch.operation import on_meta
from hiptune.torch.tracing import Trace


@dataclass(frozen=True)
class Value:
    """A tensor that a node gave."""

    meta: Tensor
    device: torch.device
    requires_grad: bool
    storage: StorageWeakRef


class Run:
    """One pass through one graph."""

    def __init__(self) -> None:
        self.values: dict[fx.Node, Value] = {}
        self.writes: dict[fx.Node, set[StorageWeakRef]] = defaultdict(set)


class Rehearsal:
    def __init__(self, model: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self._model, self._inputs = model, (args, dict(kwargs))
        self.begin()

    def begin(self) -> None:
        """Takes note of what the model does as it is now."""
        self.calls: dict[nn.Module, Arguments] = {}
        self.uses: Counter[int] = Counter()  # by the id of a parameter or a module
        with ExitStack() as stack:
            for module in self._model.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_hook(self._note, with_kwargs=True))
            self._expected = self.run(_Counting(self.uses))

    def watch(self, traces: Sequence[Trace]) -> tuple[dict[Trace, list[Run]], bool]:
        """Run the graphs in place of their modules, and tell whether the model's outputs stayed the same."""
        runs: dict[Trace, list[Run]] = {trace: [] for trace in traces}
        with ExitStack() as stack:
            for trace in traces:
                trace.module.forward = partial(_watched, trace, runs[trace], trace.module.forward)
                stack.callback(delattr, trace.module, "forward")
            return runs, self.repeats()

    def repeats(self) -> bool:
        """Whether the model, as it is now, gives the outputs that it first gave."""
        outputs = self.run(nullcontext())
        return len(outputs) == len(self._expected) and all(map(_close, outputs, self._expected))

    def _note(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], _: Any) -> None:
        self.uses[id(module)] += 1
        if module not in self.calls:
            self.calls[module] = Arguments.of(module, args, kwargs)

    def run(self, context: AbstractContextManager[Any]) -> list[Tensor]:
        model = self._model
        args, kwargs = tree_map(partial(_own_copy, memo={id(it): it for it in model.modules()}), self._inputs)
        # A layer that can release its buffers holds constant weights in them.
        holders = [it for it in model.modules() if not hasattr(it, "release")]
        buffers = [(it, name, buffer.clone()) for it in holders for name, buffer in it.named_buffers(recurse=False)]
        gpus = {it.device for it in (*model.parameters(), *tree_leaves(self._inputs)) if getattr(it, "is_cuda", False)}
        with torch.random.fork_rng(gpus), torch.set_grad_enabled(model.training), context:
            outputs = model(*args, **kwargs)
        tensors = [it.detach().clone() for it in tree_leaves(outputs) if isinstance(it, Tensor)]
        for holder, name, saved in buffers:
            if (buffer := holder._buffers.get(name)) is not None:
                buffer.data = saved
        return tensors


def _own_copy(value: Any, memo: dict[int, Any]) -> Any:
    """A model may change any object that it is given, such as a cache of keys and values."""
    if isinstance(value, Tensor):
        return _copied(value)
    with suppress(Exception), _CopyingTensors():  # one that holds a lock or a file is passed as it is
        return copy.deepcopy(value, memo)
    return value


class _CopyingTensors(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """`deepcopy` alone refuses a tensor that autograd has recorded."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _copied(args[0]) if function is Tensor.__deepcopy__ else function(*args, **kwargs or {})


def _copied(tensor: Tensor) -> Tensor:
    """With the same strides, which `clone` keeps only for a dense tensor."""
    if tensor.layout != torch.strided:
        return tensor.detach().clone()
    copy = tensor.new_empty(0).set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )
    return copy.requires_grad_(tensor.requires_grad)


def _close(one: Tensor, other: Tensor) -> bool:
    """Loosely: a graph that missed a branch is far off, and PyTorch's kernels need not repeat exactly."""
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    one, other = one.to_dense().nan_to_num(0, 0, 0) * 1.0, other.to_dense().nan_to_num(0, 0, 0) * 1.0
    return not one.numel() or bool((one - other).abs().max() <= 0.02 * other.abs().max())


class _Counting(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, uses: Counter[int]) -> None:
        super().__init__()
        self._uses = uses

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if any(isinstance(it, Tensor) for it in tree_leaves(result)):  # asking for a dtype or a shape is no use
            self._uses.update(id(it) for it in tree_leaves((args, kwargs)) if isinstance(it, nn.Parameter))
        return result


def _watched(trace: Trace, runs: list[Run], forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    inputs = trace.arguments.inputs(args, kwargs)
    if inputs is None:
        return forward(*args, **kwargs)
    runs.append(Run())
    return _Watcher(trace, runs[-1]).run(*inputs)


def is_dense(value: object) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_nested  # type: ignore[attr-defined]


class _Watcher(fx.Interpreter):  # type: ignore[misc]
    def __init__(self, trace: Trace, run: Run) -> None:
        super().__init__(trace.module, graph=trace.graph)
        self._run = run

    def run_node(self, node: fx.Node) -> Any:
        read = [it for it in tree_leaves([self.env[each] for each in node.all_input_nodes]) if is_dense(it)]
        versions = [tensor._version for tensor in read]
        result = super().run_node(node)
        for tensor, version in zip(read, versions, strict=True):
            if tensor._version != version:
                self._run.writes[node].add(StorageWeakRef(tensor.untyped_storage()))
        if is_dense(result):
            storage = StorageWeakRef(result.untyped_storage())
            self._run.values[node] = Value(on_meta(result), result.device, result.requires_grad, storage)
        return result
