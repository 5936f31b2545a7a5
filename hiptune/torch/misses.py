"""Tells the service which problems a running model had no kernel for."""

from collections import defaultdict
from contextlib import ExitStack

from torch import nn

from hiptune.client.client import Client
from hiptune.model.problem import Problem
from hiptune.torch.fetching import opened
from hiptune.torch.reporting import tallies_of


def send_misses(model: nn.Module, client: Client | None = None) -> list[Problem]:
    """Looks up the problems that fell back since the last call, and gives those that the service counted as misses."""
    found, missed = defaultdict(dict), []  # type: ignore[var-annotated]
    sent = [(tally, miss) for tally in tallies_of(model).values() for miss in list(tally.misses)]
    for _, (problem, device) in sent:
        found[opened(device).info.key][problem] = None
    with ExitStack() as stack:
        client = client or stack.enter_context(Client())
        for key, problems in found.items():
            results = client.best_many(problems, device=key)
            missed += [problem for problem, result in zip(problems, results, strict=True) if result is None]
    for tally, miss in sent:
        tally.misses.pop(miss, None)
    return missed
