"""What the service does, apart from HTTP. The routes and the command line both call it."""

import logging
import time
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection

from hiptune.db import deleting, fleet, jobs, listing, misses, results, tables
from hiptune.db.database import Database
from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.job import Job, TuneRequest, TuneSettings
from hiptune.model.miss import Fallback, Miss
from hiptune.model.ops import PROBLEM_TYPES
from hiptune.model.page import Page
from hiptune.model.problem import Problem
from hiptune.model.pruning import Deleted, Pruned, PruneRequest
from hiptune.model.queries import NEWEST_FORMAT, JobQuery, MissQuery, ResultQuery
from hiptune.model.result import Result
from hiptune.model.source import SOURCE
from hiptune.model.task import Artifact
from hiptune.service import metrics
from hiptune.service.catalog import Catalog
from hiptune.service.fallback import plan_id
from hiptune.service.fallback.finder import Fallbacks
from hiptune.service.fallback.misses import MissCounter
from hiptune.service.fallback.planner import Planner
from hiptune.service.jobs import journal
from hiptune.service.jobs.dispatch import Doorbell
from hiptune.service.jobs.leases import Leases
from hiptune.tuner.admission import admit

# A miss is not queued again for this long after its job failed or was cancelled, however often it is asked for.
REST_SECONDS = 600.0
NO_DEVICE = "The database knows no device to plan for yet. `hiptune serve` or `hiptune tune` adds this machine's."

log = logging.getLogger(__name__)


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
        self.leases = Leases(database, has_fleet)
        self.miss_counter = MissCounter(database)
        self._fallbacks = Fallbacks(database, self.catalog, planner or Planner())

    def best(self, problem: Problem, device: str | None, fallback: Fallback | None = None) -> Result | None:
        """The stored best, by one indexed read. A miss is counted, and gets a plan if there is a `fallback`."""
        if self.catalog.devices():
            info = self.catalog.select(device)
            device_key = info.key
            with self.database.read() as connection:
                result = results.get_best(connection, problem.key, device_key)
                if not result and info.former_key:
                    result = results.get_best(connection, problem.key, info.former_key)
            if result:
                metrics.HITS.inc()
                return self.catalog.marked(result).model_copy(update={"best_id": result.id})
            self.miss_counter.count(problem, device_key)
        metrics.MISSES.inc()
        return self.fallback(problem, device) if fallback else None

    def misses(self, query: MissQuery) -> list[Miss]:
        device_key = None if query.device is None else self.catalog.select(query.device).key
        self.miss_counter.flush()
        with self.database.read() as connection:
            return misses.most_missed(connection, device_key, query.limit, query.format)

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
                result = result and self._marked(connection, [result])[0]
        if result is None:
            raise _no_result(result_id)
        return result

    def results(self, query: ResultQuery) -> Page[Result]:
        """Stored results, newest first."""
        if query.op not in (None, *PROBLEM_TYPES, SOURCE):
            raise invalid("op", f"must be one of {', '.join(PROBLEM_TYPES)}, got {query.op!r:.60}")
        equal = query.model_dump(mode="json", include={"op", "dtype", "template"}, exclude_none=True)
        if query.device is not None:
            equal["device_key"] = self.catalog.select(query.device).key
        if query.best:
            equal["is_best"] = True
        conditions = [tables.results.c[name] == value for name, value in equal.items()]
        if query.stale is not None:
            conditions.append(self._stale if query.stale else ~self._stale)
        if query.format < NEWEST_FORMAT:
            conditions.append(tables.results.c.format <= query.format)
        with self.database.read() as connection:
            page = listing.page(connection, conditions, query.limit, query.cursor)
            marked = self._marked(connection, page.items)
        return Page(items=[result for result in marked if not query.due or self.catalog.is_due(result)], next=page.next)

    def source(self, result: Result) -> str:
        if result.match != "exact":
            return self._fallbacks.source(result)
        with self.database.read() as connection:
            source = results.artifact(connection, result).source
        _check_intact(result, source)
        return source

    def artifact(self, result: Result) -> Artifact:
        if result.match != "exact":
            cause = "id: a fallback plan has no binary. Compile its source, or tune the problem."
            raise HiptuneError(cause, "not_found", "id")
        with self.database.read() as connection:
            code = results.artifact(connection, result)
        _check_intact(result, code.source, code.binary)
        return code

    def delete(self, result_id: str) -> Deleted:
        stale = self._stale
        with self.database.write() as connection:
            deleted = deleting.delete_result(connection, result_id, stale)
        if deleted is None:
            raise _no_result(result_id)
        log.info("Result deleted", extra={"result": result_id})
        return deleted

    def prune(self, request: PruneRequest) -> Pruned:
        return deleting.prune(self.database, request, self._stale)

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
            stored = self._stored(connection, request, device.key) if names_known else None
            if stored and not _to_compare(request, stored):
                return stored
            served = fleet.live_workers(connection)[device.key]
        if not served and not self.leases.has_worker(device.key):
            admit(request.problem, options, device, quickly)  # a fault in the request comes first: no worker mends it
            cause = f"device: no worker for {device.key} is alive. Its stored results are still served."
            raise HiptuneError(cause, "no_worker", "device")
        answer = self._queue(request, device, asked_at, self.max_queued, quickly, stored)
        return self.job(answer.id) if isinstance(answer, Job) and answer.result else answer

    def job(self, job_id: str) -> Job:
        with self.database.read() as connection:
            if job := jobs.get(connection, job_id):
                return self._marked_jobs(connection, [job])[0]
        raise HiptuneError(f"id: there is no job {job_id!r:.60}.", "not_found", "id")

    def jobs(self, query: JobQuery) -> Page[Job]:
        """Newest first."""
        with self.database.read() as connection:
            page = jobs.page(connection, query)
            return Page(items=self._marked_jobs(connection, page.items), next=page.next)

    def cancel(self, job_id: str) -> Job:
        with journal.write(self.database) as connection:
            jobs.cancel(connection, job_id)
        return self.job(job_id)

    def _queue(
        self,
        request: TuneRequest,
        device: DeviceInfo,
        asked_at: float,
        limit: int | None,
        quickly: bool = False,
        stored: Result | None = None,
    ) -> Result | Job:
        if not stored:
            with self.database.read() as connection:  # before admission, which takes most of a second
                if job := jobs.shared_or_room(connection, request.job_key(device.key), device.key, asked_at, limit):
                    return job
            admit(request.problem, request.settings.options, device, quickly)
        with journal.write(self.database) as connection:
            # A job is stamped as done before its commit, so it may have seemed too old to share.
            stored = self._stored(connection, request, device.key)
            if stored and not _to_compare(request, stored):
                return stored
            job = jobs.submit(connection, request, device.key, asked_at, limit, stored)
        self.doorbell.ring()
        return job

    def _stored(self, connection: Connection, request: TuneRequest, device_key: str) -> Result | None:
        if request.settings.force:
            return None
        templates = request.settings.templates
        best = results.get_best(connection, request.problem.key, device_key)
        found = [best] if best and (not templates or best.template_hashes.keys() <= set(templates)) else []
        if templates:
            found += results.from_templates(connection, request.problem.key, device_key, templates)
        usable = (result for result in self._marked(connection, found) if result.complete and not result.stale)
        return next((result for result in usable if not results.damaged_part(connection, result)), None)

    @property
    def _stale(self) -> ColumnElement[bool]:
        return results.is_stale(self.catalog.devices().values(), self.catalog.hashes)

    def _marked(self, connection: Connection, stored: Sequence[Result]) -> list[Result]:
        """With `stale` and `best_id` as they are now."""
        best_ids = results.best_ids(connection, [result.id for result in stored]) if stored else {}
        return [self.catalog.marked(it).model_copy(update={"best_id": best_ids.get(it.id)}) for it in stored]

    def _marked_jobs(self, connection: Connection, found: Sequence[Job]) -> list[Job]:
        marked = {it.id: it for it in self._marked(connection, [job.result for job in found if job.result])}
        return [job.model_copy(update={"result": job.result and marked[job.result.id]}) for job in found]


def _to_compare(request: TuneRequest, stored: Result) -> bool:
    return request.settings.compare and stored.timing is not None and stored.timing.vendor_us is None


def _no_result(result_id: str) -> HiptuneError:
    return HiptuneError(f"id: there is no result {result_id!r:.60}.", "not_found", "id")


def _check_intact(result: Result, source: str, binary: bytes | None = None) -> None:
    if part := result.damaged_part(source, binary):
        cause = f"The stored {part} of result {result.id} is damaged: it does not match its hash."
        raise HiptuneError(f"{cause} Tune its problem again, or restore an archive that holds it.", "damaged")
