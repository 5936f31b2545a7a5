"""Tunes one problem after another on one device."""

import hashlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from statistics import median

from threadpoolctl import threadpool_limits

from hiptune.devices.backends import compiler
from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels import registry
from hiptune.kernels.registry import Spaces
from hiptune.model import result
from hiptune.model.device import DeviceInfo
from hiptune.model.problem import Problem
from hiptune.model.result import Result, Timing, Trial
from hiptune.model.result_id import result_id
from hiptune.model.source import SOURCE
from hiptune.model.task import Artifact, Progress, Report, Task
from hiptune.tuner.check import stored_candidate
from hiptune.tuner.compiles import binaries_of
from hiptune.tuner.entry import Entry
from hiptune.tuner.final import Verdict, run_final
from hiptune.tuner.given import Given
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

        timing = _timing(task.problem, verdict, _default_us(search, spaces, verdict, trials))
        summary = result.Search(
            **search.progress.model_dump(), complete=not cancelled.is_set(), known_templates=_known_templates(task)
        )
        if task.incumbent and verdict.winner is incumbent:
            kept = task.incumbent.result
            # An unfinished search says nothing against an earlier, complete one.
            update = {"timing": timing, "search": summary if summary.complete else kept.search}
            answer = Artifact(
                result=kept.model_copy(update=update), source=task.incumbent.source, binary=verdict.winner.binaries[0]
            )
        else:
            answer = self._artifact(task.problem, verdict.winner, timing, summary)
        return Report(answer=answer, promote=verdict.is_best, trials=trials)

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

    def _artifact(self, problem: Problem, winner: Entry, timing: Timing, summary: result.Search) -> Artifact:
        device, candidate = self._device, winner.candidate
        source, plan = candidate.program.source, candidate.program.plan
        source_sha256 = hashlib.sha256(source.encode()).hexdigest()
        found = Result(
            **dict(plan),
            timing=timing,
            search=summary,
            id=result_id(problem.key, device.key, device.compiler, source_sha256, plan.model_dump_json()),
            problem=problem,
            device=device.identity,
            created_at=datetime.now(UTC),
            compiler=device.compiler,
            compile_options=compiler(device.backend).options(device.target),
            source_sha256=source_sha256,
            template=candidate.template.name,
            template_sha256=candidate.template.sha256,
            config=candidate.config,
        )
        return Artifact(result=found, source=source, binary=winner.binaries[0])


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


def _timing(problem: Problem, verdict: Verdict, default_us: float | None) -> Timing:
    median_us = median(verdict.samples)
    return Timing(
        median_us=median_us,
        min_us=min(verdict.samples),
        max_us=max(verdict.samples),
        samples=len(verdict.samples),
        default_us=default_us,
        tflops=problem.flops / median_us / 1e6,
        gbytes_per_s=problem.traffic_bytes / median_us / 1e3,
    )


def most_telling(trials: Sequence[Trial]) -> Trial:
    """The first failure among those that got furthest. A config that the device cannot take says least."""
    order = ("wrong_result", "crashed", "timeout", "compile_error", "rejected", "ok")
    return min(trials, key=lambda trial: order.index(trial.outcome))


def explain(trials: Sequence[Trial]) -> str:
    outcomes, first = Counter(trial.outcome for trial in trials if trial.outcome != "ok"), most_telling(trials)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    config = " ".join(f"{name}={value}" for name, value in first.config.items())
    return f"None of the {outcomes.total()} candidates was right ({tally}). The first, with {config}: {first.detail}"
