"""Tunes one problem after another on one device."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from math import inf
from statistics import median

from threadpoolctl import threadpool_limits

from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels import registry
from hiptune.kernels.registry import Spaces
from hiptune.model import result
from hiptune.model.device import DeviceInfo
from hiptune.model.problem import Tokens, as_range
from hiptune.model.result import Trial
from hiptune.model.source import SOURCE
from hiptune.model.task import Artifact, Progress, Report, Task
from hiptune.tuner import answers
from hiptune.tuner.check import stored_candidate
from hiptune.tuner.compiles import binaries_of
from hiptune.tuner.entry import Entry
from hiptune.tuner.final import REQUIRED_GAIN, Verdict, run_final
from hiptune.tuner.given import Given
from hiptune.tuner.range_search import RangeSearch
from hiptune.tuner.sandbox import PATIENCE_SECONDS, Failure, Sandbox
from hiptune.tuner.search import Search
from hiptune.tuner.verifier_source import verifier_source


class Tuner:
    """Its compilers and its sandbox stay warm between problems."""

    def __init__(self, device: DeviceInfo, ordinal: int = 0, patience: float = PATIENCE_SECONDS) -> None:
        self._device = device
        self._sandbox = Sandbox(device, ordinal, patience)
        self._pool = CompilePool(device.backend, device.target)

    def close(self) -> None:
        self._pool.close()
        self._sandbox.close()

    def tune(
        self,
        task: Task,
        on_progress: Callable[[Progress], None] = lambda progress: None,
        cancelled: threading.Event | None = None,
        spaces: Spaces | None = None,
        on_trial: Callable[[Trial], None] = lambda trial: None,
        given: Given | None = None,
    ) -> Report:
        """Search `spaces`, or else those of the registered templates that the task allows.

        Candidates are judged by the `given` arrays, or else by the reference of the op.
        """
        started, cancelled = time.monotonic(), cancelled or threading.Event()
        try:
            # The sampler's matrices are small, and threads for them would fight the compilers for the cores.
            with threadpool_limits(1):
                if whole := as_range(task.problem):
                    ranged = RangeSearch(task, whole, self._device, spaces, self._pool, self._sandbox, on_trial)
                    return self._run_range(task, whole, ranged, on_progress, cancelled)
                verifier = self._pool.submit(given.source if given else verifier_source(task.problem))
                spaces = spaces or registry.spaces(task.problem, self._device, task.options.templates)
                search = Search(task, self._device, spaces, self._pool, self._sandbox, started, on_trial)
                search.compile_ahead()
                self._sandbox.load(task.problem, verifier.result(), given)
                return self._run(task, search, spaces, on_progress, cancelled)
        finally:
            self._pool.abandon()
            self._sandbox.unload()

    def _run(
        self,
        task: Task,
        search: Search,
        spaces: Spaces,
        on_progress: Callable[[Progress], None],
        cancelled: threading.Event,
    ) -> Report:
        while True:
            search.run(on_progress, cancelled)
            incumbent = self._incumbent_entry(task) if search.leaders else None
            may_answer = incumbent is not None and incumbent.candidate.template in spaces
            defaults = [it for it in search.leaders if it.candidate.config == spaces[it.candidate.template].config(0)]
            verdict = run_final(self._sandbox, search.compiles, search.leaders, incumbent, may_answer, defaults)
            if verdict or cancelled.is_set() or not search.can_go_on:
                break
        trials = tuple(entry.trial(self._device) for entry in search.entries)
        if verdict is None:
            return Report(
                answer=None, trials=trials, error=None if cancelled.is_set() else explain([*trials, *search.earlier])
            )

        timing = answers.timing_of(task.problem, verdict.samples, _default_us(search, spaces, verdict, trials))
        summary = _summary(task, search.progress, cancelled)
        if task.incumbent and verdict.winner is incumbent:
            kept = task.incumbent.result
            # An unfinished search says nothing against an earlier, complete one.
            update = {"timing": timing, "search": summary if summary.complete else kept.search}
            answer = Artifact(
                result=kept.model_copy(update=update), source=task.incumbent.source, binary=verdict.winner.binaries[0]
            )
        else:
            winner = verdict.winner
            answer = answers.answer(task.problem, self._device, winner.candidate, winner.binaries[0], timing, summary)
        return Report(answer=answer, promote=verdict.is_best, trials=trials)

    def _run_range(
        self,
        task: Task,
        whole: Tokens,
        search: RangeSearch,
        on_progress: Callable[[Progress], None],
        cancelled: threading.Event,
    ) -> Report:
        wins = search.run(on_progress, cancelled)
        trials = tuple(entry.trial(self._device) for entry in search.entries)
        if not wins and cancelled.is_set():
            return Report(answer=None, trials=trials)
        if not wins:
            last = search.searches[-1]
            tried = [*(entry.trial(self._device) for entry in last.entries), *last.earlier]
            m_min, m = tried[0].span or whole.ends
            return Report(answer=None, trials=trials, error=f"For {m_min} to {m} tokens: {explain(tried)}")
        summary = _summary(task, search.progress, cancelled)
        answer = answers.range_answer(whole, self._device, wins, summary)
        if not (stored := task.incumbent) or _gives_way(stored, answer, trials):
            return Report(answer=answer, promote=True, trials=trials)
        if task.options.templates and not stored.result.template_hashes.keys() <= set(task.options.templates):
            return Report(answer=answer, trials=trials)
        kept = stored.result.model_copy(update={"search": summary} if summary.complete else {})
        return Report(answer=stored.model_copy(update={"result": kept}), promote=True, trials=trials)

    def _incumbent_entry(self, task: Task) -> Entry | None:
        """The stored best, verified again. A stale one has no claim to its place."""
        if task.incumbent is None or task.incumbent.result.stale:
            return None
        entry = Entry(stored_candidate(task.incumbent.result, task.incumbent.source))
        try:
            # The store hands over a damaged binary as an empty one.
            binary = task.incumbent.binary or binaries_of([self._pool.submit(task.incumbent.source)])[0]
            entry.binaries = [binary] * len(task.incumbent.result.launches)
            entry.time_us = self._sandbox.trial(entry.runnable, None)
            self._sandbox.verify(entry.runnable, integers=True)
        except Failure:
            return None
        return entry


def _gives_way(stored: Artifact, answer: Artifact, trials: Sequence[Trial]) -> bool:
    """Whether a range's stored best loses its place. Its configs opened the bands, and so were verified again."""
    old, new = stored.result, answer.result
    wrong = [(trial.template, trial.config) for trial in trials if trial.outcome not in ("ok", "rejected")]
    if old.stale or not stored.binary or old.id == new.id or any((it.template, it.config) in wrong for it in old.spans):
        return True
    return REQUIRED_GAIN * (new.typical_us or inf) <= (old.typical_us or inf)


def _summary(task: Task, progress: Progress, cancelled: threading.Event) -> result.Search:
    known = _known_templates(task)
    return result.Search(**progress.model_dump(), complete=not cancelled.is_set(), known_templates=known)


def _known_templates(task: Task) -> tuple[str, ...]:
    """A search that is kept from a new template must not use up that template's chance."""
    if task.problem.op == SOURCE:
        return (SOURCE,)
    if task.options.templates and task.incumbent and (earlier := task.incumbent.result.search):
        return tuple(sorted({*earlier.known_templates, *task.options.templates}))
    return tuple(name for name, template in registry.templates().items() if task.problem.op in template.ops)


def _default_us(search: Search, spaces: Spaces, verdict: Verdict, trials: Sequence[Trial]) -> float | None:
    """The time of the default config of the winner's template, in this search or an earlier one."""
    template = verdict.winner.candidate.template
    default = spaces[template].config(0)
    for entry in (verdict.winner, *verdict.raced):
        if (entry.candidate.template, entry.candidate.config) == (template, default):
            return median(verdict.raced[entry])
    tried = (trial for trial in (*trials, *search.earlier) if trial.template == template.name)
    return next((trial.time_us for trial in tried if trial.config == default), None)


def most_telling(trials: Sequence[Trial]) -> Trial:
    """The first failure among those that got furthest. A config that the device cannot take says least."""
    order = ("wrong_result", "crashed", "timeout", "compile_error", "rejected", "ok")
    return min(trials, key=lambda trial: order.index(trial.outcome))


def explain(trials: Sequence[Trial]) -> str:
    outcomes, first = Counter(trial.outcome for trial in trials if trial.outcome != "ok"), most_telling(trials)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    config = " ".join(f"{name}={value}" for name, value in first.config.items())
    return f"None of the {outcomes.total()} candidates was right ({tally}). The first, with {config}: {first.detail}"
