"""Runs an Optuna study within a budget, with the compiler working ahead of the device."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import takewhile
from math import inf
from typing import NamedTuple

import optuna

from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels.registry import Candidate, Spaces
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Config
from hiptune.model.problem import span_of
from hiptune.model.result import Trial
from hiptune.model.task import Budget, Progress, Task
from hiptune.tuner.compiles import Compiles, binaries_of
from hiptune.tuner.entry import Entry
from hiptune.tuner.limits import violation
from hiptune.tuner.opening import opened_sampler, reusable_trials
from hiptune.tuner.sandbox import Failure, Sandbox

_POLL_SECONDS = 0.05
_EXTRA_TRIALS = 16  # past the budget, while none has been right
_FINAL_SECONDS = 0.45  # for the finalists' race
_GAIN, _PATIENCE = 1.01, 100  # the default budget ends once this many trials have not brought this gain


class _Asked(NamedTuple):
    trial: optuna.Trial
    entry: Entry
    compiles: list[Future[bytes]]
    at: float


class Share(NamedTuple):
    """What the search of a range hands to that of one band."""

    compiles: Compiles
    budget: Budget
    openings: Sequence[tuple[str, Config]] = ()
    packed_form: object = None  # that every candidate must have
    least_seconds: float = 0.0  # left once the device is ready, however long the last band's final took


class Search:
    def __init__(
        self,
        task: Task,
        device: DeviceInfo,
        spaces: Spaces,
        pool: CompilePool,
        sandbox: Sandbox,
        started: float,
        on_trial: Callable[[Trial], None],
        share: Share | None = None,
    ) -> None:
        share = share or Share(Compiles(pool), task.options.budget)
        self.compiles, self._budget, openings, self._form, self._least_seconds = share
        self._limit = self._budget.time_limit
        self._task, self._device, self._pool, self._sandbox = task, device, pool, sandbox
        self._started, self._on_trial = started, on_trial
        self._templates = {template.name: template for template in spaces}
        self.earlier = reusable_trials(task, device, spaces)
        self._sampler = opened_sampler(task, device, spaces, self.earlier, openings)
        self._study = optuna.create_study(sampler=self._sampler)
        self._compiling: list[_Asked] = []
        self._waits: deque[float] = deque(maxlen=pool.workers)  # from asking to measuring, of the latest
        self._reference_seconds = 0.0
        self._record_us, self._trials_since_gain = inf, 0
        self.entries: list[Entry] = []

    @property
    def leaders(self) -> list[Entry]:
        """The entries that are right so far, the fastest first."""
        return sorted((entry for entry in self.entries if not entry.failure), key=lambda entry: entry.time_us)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def progress(self) -> Progress:
        budget = self._budget
        spent = max(self.seconds / self._limit, len(self.entries) / budget.trials if budget.trials else 0)
        return Progress(
            fraction=min(spent, 1.0),
            trials=len(self.entries),
            failed=sum(entry.failure is not None for entry in self.entries),
            seconds=self.seconds,
            best_us=self.leaders[0].time_us if self.leaders else None,
        )

    def compile_ahead(self) -> None:
        """Keep every compiler busy, with a few more sources waiting for when a measurement holds us up."""
        while len(self._compiling) < self._pool.workers * 5 // 4 and self.can_go_on:
            trial = self._study.ask()
            name, config = self._sampler.suggest(trial)
            template = self._templates[name]
            program = template.program(self._task.problem, self._device, config)
            entry = Entry(Candidate(template, config, program), span=span_of(self._task.problem))
            if reason := violation(program.plan, self._device, self._form):
                entry.failure = Failure("rejected", reason)
                self._record(trial, entry)
            else:
                self._compiling.append(_Asked(trial, entry, self.compiles.for_trial(program), self.seconds))

    def run(self, on_progress: Callable[[Progress], None], cancelled: threading.Event) -> None:
        before = self.seconds
        self._sandbox.expect("direct", integers=True)
        ready_at = self.seconds
        self._reference_seconds = ready_at - before
        self._limit = max(self._limit, ready_at + self._least_seconds)
        while not cancelled.is_set() and not (self._out_of_time() and self._may_end()):
            self.compile_ahead()
            if not self._compiling:
                break
            if not self.can_go_on:  # compilers fall idle from here on, and the winner will need its whole binary
                self.compiles.prepare_finalists(self.leaders)
            if asked := self._next_compiled():
                self._waits.append(self.seconds - max(asked.at, ready_at))
                self._measure(asked.entry, asked.compiles)
                self._record(asked.trial, asked.entry)
                on_progress(self.progress)
        self._pool.abandon()
        self._compiling.clear()

    def _next_compiled(self) -> _Asked | None:
        """Takes the earliest that is ready. If none is, it waits a moment for a compile to end."""
        unfinished: set[Future[bytes]] = set()
        for index, asked in enumerate(self._compiling):
            if not (awaited := {future for future in asked.compiles if not future.done()}):
                return self._compiling.pop(index)
            unfinished |= awaited
        wait(unfinished, _POLL_SECONDS, FIRST_COMPLETED)
        return None

    def _may_end(self) -> bool:
        """Not before a template that promises more than the leader's has had its first trial, if that is compiling.

        A short search on a busy machine would otherwise store whatever compiles soonest.
        """
        if not (leaders := self.leaders):
            return False
        likelier = set(takewhile(lambda it: it is not leaders[0].candidate.template, self._templates.values()))
        awaited = likelier - {entry.candidate.template for entry in self.entries}
        return not any(asked.entry.candidate.template in awaited for asked in self._compiling)

    def _out_of_time(self, after: float = 0.0) -> bool:
        """With enough left for the final race and the winner's second reference."""
        return self.seconds + after > self._limit - min(_FINAL_SECONDS + self._reference_seconds, self._limit / 4)

    def _out_of_patience(self) -> bool:
        """Unless a candidate that is compiling brings a gain. A budget that was asked for is always spent."""
        options, fruitless = self._task.options, self._trials_since_gain + len(self._compiling)
        return options.budget == Budget() and options.sampler != "exhaustive" and fruitless >= _PATIENCE

    @property
    def can_go_on(self) -> bool:
        if self._sampler.exhausted:
            return False
        asked, trials = len(self.entries) + len(self._compiling), self._budget.trials
        # A compile that cannot end in time would only slow the others.
        soonest = min(self._waits, default=0.0) if self.leaders else 0.0
        if (trials is None or asked < trials) and not self._out_of_time(soonest) and not self._out_of_patience():
            return True
        return not self.leaders and not self._compiling and asked < (trials or 0) + _EXTRA_TRIALS

    def _measure(self, entry: Entry, compiles: list[Future[bytes]]) -> None:
        try:
            entry.binaries = binaries_of(compiles)
            entry.time_us = self._sandbox.trial(entry.runnable, self.leaders[0].time_us if self.leaders else None)
        except Failure as failure:
            entry.failure = failure

    def _record(self, trial: optuna.Trial, entry: Entry) -> None:
        self.entries.append(entry)
        self._on_trial(entry.trial(self._device))
        self._trials_since_gain += 1
        if entry.time_us * _GAIN < self._record_us:
            self._record_us, self._trials_since_gain = entry.time_us, 0
        if entry.failure:
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        else:
            self._study.tell(trial, entry.time_us)
