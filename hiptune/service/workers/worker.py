"""A worker: one device, one job at a time, and no knowledge of the database."""

import logging
import threading
from contextlib import suppress
from functools import partial

from hiptune.model.errors import HiptuneError
from hiptune.model.job import Claim, Dispatcher, Lease, WorkerInfo
from hiptune.model.result import Trial
from hiptune.model.task import Progress, Report
from hiptune.service.trouble import Trouble
from hiptune.service.workers.child_tuner import ChildTuner
from hiptune.service.workers.sharing import return_freed_memory
from hiptune.tuner.tuner import Tuner

HEARTBEAT_SECONDS = 0.2  # also how soon progress shows and a cancellation is heard
RETRY_SECONDS = 1.0
MAX_REFUSALS = 20  # of a report, by a service that still takes heartbeats
# How long a stop waits. A reference or a launch cannot be interrupted, and may take minutes. Children end with us.
STOP_SECONDS = 3.0

log = logging.getLogger(__name__)


class Worker:
    """One that shares its process with a server searches `in_child`."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        info: WorkerInfo,
        ordinal: int,
        heartbeat_seconds: float = HEARTBEAT_SECONDS,
        in_child: bool = False,
    ) -> None:
        self._dispatcher = dispatcher
        self._info = info
        self._new_tuner = partial(ChildTuner if in_child else Tuner, info.device, ordinal)
        self._heartbeat_seconds = heartbeat_seconds
        self._claiming, self._beating, self._reporting = (
            Trouble(log, f"Worker {info.id}: {what}") for what in ("the poll", "the heartbeat", "the report")
        )
        self._tuner: Tuner | ChildTuner | None = None
        self._progress = Progress()
        self._trials: list[Trial] = []  # of the job in hand
        self._sent = 0

    def run(self, stopping: threading.Event) -> None:
        """Serve jobs until `stopping` is set. A search cut short by that leaves only its trials."""
        try:
            with suppress(OSError):  # the first job will try again, and report it
                self._tuner = self._new_tuner()  # warms up before that job comes
            while not stopping.is_set():
                try:
                    if claim := self._dispatcher.claim(self._info):
                        self._serve(claim, stopping)
                        return_freed_memory()
                    self._claiming.over()
                except Exception as error:  # such as a full disk, or a service that is restarting
                    self._claiming.failed(error)
                    stopping.wait(RETRY_SECONDS)
        finally:
            self._close_tuner()

    def _serve(self, claim: Claim, stopping: threading.Event) -> None:
        self._progress, self._trials, self._sent = Progress(), [], 0
        cancelled, finished = threading.Event(), threading.Event()

        def beat() -> None:
            while not finished.wait(self._heartbeat_seconds):
                if self._heartbeat(claim.lease) is False or stopping.is_set():
                    cancelled.set()

        # On its own thread, because one compile or one launch can outlast a lease.
        heart = threading.Thread(target=beat, name="heartbeat", daemon=True)
        heart.start()
        try:
            report = self._tune(claim, cancelled)
        finally:
            finished.set()
            heart.join()
        self._trials += report.trials  # once more, because the final check may have changed an outcome
        self._heartbeat(claim.lease)  # all that a stopped search leaves, and a failed one's last progress
        if not stopping.is_set() or (report.answer and report.answer.result.complete):
            self._deliver(claim.lease, report, stopping)

    def _deliver(self, lease: Lease, report: Report, stopping: threading.Event) -> None:
        """Wait out any outage. A report that a working service keeps refusing fails its job, with the reason."""
        refusals = 0
        while True:
            try:
                self._dispatcher.report(lease, report)
                return self._reporting.over()
            except Exception as error:
                self._reporting.failed(error)
                if stopping.wait(RETRY_SECONDS):
                    return
                refusals = 0 if self._heartbeat(lease) is None else refusals + 1
                if refusals == MAX_REFUSALS:
                    report = Report(answer=None, error=f"Its report could not be stored: {error}")

    def _heartbeat(self, lease: Lease) -> bool | None:
        """Whether to go on, or None if the service did not hear."""
        unsent = self._trials[self._sent :]
        try:
            go_on = self._dispatcher.heartbeat(lease, self._progress, unsent)
        except Exception as error:  # the lease outlives many missed beats, so the search goes on
            self._beating.failed(error)
            return None
        self._beating.over()
        self._sent += len(unsent)
        return go_on

    def _tune(self, claim: Claim, cancelled: threading.Event) -> Report:
        try:
            self._tuner = self._tuner or self._new_tuner()
            return self._tuner.tune(claim.task, self._note, cancelled, on_trial=self._trials.append)
        except HiptuneError as error:
            cause = error.detail
        except Exception as error:
            log.exception("Job %s failed", claim.lease.job_id)
            self._close_tuner()  # its children are in an unknown state
            cause = f"{type(error).__name__}: {error}"
        return Report(answer=None, trials=tuple(self._trials), error=cause)

    def _note(self, progress: Progress) -> None:
        self._progress = progress

    def _close_tuner(self) -> None:
        tuner, self._tuner = self._tuner, None
        if tuner:
            tuner.close()
