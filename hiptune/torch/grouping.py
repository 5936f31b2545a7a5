"""Decides, from what a model did on the example, which linear layers make one product and what its epilogue has."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hiptune.torch.observing import Flow, Seen, Use
from hiptune.torch.operation import ACTIVATIONS
from hiptune.torch.quantized import QuantizedLinear
from hiptune.torch.tracing import has_hooks

_ALIGNMENT = 16  # bytes, at which each layer's part of a joint result must start for the kernels that read it


@dataclass(frozen=True)
class Plan:
    """`members` read one input. `steps` is a sum, an activation or both in that order, or an activation and a gate."""

    members: tuple[nn.Module, ...]
    steps: tuple[str, ...] = ()
    owner: nn.Module | None = None  # within one call of which all this happens
    crossed: frozenset[nn.Module] = field(default_factory=frozenset)  # those that take or give a `Pending`


class Example(NamedTuple):
    """One call of a plan's product."""

    x: Tensor  # on meta, as is the addend
    dtype: torch.dtype  # which autocast may have given it
    device: torch.device
    addend: Tensor | None = None

    @classmethod
    def of(cls, seen: Seen, addend: Tensor | None = None) -> "Example":
        return cls(seen.x, seen.flow.dtype, seen.device, addend)


def linear_layers(model: nn.Module) -> list[nn.Module]:
    """Those that are known to compute nothing else."""
    return [
        it
        for it in model.modules()
        if "forward" not in vars(it)
        and (type(it) is QuantizedLinear or (type(it) is nn.Linear and type(it.weight) is nn.Parameter))
    ]


def find_plans(calls: Sequence[Seen], epilogues: bool) -> dict[Plan, list[Example]]:
    """Each layer that was called is in one plan. It stands alone unless all of its calls agree."""
    found: defaultdict[Plan, list[Example]] = defaultdict(list)
    taken: set[Flow] = set()
    for plan, example, flows in _with_epilogues(calls) if epilogues else ():
        found[plan].append(example)
        taken.update(flows)
    for plan, example in _side_by_side([it for it in calls if it.flow not in taken]):
        found[plan].append(example)
    counts = Counter(it.layer for it in calls)
    # One tensor cannot lie in two places, so layers that share their weights are not joined.
    holders = Counter(id(tensor) for layer in counts for tensor in layer.parameters())
    plans = {
        plan: examples
        for plan, examples in found.items()
        if all(counts[layer] == len(examples) for layer in plan.members)
        and len(set(plan.members)) == len(plan.members)
        and (len(plan.members) == 1 or all(holders[id(it)] == 1 for layer in plan.members for it in layer.parameters()))
    }
    planned = {layer for plan in plans for layer in plan.members}
    for seen in calls:
        if seen.layer not in planned:
            plans.setdefault(Plan((seen.layer,)), []).append(Example.of(seen))
    return plans


def _with_epilogues(calls: Sequence[Seen]) -> Iterator[tuple[Plan, Example, list[Flow]]]:
    ups = {use.event: it for it in calls if (use := _only_use(it.flow, ["gate"]))}
    summed: set[object] = set()
    for seen in reversed(calls):  # of two layers whose results are added, the later one takes the sum
        together, flow = [seen], seen.flow
        flows: list[Flow] = []
        uses: list[Use] = []
        for kinds in (["sum"], ACTIVATIONS):
            if (use := _only_use(flow, kinds)) and use.result and use.event not in summed:
                flows, uses, flow = [*flows, flow], [*uses, use], use.result
        addend = uses[0].addend if uses else None
        gate = _only_use(flow, ["gate"]) if uses and addend is None else None
        if gate and (up := ups.get(gate.event)) and _kind(up) == _kind(seen) and up.flow.shape == seen.flow.shape:
            together, flows, uses = [seen, up], [*flows, flow, up.flow], [*uses, gate]
        if uses and (scope := _scope(flows)):
            summed.add(uses[0].event)
            steps = tuple(use.step.kind for use in uses if use.step)
            plan = Plan(tuple(it.layer for it in together), steps, *scope)
            yield plan, Example.of(seen, addend), [it.flow for it in together]


def _only_use(flow: Flow, kinds: Collection[str]) -> Use | None:
    if len(flow.uses) != 1 or flow.escaped:
        return None
    return flow.uses[0] if flow.uses[0].step and flow.uses[0].step.kind in kinds else None


def _scope(flows: Sequence[Flow]) -> tuple[nn.Module, frozenset[nn.Module]] | None:
    """The innermost module that these values never leave, and those within it that they pass. A hook must see none."""
    stacks = [stack for flow in flows for stack in flow.visited]
    depth = sum(len(set(calls)) == 1 for calls in zip(*stacks, strict=False))
    crossed = frozenset(module for stack in stacks for module, _ in stack[depth:])
    if not depth or "forward" in vars(owner := stacks[0][depth - 1][0]) or any(map(has_hooks, crossed)):
        return None
    return owner, crossed


def _side_by_side(calls: Sequence[Seen]) -> Iterator[tuple[Plan, Example]]:
    readers = defaultdict(list)
    for seen in calls:
        aligned = seen.layer.out_features * seen.flow.dtype.itemsize % _ALIGNMENT == 0
        if aligned and seen.caller and "forward" not in vars(seen.caller[-1][0]):
            readers[_kind(seen)].append(seen)
    for together in readers.values():
        if len(together) > 1:
            yield Plan(tuple(it.layer for it in together), (), together[0].caller[-1][0]), Example.of(together[0])


def _kind(seen: Seen) -> tuple[object, ...]:
    """Equal for calls that can be one."""
    layer = seen.layer
    form = (*layer.weights.fields.items(),) if isinstance(layer, QuantizedLinear) else layer.weight.dtype
    return (seen.source, seen.caller, seen.flow.dtype, seen.flow.modes, form, layer.bias is None)
