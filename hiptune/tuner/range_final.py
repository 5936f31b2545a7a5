"""Picks a band's winners: times its best candidates at each step, and verifies those that win a run of steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from math import log
from statistics import median

from hiptune.model.problem import Tokens
from hiptune.tuner.bands import step_ends
from hiptune.tuner.compiles import FINALISTS, Compiles, binaries_of
from hiptune.tuner.counts import verified_counts
from hiptune.tuner.entry import Entry
from hiptune.tuner.final import REQUIRED_GAIN, timed_together
from hiptune.tuner.rig import Runnable
from hiptune.tuner.sandbox import Failure, Sandbox

_CONTENDERS = 12
_CONTENDER = 1.35  # times the fastest trial

Samples = dict[int, list[float]]  # with the count at the end of each step


@dataclass(frozen=True)
class Win:
    entry: Entry
    m_min: int
    samples: Samples

    @property
    def m(self) -> int:
        return max(self.samples)


def band_final(
    sandbox: Sandbox,
    compiles: Compiles,
    band: Tokens,
    leaders: Sequence[Entry],
    invited: Sequence[Entry],
    above: Sequence[Win],
) -> list[Win]:
    """The wins cover the band in order, unless every entry fails. `above` are those of the bands of more tokens.

    The `invited` leaders contend however slow their trials were. All wins are verified with the weights that the
    range's last win packs.
    """
    while standing := [entry for entry in leaders if not entry.failure]:
        contenders = dict.fromkeys([*_contenders(standing), *(entry for entry in invited if not entry.failure)])
        if not (samples := timed_together(list(contenders), partial(_survey, sandbox, step_ends(*band.ends)))):
            continue
        wins = _wins(samples, band.ends[0], above[0].entry if above else None)
        if _verified(sandbox, compiles, wins, binder=(above or wins)[-1].entry):
            return wins
        compiles.prepare_finalists(standing)
    return []


def _contenders(standing: Sequence[Entry]) -> list[Entry]:
    """The fastest few, and the fastest for each other way of giving rows to blocks, which suits other counts."""
    near = [entry for entry in standing if entry.time_us <= _CONTENDER * standing[0].time_us]
    ways: dict[object, Entry] = {}
    for entry in near:
        rules = (launch.by_m for launch in entry.candidate.program.plan.launches)
        ways.setdefault((entry.candidate.template, *rules), entry)
    return list(dict.fromkeys([*near[:FINALISTS], *ways.values()]))[:_CONTENDERS]


def _survey(sandbox: Sandbox, counts: Sequence[int], runnables: list[Runnable], expected_us: float) -> list[Samples]:
    survey = sandbox.survey(runnables, counts, expected_us)
    return [{m: survey[m][place] for m in counts} for place in range(len(runnables))]


def _wins(samples: Mapping[Entry, Samples], m_min: int, above: Entry | None) -> list[Win]:
    """The least sum of the times' logarithms, where each change of kernel must pay for itself, as noise does not."""
    counts, change = list(next(iter(samples.values()))), log(REQUIRED_GAIN)
    source = above and above.candidate.program.source
    # For each entry, the cheapest choices from the last step down to this one that end with it.
    paths: dict[Entry, tuple[float, list[Entry]]] = {
        entry: (change * (entry.candidate.program.source != source), []) for entry in samples
    }
    for m in reversed(counts):
        least, chosen = min(paths.values(), key=lambda path: path[0])
        for entry, own in paths.items():
            cost, before = own if own[0] <= least + change else (least + change, chosen)
            paths[entry] = cost + log(median(samples[entry][m])), [entry, *before]
    winners = dict(zip(counts, min(paths.values(), key=lambda path: path[0])[1], strict=True))
    wins: list[Win] = []
    for entry, run in groupby(counts, winners.__getitem__):
        wins.append(Win(entry, wins[-1].m + 1 if wins else m_min, {m: samples[entry][m] for m in run}))
    return wins


def _verified(sandbox: Sandbox, compiles: Compiles, wins: Sequence[Win], binder: Entry) -> bool:
    """The first entry to fail has that recorded."""
    counts: dict[Entry, list[int]] = {}
    for win in reversed(wins):  # so that a fault in binding is found in the entry that has it
        counts.setdefault(win.entry, []).extend(verified_counts(win.m_min, win.m))
    wholes = {entry: compiles.whole(entry.candidate.program) for entry in counts}
    for integers in (True, False):
        for entry in counts:
            try:
                entry.binaries = binaries_of(wholes[entry])
                sandbox.verify(_with_binding(entry.runnable, binder.runnable), integers, counts[entry])
            except Failure as failure:
                entry.failure = failure
                return False
    return True


def _with_binding(runnable: Runnable, binder: Runnable) -> Runnable:
    """With the other's launches that bind in place of its own."""
    own, other = (zip(it.binaries, it.plan.launches, strict=True) for it in (runnable, binder))
    binaries, launches = zip(*(it for it in other if it[1].binds), *(it for it in own if not it[1].binds), strict=True)
    return replace(runnable, binaries=binaries, plan=runnable.plan.model_copy(update={"launches": launches}))
