"""How a search starts: from what earlier searches measured, the defaults, and the neighbours' winners."""

from collections.abc import Sequence
from math import inf

from hiptune.kernels.registry import Spaces
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Config
from hiptune.model.problem import span_of
from hiptune.model.result import Trial
from hiptune.model.task import Task
from hiptune.tuner import transfer
from hiptune.tuner.compiles import FINALISTS
from hiptune.tuner.sampler import Pick, ValidSetSampler
from hiptune.tuner.samplers import SAMPLERS

_GUESSES = 3  # from the nearest neighbour's trials
_MOST_LEARNED = 160  # earlier trials that a model takes in, the fastest first
_PASSING_FAULTS = ("timeout", "crashed", "compile_error")  # which a busy or stopping machine may have caused


def reusable_trials(task: Task, device: DeviceInfo, spaces: Spaces) -> list[Trial]:
    """The last word on each config under today's template and compiler, the fastest first."""
    hashes = {template.name: template.sha256 for template in spaces}
    last = {
        (trial.template, *sorted(trial.config.items())): trial
        for trial in task.earlier
        if trial.template_sha256 == hashes.get(trial.template) and trial.compiler == device.compiler
        if trial.span == span_of(task.problem)
    }
    lasting = (trial for trial in last.values() if trial.outcome not in _PASSING_FAULTS)
    return sorted(lasting, key=lambda trial: trial.time_us or inf)


def opened_sampler(
    task: Task, device: DeviceInfo, spaces: Spaces, earlier: list[Trial], openings: Sequence[tuple[str, Config]] = ()
) -> ValidSetSampler:
    """The fastest earlier trials run again, since only a binary that was verified just now may win."""
    options = task.options
    sampler = SAMPLERS[options.sampler]({template.name: space for template, space in spaces.items()}, options.seed)
    rerun: list[Pick | None] = []
    for rank, trial in enumerate(earlier):
        pick = sampler.find(trial.template, trial.config)
        if pick and trial.time_us and len(rerun) < FINALISTS:
            rerun.append(pick)
        elif pick:
            sampler.remember(pick, trial.time_us, learn=rank < _MOST_LEARNED)

    known = [(task.incumbent.result.template, task.incumbent.result.config)] if task.incumbent else []
    known += openings
    for neighbour in task.neighbours[:1]:
        known += transfer.guesses(task.problem, device, neighbour, _GUESSES)
    known += [(it.template, it.config) for it in (transfer.winner(task.problem, near) for near in task.neighbours)]
    before = task.incumbent and task.incumbent.result.search and task.incumbent.result.search.known_templates
    newer = [(template.name, 0) for template in spaces if before and template.name not in before]
    sampler.open_with(newer)
    # Each is followed by its template's default, so that even a short search measures the gain over that.
    for pick in filter(None, [*rerun, *(sampler.find(*guess) for guess in known)]):
        sampler.open_with([pick, (pick[0], 0)])
    sampler.open_with((template.name, 0) for template in spaces)
    return sampler
