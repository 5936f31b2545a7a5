"""Picks the winner: races the finalists and the stored best, then puts the fastest through every check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from hiptune.tuner.compiles import FINALISTS, Compiles, binaries_of
from hiptune.tuner.entry import Entry
from hiptune.tuner.rig import Runnable
from hiptune.tuner.sandbox import Failure, Sandbox

T = TypeVar("T")

REQUIRED_GAIN = 1.03  # over the stored best, so that noise never replaces it
_CONTENDER = 1.15  # times the fastest trial


@dataclass(frozen=True)
class Verdict:
    winner: Entry
    is_best: bool  # false if a stored best that may not answer keeps its place
    raced: Mapping[Entry, list[float]]  # everyone's samples

    @property
    def samples(self) -> list[float]:
        return self.raced[self.winner]


def run_final(
    sandbox: Sandbox,
    compiles: Compiles,
    leaders: Sequence[Entry],
    incumbent: Entry | None,
    may_answer: bool,
    defaults: Sequence[Entry] = (),
) -> Verdict | None:
    """An entry that fails on the way has that recorded, and the next one takes its place.

    The default of the leader's template races too, so that the gain over it is measured under equal conditions.
    """
    while standing := [entry for entry in leaders if not entry.failure]:
        finalists = [entry for entry in standing[:FINALISTS] if entry.time_us <= _CONTENDER * standing[0].time_us]
        finalists += [
            entry
            for entry in set(defaults).intersection(standing).difference(finalists)
            if entry.candidate.template is standing[0].candidate.template
        ]
        rival = incumbent if incumbent and not incumbent.failure else None
        samples = timed_together([*finalists, *([rival] if rival else [])], sandbox.race)
        for entry in sorted(
            (entry for entry in finalists if entry in samples), key=lambda entry: median(samples[entry])
        ):
            beaten = rival in samples and median(samples[rival]) < REQUIRED_GAIN * median(samples[entry])
            if rival and beaten and may_answer:
                return Verdict(rival, is_best=True, raced=samples)
            try:
                entry.binaries = binaries_of(compiles.whole(entry.candidate.program))
                sandbox.confirm(entry.runnable)
            except Failure as failure:
                entry.failure = failure
                compiles.prepare_finalists(standing)
            else:
                return Verdict(entry, is_best=not beaten, raced=samples)
    return None


def timed_together(entries: Sequence[Entry], timer: Callable[[list[Runnable], float], Sequence[T]]) -> dict[Entry, T]:
    """`timer` takes them and an expected time, and gives each one's samples. An entry that fails has that recorded."""
    try:
        samples = timer([entry.runnable for entry in entries], entries[0].time_us)
    except Failure as failure:
        if len(entries) > 1:  # one of them is at fault: each runs alone to show which
            return {entry: times for alone in entries for entry, times in timed_together([alone], timer).items()}
        entries[0].failure = failure
        return {}
    return dict(zip(entries, samples, strict=True))
