"""One GPU's worker in a fleet: the same `Worker` as the service's own, which Celery tells when to claim."""

import logging
import threading
import time
from collections.abc import Callable
from math import inf

from hiptune.model.errors import HiptuneError
from hiptune.model.job import Claim, FleetDispatcher, Lease, WorkerInfo
from hiptune.model.task import Report
from hiptune.service.fleet.broker import Broker
from hiptune.service.trouble import Trouble
from hiptune.service.workers.worker import RETRY_SECONDS, STOP_SECONDS, Worker

HEARTBEAT_SECONDS = 1.0  # each is a request and a write, and a fleet has many workers
ANNOUNCE_SECONDS = 3.0
UNCALLED_SECONDS = 60.0  # a worker that the broker has not called for this long looks for a job anyway
_SIGNAL_SECONDS = 0.2  # a signal that lands on another thread is handled only once the main one wakes

log = logging.getLogger(__name__)


def run_member(
    service: FleetDispatcher, broker: Broker, info: WorkerInfo, ordinal: int, on_joined: Callable[[], None]
) -> None:
    """Serve jobs until an exception, such as a signal's, unwinds this thread. The job in hand is then queued again."""
    _join(service, broker, info)
    who = {"worker": info.id, "device": info.device.key}
    log.info("Worker started", extra=who)
    stopping = threading.Event()
    on_call = _OnCall(service, who, stopping)
    worker = Worker(on_call, info, ordinal, HEARTBEAT_SECONDS)
    working = threading.Thread(target=worker.run, args=[stopping], name="worker", daemon=True)
    # Not on this thread, where Celery would take a signal's exception for its own.
    celery = threading.Thread(target=broker.consume, args=[info.device.key, on_call.call], name="celery", daemon=True)
    working.start()
    try:
        celery.start()
        on_joined()
        while celery.is_alive():
            celery.join(_SIGNAL_SECONDS)
        raise HiptuneError("Celery has stopped; the log says why.", "unavailable")
    finally:
        stopping.set()
        on_call.called.set()
        working.join(STOP_SECONDS)
        try:
            service.leave(info)
        except HiptuneError as error:
            log.warning("The service was not told of this stop, so any job waits for its lease to lapse: %s", error)
        log.info("Worker stopped", extra=who)


def _join(service: FleetDispatcher, broker: Broker, info: WorkerInfo) -> None:
    """Machines start in any order, so this waits for what is down. A refusal needs a person, and is raised."""
    trouble = Trouble(log, "Joining the fleet")
    while True:
        try:
            broker.check()
            return service.announce(info)
        except HiptuneError as error:
            if error.code not in ("unreachable", "bad_response", "storage"):
                raise
            trouble.failed(error)
            time.sleep(RETRY_SECONDS)


class _OnCall:
    """A `Dispatcher` that, once called, claims until no job is left. In between it only shows that it is alive."""

    def __init__(self, service: FleetDispatcher, who: dict[str, str], stopping: threading.Event) -> None:
        self._service, self._who, self._stopping = service, who, stopping
        self.heartbeat = service.heartbeat
        self.called, self._idle = threading.Event(), threading.Event()
        self._idle_since = self._claimed_at = -inf

    def call(self) -> None:
        """Returns once the worker is idle again, so that until then calls go to other workers."""
        self._idle.clear()
        self.called.set()
        self._idle.wait()

    def claim(self, worker: WorkerInfo) -> Claim | None:
        if time.monotonic() - self._idle_since < UNCALLED_SECONDS and not self.called.wait(ANNOUNCE_SECONDS):
            self._service.announce(worker)
            return None
        if self._stopping.is_set():
            return None
        if claim := self._service.claim(worker):
            self._claimed_at = time.monotonic()
            log.info("Job claimed", extra={"job": claim.lease.job_id} | self._who)
            return claim
        self._idle_since = time.monotonic()
        self.called.clear()
        self._idle.set()
        return None

    def report(self, lease: Lease, report: Report) -> None:
        self._service.report(lease, report)
        fields = {"job": lease.job_id, **self._who, "seconds": round(time.monotonic() - self._claimed_at, 3)}
        found = {"result": report.answer.result.id} if report.answer else {"error": report.error}
        log.info("Job reported", extra=fields | found)
