"""The part of `optimize` that serves a model's linear layers in `eval` mode, with no tracing."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from math import prod
from os.path import commonprefix

import torch
from torch import nn

from hiptune.torch import groups
from hiptune.torch.bound import Bound
from hiptune.torch.choosing import Choices, Contest
from hiptune.torch.grouping import Example, Plan, find_plans, linear_layers
from hiptune.torch.groups import Group, PlainGroup, QuantizedGroup
from hiptune.torch.lowering import Tokens
from hiptune.torch.observing import Observer
from hiptune.torch.quantized import QuantizedLinear
from hiptune.torch.rehearsal import Rehearsal
from hiptune.torch.reporting import Layer


class Linears:
    def __init__(self, model: nn.Module, rehearsal: Rehearsal, tokens: Tokens | None, prefix: str) -> None:
        self._names, self._prefix = {module: name for name, module in model.named_modules()}, prefix
        layers = [] if model.training else linear_layers(model)
        plans, copies = self._planned(model, rehearsal, layers) if layers else ({}, False)
        for layer in layers:  # the example may not reach every layer, but a range needs nothing from it
            if layer not in rehearsal.calls and (tokens or isinstance(layer, QuantizedLinear)):
                plans[Plan((layer,))] = []
        self.groups: dict[Plan, PlainGroup] = {}
        self._contests: dict[Plan, list[Contest]] = {}
        for plan, examples in plans.items():
            if isinstance(plan.members[0], QuantizedLinear):
                self.groups[plan] = group = QuantizedGroup(plan, *self._keys(plan), copies)
                group.prepare()
                group.bound.most_rows = max([1, *(prod(it.x.shape[:-1]) for it in examples)])
            else:
                self.groups[plan] = plain = PlainGroup(plan, *self._keys(plan), copies)
                found = [Contest.of(plain.call_on(it), it.device, tokens) for it in examples or [_unseen(plan)]]
                self._contests[plan] = list({it.case: it for it in found if it}.values())

    @property
    def contests(self) -> list[Contest]:
        return [contest for contests in self._contests.values() for contest in contests]

    @property
    def bounds(self) -> dict[Bound, str]:
        """Those of the quantized groups, with their names."""
        return {it.bound: self._name(plan) for plan, it in self.groups.items() if isinstance(it, QuantizedGroup)}

    @property
    def members(self) -> set[nn.Module]:
        return {layer for plan in self.groups for layer in plan.members}

    @property
    def owners(self) -> set[nn.Module]:
        return {plan.owner for plan in self.groups if plan.owner is not None}

    def install(self, chosen: Choices) -> Iterator[tuple[str, list[Layer], bool]]:
        """Gives each plain group's name, its choices, and whether it runs through our op."""
        kept = dict(self.groups)
        for plan, contests in self._contests.items():
            layers = [chosen[contest.case] for contest in contests]
            # One product beats several even where PyTorch is to compute it, unless a compiler could fuse its epilogue.
            joint = len(plan.members) > 1 and not plan.steps and any(layer.template for layer in layers)
            if joint or any(layer.choice == "hiptune" for layer in layers):
                kept[plan].prepare()
            else:
                del kept[plan]
            yield self._name(plan), layers, plan in kept
        groups.install(kept.items())

    def _planned(
        self, model: nn.Module, rehearsal: Rehearsal, layers: list[nn.Module]
    ) -> tuple[dict[Plan, list[Example]], bool]:
        """The boldest plans with which the model gives its outputs, and whether joint results have to be copied."""
        observer = Observer(set(layers))
        rehearsal.run(observer.watching(model))
        for epilogues, copies in product((True, False), (False, True)):
            plans = find_plans(observer.calls, epilogues)
            trial = [(plan, Group(plan, *self._keys(plan), copies)) for plan in plans if plan.owner is not None]
            with groups.install(trial), suppress(Exception):  # the model's own code may raise anything
                if not trial or rehearsal.repeats():
                    break
        return plans, copies

    def _keys(self, plan: Plan) -> tuple[str, str]:
        """Of its tally, and of its owner's scope."""
        return self._prefix + self._name(plan), self._prefix + self._names.get(plan.owner, "")

    def _name(self, plan: Plan) -> str:
        """Such as `attention.q+k+v`."""
        paths = [self._names[layer].split(".") for layer in plan.members]
        shared = commonprefix([path[:-1] for path in paths])  # noqa: RUF071, as these are lists
        return ".".join([*shared, "+".join(".".join(path[len(shared) :]) for path in paths)]) or "linear"


def _unseen(plan: Plan) -> Example:
    weight = plan.members[0].weight
    return Example(torch.empty(1, weight.shape[1], dtype=weight.dtype, device="meta"), weight.dtype, weight.device)
