"""How the example called a module, and so which later calls its graph holds for."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hiptune.torch.operation import TRANSPOSED_CONVOLUTIONS

_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.device)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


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
        if type(module) in _TRANSPOSED and len(args) + len(kwargs) > 1:
            return Sized(("input",), 1, 1, (), ((0, Tensor),), module, _implied(module, *args, **kwargs)[1])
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

    def call(self, module: nn.Module, inputs: Sequence[Any]) -> Any:
        """What the graph is to compute."""
        given = dict(self.constants) | {at: value for (at, _), value in zip(self.variables, inputs, strict=True)}
        named = {self.names[at]: value for at, value in sorted(given.items()) if at >= self.passed}
        return type(module).forward(module, *(given[at] for at in range(self.passed)), **named)


@dataclass(frozen=True)
class Sized(Arguments):
    """Those of a transposed convolution with an `output_size`. Its graph holds for the padding that this implies."""

    layer: nn.Module
    output_padding: tuple[int, ...]

    def inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any] | None:
        x, padding = _implied(self.layer, *args, **kwargs)
        return [x] if padding == self.output_padding else None

    def call(self, module: nn.Module, inputs: Sequence[Any]) -> Any:
        settings = (module.stride, module.padding, self.output_padding, module.groups, module.dilation)
        return TRANSPOSED_CONVOLUTIONS[len(module.stride) - 1](*inputs, module.weight, module.bias, *settings)


def _implied(layer: nn.Module, input: Tensor, output_size: Any = None) -> tuple[Tensor, tuple[int, ...]]:
    window = (layer.stride, layer.padding, layer.kernel_size, len(layer.stride), layer.dilation)
    return input, tuple(layer._output_padding(input, output_size, *window))
