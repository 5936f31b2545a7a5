"""The service's side of claim, heartbeat and report."""

import logging
import threading
from collections.abc import Sequence

from sqlalchemy import Connection

from hiptune.db import fleet, jobs, neighbours, trials
from hiptune.db.database import Database
from hiptune.model.device import DeviceInfo
from hiptune.model.job import Claim, Lease, WorkerInfo
from hiptune.model.result import Trial
from hiptune.model.task import Progress, Report
from hiptune.service import metrics
from hiptune.service.catalog import Catalog
from hiptune.service.fallback.neighbours import NEIGHBOURS, read_neighbours
from hiptune.service.jobs import journal
from hiptune.service.jobs.leases import Leases

IDLE_SECONDS = 1.0  # how soon an idle worker sees a lapsed lease, or a job that another process queued

log = logging.getLogger(__name__)


class Doorbell:
    """Wakes those who wait for a change. Counting the rings means that none is lost between a look and a wait."""

    def __init__(self) -> None:
        self.rings = 0
        self._rung = threading.Condition()

    def ring(self) -> None:
        with self._rung:
            self.rings += 1
            self._rung.notify_all()

    def wait(self, rings_heard: int, seconds: float) -> None:
        with self._rung:
            self._rung.wait_for(lambda: self.rings != rings_heard, seconds)


reports = Doorbell()  # rung when this process has stored one, which ends a job


class DatabaseDispatcher:
    """A `Dispatcher` for workers in this process. Given a job's id as `only`, it hands out no other."""

    def __init__(
        self, database: Database, catalog: Catalog, doorbell: Doorbell, leases: Leases, only: str | None = None
    ) -> None:
        self._only = only
        self._database = database
        self._catalog = catalog
        self._doorbell = doorbell
        self._leases = leases

    def claim(self, worker: WorkerInfo) -> Claim | None:
        rings = self._doorbell.rings
        self._leases.review()
        with journal.write(self._database) as connection:
            claim = self._take(connection, worker)
        if claim is None:
            self._doorbell.wait(rings, IDLE_SECONDS)
            return None
        return self._informed(claim, worker.device)

    def heartbeat(self, lease: Lease, progress: Progress, trials: Sequence[Trial]) -> bool:
        with self._database.write(alone=False) as connection:
            go_on = jobs.heartbeat(connection, lease, progress, trials)
        self._leases.heard()
        return go_on

    def report(self, lease: Lease, report: Report) -> None:
        with journal.write(self._database) as connection:
            device_key = jobs.report(connection, lease, report)
        if device_key:
            reports.ring()
            with self._database.read() as connection:
                for outcome, count in trials.outcomes(connection, lease).items():
                    metrics.TRIALS.labels(device_key, outcome).inc(count)

    def _take(self, connection: Connection, worker: WorkerInfo) -> Claim | None:
        fleet.announce(connection, worker)
        if claim := jobs.claim(connection, worker, self._only):
            trials.adopt(connection, claim.lease.job_id, claim.task.problem.key, worker.device, self._catalog.hashes)
        return claim

    def _informed(self, claim: Claim, device: DeviceInfo) -> Claim:
        """With all that earlier searches can tell its task. Read apart from the claim, which holds up writers."""
        catalog, task, incumbent = self._catalog, claim.task, claim.task.incumbent
        if incumbent:
            damage = incumbent.result.damaged_part(incumbent.source, incumbent.binary)
            binary = b"" if damage else incumbent.binary  # the tuner then compiles the source again
            update = {"result": catalog.marked(incumbent.result), "binary": binary}
            incumbent = None if damage == "source" else incumbent.model_copy(update=update)
        with self._database.read() as connection:
            ids = neighbours.nearest(connection, task.problem, device.key, NEIGHBOURS)
            near = tuple(read_neighbours(connection, catalog, ids, device))
            earlier = trials.earlier(connection, task.problem.key, device, catalog.hashes)
        task = task.model_copy(update={"incumbent": incumbent, "neighbours": near, "earlier": earlier})
        return Claim(lease=claim.lease, task=task)


class RemoteDispatcher(DatabaseDispatcher):
    """The service's end of a `FleetDispatcher`. It leaves lapsed leases to the courier."""

    def announce(self, worker: WorkerInfo) -> None:
        with self._database.write(alone=False) as connection:
            known = fleet.renew(connection, worker.id)
        if not known:
            with self._database.write() as connection:
                fleet.announce(connection, worker)
            log.info("Worker joined", extra={"worker": worker.id, "device": worker.device.key})
            self._catalog.refresh()
            self._doorbell.ring()

    def claim(self, worker: WorkerInfo) -> Claim | None:
        with journal.write(self._database) as connection:
            # A worker asks only when it is free, so if it holds a job, our last answer never reached it.
            claim = jobs.held_by(connection, worker.id) or self._take(connection, worker)
        return claim and self._informed(claim, worker.device)

    def leave(self, worker: WorkerInfo) -> None:
        dismiss(self._database, worker)
        log.info("Worker left", extra={"worker": worker.id, "device": worker.device.key})
        self._doorbell.ring()


def dismiss(database: Database, worker: WorkerInfo) -> None:
    with journal.write(database) as connection:
        jobs.release(connection, worker.id)
        fleet.forget(connection, worker.id)
