"""The service without a server, for the command line."""

import os
import time
from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Literal

from hiptune.db.database import Database, database_path
from hiptune.devices.backends import discover
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.job import Job, TuneRequest
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.model.task import Artifact
from hiptune.service.core import Service

POLL_SECONDS = 0.05
CANCEL_SECONDS = 30.0


class LocalService:
    """Answers as a `Connection` does. It may share its database with a running server."""

    def __init__(self, db: str | None, backend: Backend | Literal["auto"]) -> None:
        self._path = database_path(db)
        self._backend = backend

    @cached_property
    def _service(self) -> Service:  # opened late, because only tuning should create a file
        return Service(Database(self._path))

    def tune(self, request: TuneRequest, on_job: Callable[[Job], None] | None = None) -> Result:
        """Run one request on this machine. An interrupt cancels the job, which keeps the best so far."""
        from hiptune.service.crew import Crew  # loads Optuna

        devices = discover(self._backend)
        if request.settings.device is None:  # whatever other devices the database remembers
            request = TuneRequest.parse(request.body | {"device": devices[0].key})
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

    def best(self, problem: Problem, device: str | None) -> Result | None:
        return self._service.best(problem, device) if os.path.exists(self._path) else None

    def artifact(self, result: Result) -> Artifact:
        return self._service.artifact(result)

    def devices(self) -> list[DeviceInfo]:
        return list(self._service.catalog.devices().values()) if os.path.exists(self._path) else []

    def close(self) -> None:
        if "_service" in vars(self):
            self._service.database.close()

    def _follow(self, job: Job, on_job: Callable[[Job], None] | None, seconds: float) -> Job:
        deadline = time.monotonic() + seconds
        while not job.finished and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            job = self._service.job(job.id)
            if on_job:
                on_job(job)
        return job
