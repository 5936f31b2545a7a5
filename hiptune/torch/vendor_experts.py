"""A layer of experts as PyTorch's users compose it: sort the tokens, multiply, gate, multiply, and add up."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from hiptune.model.moe import Moe
from hiptune.torch.operation import ACTIVATIONS, gate

# Takes rows that are sorted by expert, and the first row of each expert, followed by the end of the last.
GroupedProduct = Callable[[Tensor, Tensor], Tensor]


def grouped_mm(weights: Tensor) -> GroupedProduct:
    return lambda rows, starts: torch._grouped_mm(rows, weights.mT, starts[1:])


def composed(
    problem: Moe, operands: Mapping[str, Tensor], up: GroupedProduct, down: GroupedProduct, compiled: bool
) -> Callable[[], Tensor]:
    """Every index must be an expert's. If `compiled`, so is each step between the products."""
    steps: list[Callable[..., Any]] = [_sorted, gate, _weighted_sum]
    sort, activate, add_up = map(compiled_step, steps) if compiled else steps

    def layer() -> Tensor:
        rows, starts, places = sort(operands["x"], operands["indices"], problem.experts)
        hidden = activate(up(rows, starts), ACTIVATIONS[problem.activation])
        return add_up(down(hidden, starts), places, operands["routing"])

    return layer


@cache
def compiled_step(step: Callable[..., Any]) -> Callable[..., Any]:
    import torch._dynamo

    torch._dynamo.config.recompile_limit = 256  # one for each problem of a benchmark
    compiled: Callable[..., Any] = torch.compile(step, dynamic=False, fullgraph=True)
    return compiled


def _sorted(x: Tensor, indices: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    chosen, order = indices.flatten().sort()
    starts = torch.searchsorted(chosen, torch.arange(experts + 1, dtype=chosen.dtype, device=x.device), out_int32=True)
    places = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
    return x[order // indices.shape[1]], starts, places.view_as(indices)


def _weighted_sum(outputs: Tensor, places: Tensor, routing: Tensor) -> Tensor:
    return (outputs[places] * routing[..., None]).sum(1).to(outputs.dtype)
