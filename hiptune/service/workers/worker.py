"""A worker: one device, one job at a time, and no knowledge of the database."""

import logging
import threading
from contextlib import suppress
from typing import Any

from hiptune.devices.child import Child, ChildError
from hiptune.model.errors import HiptuneError
from hiptune.model.fleet import MAX_TRIALS_PER_MESSAGE
from hiptune.model.job import Claim, Dispatcher, Lease, Lost, WorkerInfo
from hiptune.model.result import Trial
from hiptune.model.task import Progress, Report
from hiptune.service.trouble import Trouble
from hiptune.service.workers.searcher import Searcher

HEARTBEAT_SECONDS = 0.2  # also how soon progress shows and a cancellation is heard
RETRY_SECONDS = 1.0
MAX_REFUSALS = 20  # of a report, by a service that still takes heartbeats
# How long a stop waits. A reference or a launch cannot be interrupted, and may take minutes. Children end with us.
STOP_SECONDS = 3.0
_CLOSE_SECONDS = 2.0

log = logging.getLogger(__name__)


class Worker:
    """One that shares its process with a server searches `in_child`, since sampling holds the GIL for long."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        info: WorkerInfo,
        ordinal: int,
        heartbeat_seconds: float = HEARTBEAT_SECONDS,
        in_child: bool = False,
    ) -> None:
        self._dispatcher, self._info, self._ordinal = dispatcher, info, ordinal
        self._heartbeat_seconds, self._in_child = heartbeat_seconds, in_child
        self._claiming, self._beating, self._reporting = (
            Trouble(log, f"Worker {info.id}: {what}") for what in ("the poll", "the heartbeat", "the report")
        )
        self._searcher: Searcher | Child | None = None
        self._progress = Progress()
        self._unsent: list[Trial] = []

    def run(self, stopping: threading.Event) -> None:
        """Serve jobs until `stopping` is set. A search cut short by that leaves only its trials."""
        try:
            with suppress(OSError):  # the first job will try again, and report it
                self._open_searcher()
            while not stopping.is_set():
                try:
                    if claim := self._dispatcher.claim(self._info):
                        self._serve(claim, stopping)
                    self._claiming.over()
                except Exception as error:  # such as a full disk, or a service that is restarting
                    self._claiming.failed(error)
                    stopping.wait(RETRY_SECONDS)
        finally:
            self._close_searcher()

    def _serve(self, claim: Claim, stopping: threading.Event) -> None:
        self._progress, self._unsent = Progress(), []
        try:
            report = self._search(claim, stopping)
        except Exception as error:
            report = self._failure(claim.lease, error)
        complete = report.answer and report.answer.result.complete and not report.error
        if not complete:
            self._heartbeat(claim.lease)  # all that a stopped search leaves, and a failed one's last progress
        if complete or not stopping.is_set():
            self._deliver(claim.lease, report, stopping)

    def _search(self, claim: Claim, stopping: threading.Event) -> Report:
        self._open_searcher()
        self._call("start", claim.task)
        ended = cancel = False
        while not ended:
            ended, self._progress, trials = self._call("news", cancel or stopping.is_set(), self._heartbeat_seconds)
            self._unsent += trials
            cancel = not ended and self._heartbeat(claim.lease) is False
        report: Report = self._call("report")
        return report

    def _failure(self, lease: Lease, error: Exception) -> Report:
        if isinstance(error, HiptuneError):
            return Report(answer=None, error=error.detail)
        self._close_searcher()  # its children are in an unknown state
        if isinstance(error, ChildError):
            return Lost(answer=None, error=f"The search was lost: {error}")
        log.error("Job %s failed", lease.job_id, exc_info=error)
        return Report(answer=None, error=f"{type(error).__name__}: {error}")

    def _deliver(self, lease: Lease, report: Report, stopping: threading.Event) -> None:
        """Wait out any outage. A report that a working service keeps refusing fails its job, with the reason."""
        refusals = 0
        while True:
            try:
                while len(self._unsent) > MAX_TRIALS_PER_MESSAGE:
                    self._send_heartbeat(lease)
                self._dispatcher.report(lease, report.model_copy(update={"trials": tuple(self._unsent)}))
                return self._reporting.over()
            except Exception as error:
                self._reporting.failed(error)
                if stopping.wait(RETRY_SECONDS):
                    return
                refusals = 0 if self._heartbeat(lease) is None else refusals + 1
                if refusals == MAX_REFUSALS:
                    report, self._unsent = Report(answer=None, error=f"Its report could not be stored: {error}"), []

    def _heartbeat(self, lease: Lease) -> bool | None:
        """Whether to go on, or None if the service did not hear."""
        try:
            go_on = self._send_heartbeat(lease)
        except Exception as error:  # the lease outlives many missed beats, so the search goes on
            self._beating.failed(error)
            return None
        self._beating.over()
        return go_on

    def _send_heartbeat(self, lease: Lease) -> bool:
        """The trials that piled up in an outage go in several."""
        go_on = self._dispatcher.heartbeat(lease, self._progress, self._unsent[:MAX_TRIALS_PER_MESSAGE])
        del self._unsent[:MAX_TRIALS_PER_MESSAGE]
        return go_on

    def _open_searcher(self) -> None:
        if isinstance(self._searcher, Child) and not self._searcher.alive:  # it died idle, by no fault of a job
            self._close_searcher()
        if self._searcher is None:
            recipe = self._info.device, self._ordinal
            self._searcher = Child(f"{Searcher.__module__}:Searcher", *recipe) if self._in_child else Searcher(*recipe)

    def _call(self, method: str, *arguments: object) -> Any:
        if isinstance(self._searcher, Child):
            return self._searcher.call(method, *arguments)
        return getattr(self._searcher, method)(*arguments)

    def _close_searcher(self) -> None:
        searcher, self._searcher = self._searcher, None
        with suppress(Exception):  # it may have died, or never have started
            if isinstance(searcher, Child):
                with searcher:  # asked first, so that it removes its temporary files
                    searcher.call("close", timeout=_CLOSE_SECONDS)
            elif searcher:
                searcher.close()
