"""The part of `optimize` that traces: it serves convolutions, products written as functions, and training."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import fx, nn

from hiptune.torch import tallies
from hiptune.torch.choosing import Choices, Contest
from hiptune.torch.folding import has_weights_to_prepare, prepare_weights
from hiptune.torch.fusing import Site, find_sites
from hiptune.torch.lowering import Tokens, lower
from hiptune.torch.overriding import override
from hiptune.torch.rehearsal import Rehearsal, Run
from hiptune.torch.reporting import Layer
from hiptune.torch.tracing import Trace, Tracing, has_hooks

Runs = dict[Trace, list[Run]]


def prepare(model: nn.Module, rehearsal: Rehearsal) -> None:
    """Folds batch norms, and lays weights out as their images are."""
    if has_weights_to_prepare(model):
        prepare_weights(model, _traced(model, rehearsal)[1], rehearsal.uses)
        rehearsal.begin()


def _traced(model: nn.Module, rehearsal: Rehearsal, **limits: Collection[nn.Module]) -> tuple[Tracing, Runs]:
    tracing = Tracing(model, rehearsal.calls, True, **limits)
    with suppress(Exception):
        runs, faithful = rehearsal.watch(tracing.traces())
        if faithful:  # which it is not after `isinstance(x, Tensor)`, as that is false while tracing
            return tracing, runs
    tracing = Tracing(model, rehearsal.calls, False, **limits)
    tracing.untraced[""] = "its graphs gave other outputs, so each layer stands alone"
    return tracing, rehearsal.watch(tracing.traces())[0]


class Graphs:
    def __init__(
        self, model: nn.Module, rehearsal: Rehearsal, tokens: Tokens | None, **limits: Collection[nn.Module]
    ) -> None:
        """`limits` are those of `Tracing`."""
        tracing, runs = _traced(model, rehearsal, **limits)
        self.untraced = tracing.untraced
        # A call with other arguments runs the module's own code, so the layers within it get graphs of their own too.
        while inner := _within(tracing, runs):
            runs |= rehearsal.watch(inner)[0]
        self._sites = {
            trace: [(site, _contests(site, passes, model.training, tokens)) for site in sites]
            for trace, passes in runs.items()
            if (sites := [it for it in find_sites(trace.graph, passes, model.training) if _is_due(it, passes, tokens)])
        }

    @property
    def contests(self) -> list[Contest]:
        return [contest for sites in self._sites.values() for _, contests in sites for contest in contests]

    def install(self, chosen: Choices, prefix: str) -> Iterator[tuple[str, list[Layer], bool]]:
        """Gives each site's name, its choices, and whether it runs through our op."""
        for trace, sites in self._sites.items():
            found, lost = [], []
            for site, contests in sites:
                name, layers = site.name(trace), [chosen[contest.case] for contest in contests]
                if tuned := any(layer.choice == "hiptune" for layer in layers):
                    site.rewrite(prefix + name)
                    lost += [] if trace.has_options and site.is_inlined else [prefix + name]
                found.append((name, layers, tuned))
            if any(tuned for *_, tuned in found):
                _install(trace, lost)
            yield from reversed(found)


def _within(tracing: Tracing, runs: Runs) -> list[Trace]:
    if not any(trace.has_options and trace.inlined for trace in runs):
        return []
    known = {trace.module for trace in runs}
    traces = tracing.traces(without={trace.module for trace in runs if trace.has_options})
    return [trace for trace in traces if trace.module not in known]


def _is_due(site: Site, runs: Sequence[Run], tokens: Tokens | None) -> bool:
    """Attention's own products change shape with every prompt, so with `tokens` no kernel could serve them."""
    return not tokens or bool(site.operation.rank) or site.has_weights or site.call(runs[0]).b.ndim <= 2


def _contests(site: Site, runs: Sequence[Run], training: bool, tokens: Tokens | None) -> list[Contest]:
    found = {}
    for run in runs:
        out, forward = run.values[site.nodes[-1]], site.call(run)
        if not site.operation.fits(out.meta) or not lower(forward, False):
            return []
        for call in [forward, *(site.gradients(run) if training else ())]:
            if contest := Contest.of(call, out.device, tokens if site.has_weights else None):
                found[contest.case] = contest
    return list(found.values())


def _install(trace: Trace, lost: Sequence[str]) -> None:
    """`lost` are the sites that PyTorch runs whenever the graph cannot."""
    original, graph = type(trace.module).forward, type(fx.GraphModule(trace.module, trace.graph)).forward
    arguments, training, name = trace.arguments, trace.training, trace.name or "the model"

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        inputs = arguments.inputs(args, kwargs)
        if inputs is None or not (training is None or training == self.training):
            reason = f"The example did not call {name} with these arguments or in this mode."
        elif any([has_hooks(module) for module in self._hiptune_inlined]):  # noqa: C419
            reason = f"A hook was added within {name} after it was optimized."
        else:
            return graph(self, *inputs)
        for site in () if torch.compiler.is_compiling() else lost:  # counting would break the graph
            tallies.fall_back(site, reason)
        return original(self, *args, **kwargs)

    trace.module._hiptune_inlined = trace.inlined
    override(trace.module, forward)
