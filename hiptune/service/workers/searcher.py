"""Runs a search on a second thread, so that its worker stays free to send heartbeats."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

from hiptune.devices.child import Child
from hiptune.model.device import DeviceInfo
from hiptune.model.result import Trial
from hiptune.model.task import Progress, Report, Task
from hiptune.service.workers.comparing import compared, require_pytorch, start_comparer
from hiptune.service.workers.memory import return_freed_memory

if TYPE_CHECKING:
    from hiptune.tuner.tuner import Tuner


class Searcher:
    """No method blocks for long, so a worker can call it in its own process or in a child."""

    def __init__(self, device: DeviceInfo, ordinal: int) -> None:
        self._recipe = device, ordinal
        self._comparer: Child | None = None
        self._tuner = _in_background(new_tuner, *self._recipe)  # warms up before the first job comes

    def start(self, task: Task) -> None:
        self._cancelled, self._progress, self._told = threading.Event(), Progress(), 0
        self._trials: list[Trial] = []
        self._search = _in_background(self._serve, task)

    def news(self, cancel: bool, seconds: float) -> tuple[bool, Progress, list[Trial]]:
        """Waits for the search to end. Gives whether it has, how far it is, and its trials since the last call."""
        if cancel:
            self._cancelled.set()
            if self._comparer:
                self._comparer.kill()
        ended = bool(wait([self._search], seconds).done)
        trials = self._trials[self._told :]
        self._told += len(trials)
        return ended, self._progress, trials

    def report(self) -> object:
        return_freed_memory()
        return self._search.result()

    def close(self) -> None:
        self._tuner.result().close()

    def _serve(self, task: Task) -> Report:
        if not task.options.compare:
            return self._tune(task)
        require_pytorch()
        if task.compare_only and task.incumbent and task.incumbent.binary:  # a damaged one comes without
            report = Report(answer=task.incumbent, compare_only=True)
        else:
            report = self._tune(task)
        if not (report.answer and report.answer.result.complete):
            return report
        with start_comparer(self._recipe[1]) as self._comparer:
            return compared(report, self._comparer)

    def _tune(self, task: Task) -> Report:
        if self._tuner.exception():  # such as a full disk, which may have room by now
            self._tuner = _in_background(new_tuner, *self._recipe)
        report: Report = self._tuner.result().tune(task, self._note, self._cancelled, on_trial=self._trials.append)
        told = {trial.model_dump_json() for trial in self._trials}  # the final check may have changed an outcome since
        self._trials += [trial for trial in report.trials if trial.model_dump_json() not in told]
        return report.model_copy(update={"trials": ()})

    def _note(self, progress: Progress) -> None:
        self._progress = progress


def new_tuner(device: DeviceInfo, ordinal: int) -> "Tuner":
    """The imports take seconds on a busy machine, and a new child must answer its worker meanwhile."""
    import numpy.ma
    import numpy.random  # noqa: F401 - the first search would otherwise wait for these two

    from hiptune.kernels import registry
    from hiptune.tuner.tuner import Tuner

    tuner = Tuner(device, ordinal)
    for template in registry.templates().values():
        _ = template.sha256
    return tuner


def _in_background(work: Callable[..., object], *arguments: object) -> Future[Any]:
    """On a daemon thread. An executor's would keep the process from exiting until a long launch had ended."""

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    future: Future[Any] = Future()
    threading.Thread(target=run, name="search", daemon=True).start()
    return future
