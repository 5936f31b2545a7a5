"""The service without a server, for the command line."""

import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from math import inf
from typing import Literal

from hiptune.db.database import Database, database_path
from hiptune.devices.backends import discover
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.job import Job, TuneRequest
from hiptune.model.miss import Fallback, Miss
from hiptune.model.page import Page, all_items
from hiptune.model.problem import Problem
from hiptune.model.queries import NEWEST_FORMAT, JobQuery, MissQuery, ResultQuery
from hiptune.model.result import Result
from hiptune.model.task import Artifact
from hiptune.service.core import NO_DEVICE, Service
from hiptune.service.jobs.dispatch import reports
from hiptune.service.workers.crew import Crew

PROGRESS_SECONDS = 0.25
CANCEL_SECONDS = 30.0


class LocalService:
    """Answers as a `Connection` does. It may share its database with a running server."""

    def __init__(self, db: str | None, backend: Backend | Literal["auto"]) -> None:
        self._db, self._path = db, database_path(db)
        self._backend = backend

    @property
    def _exists(self) -> bool:
        return self._path is None or os.path.exists(self._path)

    @cached_property
    def _service(self) -> Service:  # opened late, because only tuning should create a file
        return Service(Database(self._db))

    @cached_property
    def _devices(self) -> list[DeviceInfo]:
        return discover(self._backend)

    def tune(self, request: TuneRequest, on_job: Callable[[Job], None] | None = None) -> Result:
        """Run one request on this machine. An interrupt cancels the job, which keeps the best so far."""
        devices = self._devices  # first, so that a machine without one gets no database
        if request.settings.device is None:  # whatever other devices the database remembers
            request = TuneRequest.parse(request.body | {"device": devices[0].key})
        elif request.settings.device in self._service.catalog.devices().keys() - {each.key for each in devices}:
            devices = []  # another machine's job gives no reason to add this one to the database
        with Crew(self._service, devices) as crew:
            answer = self._service.submit(request)
            if isinstance(answer, Result):
                return answer
            try:
                crew.start(only=answer.id)
                return self._follow(answer, on_job, inf).outcome()
            except (KeyboardInterrupt, SystemExit):
                self._follow(self._service.cancel(answer.id), on_job, CANCEL_SECONDS)
                raise

    def best(self, problem: Problem, device: str | None, fallback: Fallback | None = None) -> Result | None:
        if self._exists:
            return self._service.best(problem, device, fallback)
        if fallback:
            raise HiptuneError(NO_DEVICE, "not_tuned")
        return None

    def misses(self, device: str | None, limit: int) -> list[Miss]:
        return self._service.misses(MissQuery(device=device, limit=limit, format=NEWEST_FORMAT)) if self._exists else []

    def results(self, query: ResultQuery) -> Page[Result]:
        query = query.model_copy(update={"format": NEWEST_FORMAT})
        return self._service.results(query) if self._exists else Page(items=[], next=None)

    def jobs(self, query: JobQuery) -> Page[Job]:
        query = query.model_copy(update={"format": NEWEST_FORMAT})
        return self._service.jobs(query) if self._exists else Page(items=[], next=None)

    def stale(self, device: str | None) -> Iterator[Result]:
        """As `Connection.stale`, by this machine's compiler as it is now."""
        if not self._exists:
            return
        known = [each for each in self._devices if each.key in self._service.catalog.devices()]
        with Crew(self._service, known):  # which records that compiler
            device = device and self._service.catalog.select(device).key
        query = ResultQuery(best=True, due=True, device=device)
        yield from all_items(lambda cursor: self.results(query.model_copy(update={"cursor": cursor})))

    def artifact(self, result: Result) -> Artifact:
        return self._service.artifact(result)

    def devices(self) -> list[DeviceInfo]:
        return list(self._service.catalog.devices().values()) if self._exists else []

    def close(self) -> None:
        if "_service" in vars(self):
            self._service.miss_counter.flush()
            self._service.database.close()

    def _follow(self, job: Job, on_job: Callable[[Job], None] | None, seconds: float) -> Job:
        deadline, rings = time.monotonic() + seconds, -1  # the first look is at once
        while not job.finished and time.monotonic() < deadline:
            reports.wait(rings, PROGRESS_SECONDS)
            rings, job = reports.rings, self._service.job(job.id)
            if on_job:
                on_job(job)
        return job
