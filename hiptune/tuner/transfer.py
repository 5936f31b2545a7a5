"""Carries what the search of one problem found over to a similar problem.

A winner's own config often suits another shape badly: its tiles leave a last wave nearly empty, or its splits no
longer fill the device. The estimates know about that. What they miss, such as how well a tile compiles, is much
the same for both shapes. So the neighbour's trials correct the new shape's estimates.
"""

from collections import defaultdict

import numpy as np

from hiptune.kernels import registry
from hiptune.kernels.space import Column, Space
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.plan import Config
from hiptune.model.problem import Problem, Tokens, span_of
from hiptune.model.result import Result, Span
from hiptune.model.task import Neighbour
from hiptune.tuner.bands import bands
from hiptune.tuner.surrogate import Surrogate

_CONTENDER = 1.5  # times the neighbour's best, within which a template is worth a look
_MOST_TRIALS = 96  # of a template, the fastest first
_CAUTION = 1.0  # standard deviations, which favour configs like those that were measured


def guesses(problem: Problem, device: DeviceInfo, neighbour: Neighbour, count: int) -> list[tuple[str, Config]]:
    """The templates and configs that should be fastest, the best first."""
    tuned, best = neighbour.result.problem, winner(problem, neighbour)
    if isinstance(best, Span) and isinstance(tuned, Tokens):  # only the band of the nearest count has a bearing
        upwards = bands(tuned)[::-1]
        tuned = next((band for band in upwards if _tokens(problem) <= band.m), upwards[-1])
    span = span_of(tuned)
    times = [(it.time_us, it.template, it.config) for it in neighbour.trials if it.time_us and it.span == span]
    if not times:  # of a lone config, the time hardly matters
        times = [(best.timing.median_us if best.timing else 1.0, best.template, best.config)]
    return guesses_from(problem, device, tuned, times, count)


def winner(problem: Problem, neighbour: Neighbour) -> Result | Span:
    """Of a range, the span that is nearest to the problem's count of tokens."""
    return neighbour.result.nearest_span(_tokens(problem)) if neighbour.result.spans else neighbour.result


def _tokens(problem: Problem) -> int:
    return problem.m if isinstance(problem, Tokens) else 0


def guesses_from(
    problem: Problem, device: DeviceInfo, tuned: Problem, times: list[tuple[float, str, Config]], count: int
) -> list[tuple[str, Config]]:
    """`times` are those of templates and configs on the `tuned` problem."""
    ranked: list[tuple[float, str, Config]] = []
    for name, own in _contenders(times).items():
        old, new = (_space(it, device, name) for it in (tuned, problem))
        if old and new:
            expected = _expected_log_us(old, new, own)
            ranked += [(expected[index], name, new.config(index)) for index in np.argsort(expected)[:count].tolist()]
    return [(name, config) for _, name, config in sorted(ranked, key=lambda guess: guess[0])[:count]]


def _contenders(times: list[tuple[float, str, Config]]) -> dict[str, list[tuple[float, Config]]]:
    by_template = defaultdict(list)
    for time_us, name, config in sorted(times, key=lambda trial: trial[0]):
        by_template[name].append((time_us, config))
    limit = _CONTENDER * min(time_us for time_us, _, _ in times)
    return {name: found[:_MOST_TRIALS] for name, found in by_template.items() if found[0][0] <= limit}


def _space(problem: Problem, device: DeviceInfo, name: str) -> Space | None:
    try:
        (space,) = registry.spaces(problem, device, [name]).values()
    except HiptuneError:  # the template is gone, or does not serve this problem
        return None
    return space


def _expected_log_us(old: Space, new: Space, times: list[tuple[float, Config]]) -> Column:
    """One model holds the new space and the measured part of the old, scaled to the new problem's size."""
    measured = {index: time_us for time_us, config in times if (index := old.find(config)) is not None}
    rows, scale = list(measured), new.estimate_us[0] / old.estimate_us[0]
    joint = Space(
        new.parameters,
        np.concatenate([new.values, old.values[rows]]),
        np.concatenate([new.estimate_us, scale * old.estimate_us[rows]]),
        np.concatenate([new.traits, old.traits[rows]]),
    )
    model = Surrogate(joint)
    for place, time_us in enumerate(measured.values(), start=len(new)):
        model.start(place)
        model.finish(place, scale * time_us)
    return model.log_us(_CAUTION)[: len(new)]
