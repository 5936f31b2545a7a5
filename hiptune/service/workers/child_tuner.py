"""A tuner in a process of its own, because planning and sampling hold the GIL for longer than a look-up takes."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from importlib import import_module

from hiptune.devices.child import Child, ChildError
from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.result import Trial
from hiptune.model.task import Progress, Report, Task
from hiptune.service.workers.sharing import give_way, return_freed_memory, spare_a_core
from hiptune.tuner.tuner import Tuner

NEWS_SECONDS = 0.1  # how soon progress arrives and a cancellation is passed on
_CLOSE_SECONDS = 2.0


class ChildTuner:
    """Stands in for a `Tuner`. If its process dies, so do the compilers and the sandbox, and the search fails."""

    def __init__(self, device: DeviceInfo, ordinal: int) -> None:
        self._recipe = (f"{__name__}:{Host.__name__}", device, ordinal)
        self._child = Child(*self._recipe)

    def tune(
        self,
        task: Task,
        on_progress: Callable[[Progress], None],
        cancelled: threading.Event,
        *,
        on_trial: Callable[[Trial], None],
    ) -> Report:
        if not self._child.alive:  # killed while it was idle, which is no fault of this job
            self._child.close()
            self._child = Child(*self._recipe)
        try:
            self._child.call("start", task)
            finished = False
            while not finished:
                finished, progress, trials = self._child.call("news", cancelled.is_set())
                on_progress(progress)
                for trial in trials:
                    on_trial(trial)
            report: Report = self._child.call("report")
        except ChildError as error:
            raise HiptuneError(f"The search was lost: {error}", "internal") from None
        return report

    def close(self) -> None:
        with suppress(Exception), self._child:  # asked first, so that it removes its temporary files
            self._child.call("close", timeout=_CLOSE_SECONDS)


class Host:
    """The child's side. It searches on a second thread, so that the first can answer."""

    def __init__(self, device: DeviceInfo, ordinal: int) -> None:
        give_way()
        if device.backend != "cpu":  # whose kernels must be timed on all the cores that they will have
            spare_a_core()
        self._tuner = Tuner(device, ordinal)
        self._thread = ThreadPoolExecutor(1)
        # The first search would otherwise wait for these to load.
        for module in ("numpy.ma", "numpy.random"):
            import_module(module)
        for template in registry.templates().values():
            _ = template.sha256

    def start(self, task: Task) -> None:
        self._cancelled, self._progress, self._told = threading.Event(), Progress(), 0
        self._trials: list[Trial] = []
        self._search: Future[Report] = self._thread.submit(
            self._tuner.tune, task, self._note, self._cancelled, on_trial=self._trials.append
        )

    def news(self, cancel: bool) -> tuple[bool, Progress, list[Trial]]:
        """Whether the search has ended, how far it is, and its trials since the last call."""
        if cancel:
            self._cancelled.set()
        finished = bool(wait([self._search], NEWS_SECONDS).done)
        trials = self._trials[self._told :]
        self._told += len(trials)
        return finished, self._progress, trials

    def report(self) -> Report:
        return_freed_memory()
        return self._search.result()

    def close(self) -> None:
        self._tuner.close()

    def _note(self, progress: Progress) -> None:
        self._progress = progress
