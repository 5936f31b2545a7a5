"""The service's side of claim, heartbeat and report."""

import threading

from hiptune.db import fleet, jobs
from hiptune.db.database import Database
from hiptune.model.job import Claim, Lease, WorkerInfo
from hiptune.model.task import Progress, Report
from hiptune.service.catalog import Catalog

IDLE_SECONDS = 1.0  # how soon an idle worker sees a lapsed lease, or a job that another process queued


class Doorbell:
    """Wakes idle workers. Counting the rings means that none is lost between a look and a wait."""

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


class DatabaseDispatcher:
    """A `Dispatcher` for workers in this process. Given a job's id as `only`, it hands out no other."""

    def __init__(self, database: Database, catalog: Catalog, doorbell: Doorbell, only: str | None) -> None:
        self._only = only
        self._database = database
        self._catalog = catalog
        self._doorbell = doorbell

    def claim(self, worker: WorkerInfo) -> Claim | None:
        rings = self._doorbell.rings
        with self._database.write() as connection:
            fleet.announce(connection, worker)
            claim = jobs.claim(connection, worker, self._only)
        if claim is None:
            self._doorbell.wait(rings, IDLE_SECONDS)
        elif incumbent := claim.task.incumbent:
            incumbent = incumbent.model_copy(update={"result": self._catalog.marked(incumbent.result)})
            claim = Claim(lease=claim.lease, task=claim.task.model_copy(update={"incumbent": incumbent}))
        return claim

    def heartbeat(self, lease: Lease, progress: Progress) -> bool:
        with self._database.write() as connection:
            return jobs.heartbeat(connection, lease, progress)

    def report(self, lease: Lease, report: Report) -> None:
        with self._database.write() as connection:
            jobs.report(connection, lease, report)
