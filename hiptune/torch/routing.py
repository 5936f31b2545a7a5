"""Sends each call to its tuned kernel, or to PyTorch. This is the hot path."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hiptune.client.kernel import Kernel, unchecked
from hiptune.model.plan import OUT
from hiptune.model.problem import Problem, as_range
from hiptune.torch import tallies
from hiptune.torch.lowering import Lowered, Tokens, allows_tf32, lower, uses_tf32
from hiptune.torch.operation import Call, Operation, parse

Case = tuple[Lowered, torch.device]
Route = Callable[[Tensor, Tensor, Tensor | None, Tensor | None, str], Tensor]

_MOST_ROUTES = 16384  # a server may see new shapes for ever
_SLOWER = "PyTorch's kernel was timed as faster"


class _Range(NamedTuple):
    kernel: Kernel
    slower: frozenset[Tokens]  # the spans in which PyTorch is to run


_choices: dict[Case, Kernel | None] = {}  # None where PyTorch is to run
_ranges: dict[Tokens, dict[tuple[Problem, torch.device], _Range]] = {}
_routes: dict[tuple[Any, ...], Route] = {}
_tallies = tallies.tallies


def install(choices: Mapping[Case, Kernel | None]) -> None:
    _choices.update({case: kernel or _choices.get(case) for case, kernel in choices.items()})  # models share them
    _routes.clear()
    tallies.warn_again()


def install_range(case: Case, tokens: Tokens, kernel: Kernel, slower: frozenset[Tokens]) -> None:
    known, key = _ranges.setdefault(tokens, {}), (case[0].problem, case[1])
    known[key] = _Range(kernel, slower & known[key].slower if key in known else slower)
    _routes.clear()


def dispatch(a: Tensor, b: Tensor, bias: Tensor | None, addend: Tensor | None, text: str, site: str = "") -> Tensor:
    dtype = a.dtype
    key = (
        text, dtype is torch.float32 and allows_tf32(parse(text)),
        dtype, a.device, a.shape, a.stride(),
        b.dtype, b.device, b.shape, b.stride(),
        bias is None or (bias.dtype, bias.device, bias.shape, bias.stride()),
        addend is None or (addend.dtype, addend.device, addend.shape, addend.stride()),
    )  # fmt: skip
    route = _routes.get(key)
    if route is None:
        if len(_routes) >= _MOST_ROUTES:
            _routes.clear()
        route = _routes[key] = _route(Call(parse(text), a, b, bias, addend))
    return route(a, b, bias, addend, site)


def fall_back(call: Call, site: str, reason: str = "", miss: tallies.Miss | None = None) -> Tensor:
    out = call.operation.laid_out(call.in_pytorch())
    tallies.fall_back(site, (reason or _untuned(call)) if _choices or _ranges else tallies.EXPORTED, miss)
    return out


def _untuned(call: Call) -> str:
    operation, dtype, device = call.operation, call.a.dtype, call.a.device
    name = f"{operation.kind} convolution" if operation.rank else operation.kind
    tf32 = ", with TF32," if uses_tf32(operation, dtype, device) else ""
    shapes = ", ".join(f"{list(tensor.shape)}" for tensor in call.tensors)
    strides = f" and first strides {call.a.stride()}" if call.a.layout == torch.strided else ""
    return f"Nothing was tuned for a {name} of {dtype}{tf32} on {device} with shapes {shapes}{strides}."


def _route(call: Call) -> Route:
    operation, device = call.operation, call.a.device
    tf32, rows = uses_tf32(operation, call.a.dtype, device), prod(call.a.shape[:-1])
    exact, reason = lower(call, tf32), ""
    if exact and (kernel := _choices.get((exact, device))):
        return kernel_route(call, exact, kernel)
    slower = f"{_SLOWER}." if exact and (exact, device) in _choices else None
    for tokens, known in _ranges.items():
        if not (lowered := lower(call, tf32, tokens)) or not (found := known.get((lowered.problem, device))):
            continue
        if not tokens[0] <= rows <= tokens[1]:
            reason = tallies.outside(tokens)
        elif lost := [span for span in found.slower if span[0] <= rows <= span[1]]:
            slower = f"{_SLOWER} for {lost[0][0]} to {lost[0][1]} rows."
        else:
            return kernel_route(call, lowered, found.kernel)
    reason = reason or _untuned(call)

    def in_pytorch(a: Tensor, b: Tensor, bias: Tensor | None, addend: Tensor | None, site: str) -> Tensor:
        call = Call(operation, a, b, bias, addend)
        if slower is None:
            return fall_back(call, site, reason, exact and (exact.problem, device))
        tallies.count(site, slower)
        return operation.laid_out(call.in_pytorch())

    return in_pytorch


def kernel_route(call: Call, lowered: Lowered, kernel: Kernel) -> Route:
    """Serves calls whose tensors have the dtypes, devices and layouts of this one's."""
    operation, shape = call.operation, call.shape
    framework, launch = unchecked(kernel, call.a)
    rows = [prod(shape[:-1])] if as_range(lowered.problem) else []
    empty = framework.allocator(shape, operation.strides(shape), call.a.dtype)
    first, second, *terms = (operand.name for operand in kernel.result.operands[:-1])
    alignment = max(operand.alignment for operand in kernel.result.operands)

    def run(a: Tensor, b: Tensor, bias: Tensor | None, addend: Tensor | None, site: str) -> Tensor:
        addresses = {first: a.data_ptr(), second: b.data_ptr()}
        if bias is not None:
            addresses[terms[0]] = bias.data_ptr()
        if addend is not None:
            addresses[terms[-1]] = addend.data_ptr()
        for address in addresses.values():
            if address % alignment:
                reason = f"An operand's address is not a multiple of {alignment} bytes."
                return fall_back(Call(operation, a, b, bias, addend), site, reason)
        out = empty()
        addresses[OUT] = out.data_ptr()
        launch(addresses, *rows)
        _tallies[site].tuned += 1
        return out

    def run_on_copies(a: Tensor, b: Tensor, bias: Tensor | None, addend: Tensor | None, site: str) -> Tensor:
        shapes = iter(lowered.copies)
        a, b, bias, addend = (it if it is None else _dense(operation, it, next(shapes)) for it in (a, b, bias, addend))
        return run(a, b, bias, addend, site)

    return run_on_copies if any(lowered.copies) else run


def _dense(operation: Operation, tensor: Tensor, shape: tuple[int, ...] | None) -> Tensor:
    return tensor if shape is None else operation.laid_out(tensor.expand(shape))
