"""Counts each layer's calls while a model runs: those on a tuned kernel, and why the others fell back."""

import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import torch

from hiptune.model.problem import Problem

Miss = tuple[Problem, torch.device]

EXPORTED = "An exported program holds no kernels, and its model was not optimized in this process."
_MOST_KEPT = 64  # reasons and misses of one layer, since a server may see new shapes for ever


class FallbackWarning(UserWarning):
    """PyTorch runs something for which there is no tuned kernel."""


@dataclass
class Tally:
    tuned: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    misses: dict[Miss, None] = field(default_factory=dict)


# By site: the number of a call of `optimize`, a colon and a layer's name. Being text, it can be an op's argument.
tallies: defaultdict[str, Tally] = defaultdict(Tally)
_warned = False


def count(site: str, reason: str, miss: Miss | None = None) -> None:
    """Of a call that PyTorch runs. `reason` is a sentence."""
    tally = tallies[site]
    known = reason in tally.reasons or len(tally.reasons) < _MOST_KEPT
    tally.reasons[reason if known else "There were other reasons, too many to list."] += 1
    if miss and len(tally.misses) < _MOST_KEPT:
        tally.misses[miss] = None


def fall_back(site: str, reason: str, miss: Miss | None = None) -> None:
    """Counts it, and warns of the first after an `optimize`."""
    global _warned
    count(site, reason, miss)
    if not _warned:
        _warned = True
        what = f"hiptune has no kernel for a call of {site.partition(':')[2] or 'the model'}, so PyTorch runs it."
        warnings.warn(f"{what} {reason} Further fallbacks are only counted.", FallbackWarning, stacklevel=2)


def warn_again() -> None:
    global _warned
    _warned = False


def outside(tokens: tuple[int, int]) -> str:
    return f"The number of rows is outside the tuned range of {tokens[0]} to {tokens[1]}."
