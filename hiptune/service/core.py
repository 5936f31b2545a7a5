"""What the service does, apart from HTTP. The routes and the command line both call it."""

import time

from hiptune.db import fleet, jobs, results
from hiptune.db.database import Database
from hiptune.kernels import registry
from hiptune.model.errors import HiptuneError
from hiptune.model.job import Job, TuneRequest
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.model.task import Artifact
from hiptune.service.catalog import Catalog
from hiptune.service.dispatch import Doorbell
from hiptune.tuner.admission import admit


class Service:
    """Every method may be called from any thread."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.catalog = Catalog(database)
        self.doorbell = Doorbell()

    def best_json(self, problem_key: str, device: str | None) -> str | None:
        """The stored best, by one indexed read and with no parsing: quick enough for the event loop."""
        if not self.catalog.devices():
            return None
        info = self.catalog.select(device)
        with self.database.read() as connection:
            row = results.best_row(connection, problem_key, info.key)
        if row is None:
            return None
        if self.catalog.is_stale(row.template, row.template_sha256, row.compiler, info):
            return self.catalog.marked(Result.model_validate_json(row.document)).model_dump_json()
        return str(row.document)

    def best(self, problem: Problem, device: str | None) -> Result | None:
        document = self.best_json(problem.key, device)
        return Result.model_validate_json(document) if document else None

    def result(self, result_id: str) -> Result:
        with self.database.read() as connection:
            result = results.get(connection, result_id)
        if result is None:
            raise HiptuneError(f"id: there is no result {result_id!r:.60}.", "not_found", "id")
        return self.catalog.marked(result)

    def artifact(self, result: Result) -> Artifact:
        with self.database.read() as connection:
            return results.artifact(connection, result)

    def submit(self, request: TuneRequest) -> Result | Job:
        """A stored result that answers the request, or else the job that will."""
        asked_at = time.time()
        if not self.catalog.devices():
            raise HiptuneError("No worker has ever joined this service, so it cannot tune.", "no_worker")
        device = self.catalog.select(request.settings.device)
        options = request.settings.options
        # A misspelt template must reach admission, even where the others have a stored result.
        names_known = set(options.templates or ()) <= registry.templates().keys()
        if names_known and not request.settings.force and (stored := self._stored(request, device.key)):
            return stored
        with self.database.read() as connection:
            job = jobs.shared(connection, request.job_key(device.key), asked_at)
            served = fleet.live_workers(connection)[device.key]
        if job is None:
            admit(request.problem, options, device)
        if not served:
            cause = f"device: no worker for {device.key} is alive. Its stored results are still served."
            raise HiptuneError(cause, "no_worker", "device")
        if job is None:
            with self.database.write() as connection:
                job = jobs.submit(connection, request, device.key, asked_at)
            self.doorbell.ring()
        return self.catalog.marked_job(job)

    def job(self, job_id: str) -> Job:
        with self.database.read() as connection:
            job = jobs.get(connection, job_id)
        if job is None:
            raise HiptuneError(f"id: there is no job {job_id!r:.60}.", "not_found", "id")
        return self.catalog.marked_job(job)

    def cancel(self, job_id: str) -> Job:
        with self.database.write() as connection:
            jobs.cancel(connection, job_id)
        return self.job(job_id)

    def _stored(self, request: TuneRequest, device_key: str) -> Result | None:
        templates = request.settings.templates
        with self.database.read() as connection:
            best = results.get_best(connection, request.problem.key, device_key)
            found = [best] if best and (not templates or best.template in templates) else []
            if templates:
                found += results.from_templates(connection, request.problem.key, device_key, templates)
        marked = map(self.catalog.marked, found)
        return next((result for result in marked if result.complete and not result.stale), None)
