"""What the service does, apart from HTTP. The routes and the command line both call it."""

import time
from collections.abc import Mapping

from sqlalchemy import Connection

from hiptune.db import fleet, jobs, misses, results
from hiptune.db.database import Database
from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.job import Job, TuneRequest, TuneSettings
from hiptune.model.miss import Fallback, Miss
from hiptune.model.page import Page
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.model.task import Artifact
from hiptune.model.unreadable import UnreadableProblem
from hiptune.service import metrics
from hiptune.service.catalog import Catalog
from hiptune.service.fallback import plan_id
from hiptune.service.fallback.finder import Fallbacks
from hiptune.service.fallback.misses import MissCounter
from hiptune.service.fallback.planner import Planner
from hiptune.service.jobs import journal
from hiptune.service.jobs.dispatch import Doorbell
from hiptune.tuner.admission import admit

# A miss is not queued again for this long after its job failed or was cancelled, however often it is asked for.
REST_SECONDS = 600.0
NO_DEVICE = "The database knows no device to plan for yet. `hiptune serve` or `hiptune tune` adds this machine's."


class Service:
    """Every method may be called from any thread."""

    def __init__(
        self, database: Database, has_fleet: bool = False, max_queued: int | None = None, planner: Planner | None = None
    ) -> None:
        self.database = database
        self.has_fleet = has_fleet  # whether workers on other machines may join
        self.max_queued = max_queued  # for each device
        self.catalog = Catalog(database)
        self.doorbell = Doorbell()
        self.miss_counter = MissCounter(database)
        self._fallbacks = Fallbacks(database, self.catalog, planner or Planner())

    def best(self, problem: Problem, device: str | None, fallback: Fallback | None = None) -> Result | None:
        """The stored best, by one indexed read. A miss is counted, and gets a plan if there is a `fallback`."""
        if self.catalog.devices():
            device_key = self.catalog.select(device).key
            with self.database.read() as connection:
                result = results.get_best(connection, problem.key, device_key)
            if result:
                metrics.HITS.inc()
                return self.catalog.marked(result)
            self.miss_counter.count(problem, device_key)
        metrics.MISSES.inc()
        return self.fallback(problem, device) if fallback else None

    def misses(self, device: str | None, limit: int) -> list[Miss]:
        device_key = None if device is None else self.catalog.select(device).key
        self.miss_counter.flush()
        with self.database.read() as connection:
            return misses.most_missed(connection, device_key, limit)

    def fallback(self, problem: Problem, device: str | None) -> Result:
        if not self.catalog.devices():
            raise HiptuneError(NO_DEVICE, "not_tuned")
        plan = self._fallbacks.plan(problem, self.catalog.select(device))
        metrics.FALLBACKS.labels(plan.match).inc()
        return plan

    def queue_miss(self, problem: Problem, device: str | None) -> Result | Job:
        """A job with the default options, which waits for a worker if none is alive. Or a result stored just now."""
        asked_at = time.time()
        if not self.catalog.devices():
            raise HiptuneError(NO_DEVICE, "not_tuned")
        info, request = self.catalog.select(device), TuneRequest(problem=problem, settings=TuneSettings())
        key = request.job_key(info.key)
        with self.database.read() as connection:
            job = jobs.shared(connection, key, asked_at) or jobs.gave_up(connection, key, asked_at - REST_SECONDS)
        limit = self.max_queued and (self.max_queued + 1) // 2  # a flood of misses leaves room for those who wait
        return job or self._queue(request, info, asked_at, limit)

    def result(self, result_id: str) -> Result:
        """A stored result, or the fallback plan that the id spells out."""
        if result_id.startswith(plan_id.PREFIX):
            result = self._fallbacks.result(result_id)
        else:
            with self.database.read() as connection:
                result = results.get(connection, result_id)
        if result is None:
            raise HiptuneError(f"id: there is no result {result_id!r:.60}.", "not_found", "id")
        return self.catalog.marked(result)

    def results(
        self,
        where: Mapping[str, str],
        only_best: bool,
        stale: bool | None,
        limit: int,
        cursor: str | None,
        due: bool = False,
    ) -> Page[Result]:
        """Stored results, whose columns have the values in `where`."""
        is_stale = results.is_stale(self.catalog.devices().values(), self.catalog.hashes)
        conditions = [] if stale is None else [is_stale if stale else ~is_stale]
        with self.database.read() as connection:
            page = results.page(connection, where, only_best, limit, cursor, conditions)
        marked = map(self.catalog.marked, page.items)
        return Page(items=[result for result in marked if not due or self._is_due(result)], next=page.next)

    def source(self, result: Result) -> str:
        return self.artifact(result).source if result.match == "exact" else self._fallbacks.source(result)

    def artifact(self, result: Result) -> Artifact:
        if result.match != "exact":
            cause = "id: a fallback plan has no binary. Compile its source, or tune the problem."
            raise HiptuneError(cause, "not_found", "id")
        with self.database.read() as connection:
            return results.artifact(connection, result)

    def submit(self, request: TuneRequest, quickly: bool = False) -> Result | Job:
        """A stored result that answers the request, or else the job that will."""
        asked_at = time.time()
        if not self.catalog.devices():
            raise HiptuneError("No worker has ever joined this service, so it cannot tune.", "no_worker")
        device = self.catalog.select(request.settings.device)
        options = request.settings.options
        # A misspelt template must reach admission, even where the others have a stored result.
        names_known = set(options.templates or ()) <= registry.templates().keys()
        with self.database.read() as connection:
            if names_known and (stored := self._stored(connection, request, device.key)):
                return stored
            served = fleet.live_workers(connection)[device.key]
        if not served:
            admit(request.problem, options, device, quickly)  # a fault in the request comes first: no worker mends it
            cause = f"device: no worker for {device.key} is alive. Its stored results are still served."
            raise HiptuneError(cause, "no_worker", "device")
        answer = self._queue(request, device, asked_at, self.max_queued, quickly)
        return self.catalog.marked_job(answer) if isinstance(answer, Job) else answer

    def job(self, job_id: str) -> Job:
        with self.database.read() as connection:
            job = jobs.get(connection, job_id)
        if job is None:
            raise HiptuneError(f"id: there is no job {job_id!r:.60}.", "not_found", "id")
        return self.catalog.marked_job(job)

    def cancel(self, job_id: str) -> Job:
        with journal.write(self.database) as connection:
            jobs.cancel(connection, job_id)
        return self.job(job_id)

    def _queue(
        self, request: TuneRequest, device: DeviceInfo, asked_at: float, limit: int | None, quickly: bool = False
    ) -> Result | Job:
        with self.database.read() as connection:  # before admission, which takes most of a second
            if job := jobs.shared_or_room(connection, request.job_key(device.key), device.key, asked_at, limit):
                return job
        admit(request.problem, request.settings.options, device, quickly)
        with journal.write(self.database) as connection:
            # A job is stamped as done before its commit, so it may have seemed too old to share.
            if stored := self._stored(connection, request, device.key):
                return stored
            job = jobs.submit(connection, request, device.key, asked_at, limit)
        self.doorbell.ring()
        return job

    def _stored(self, connection: Connection, request: TuneRequest, device_key: str) -> Result | None:
        if request.settings.force:
            return None
        templates = request.settings.templates
        best = results.get_best(connection, request.problem.key, device_key)
        found = [best] if best and (not templates or best.template in templates) else []
        if templates:
            found += results.from_templates(connection, request.problem.key, device_key, templates)
        marked = map(self.catalog.marked, found)
        return next((result for result in marked if result.complete and not result.stale), None)

    def _is_due(self, result: Result) -> bool:
        """Whether `retune` is to search again: the result is stale, or a template for it is newer than its search."""
        known = result.search.known_templates if result.search else ()
        problem, device = result.problem, self.catalog.select(result.device.key)
        newer = (it for name, it in registry.templates().items() if name not in known and problem.op in it.ops)
        return result.stale or (
            not isinstance(problem, UnreadableProblem) and any(it.serves(problem, device) for it in newer)
        )
