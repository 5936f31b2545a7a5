"""The durable job queue. Functions that change a job need a `Database.write` transaction."""

import json
import secrets
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, insert, select, update

from hiptune.db import results, trials
from hiptune.db.changes import Change, Step, note
from hiptune.db.fleet import SILENCE_SECONDS
from hiptune.db.paging import AnyRow, read_page
from hiptune.db.tables import devices, jobs
from hiptune.db.tables import results as results_table
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.job import Claim, Job, JobState, Lease, Lost, TuneRequest, WorkerInfo
from hiptune.model.ops import parse_problem
from hiptune.model.page import Page
from hiptune.model.problem import Problem
from hiptune.model.queries import JobQuery, problem_format
from hiptune.model.result import Result, Trial
from hiptune.model.task import Options, Progress, Report, Task

MAX_ATTEMPTS = 3

_JOBS = (
    select(jobs, devices.c.info.label("device"), results_table.c.document.label("result"))
    .join(devices, jobs.c.device_key == devices.c.key)
    .outerjoin(results_table, jobs.c.result_id == results_table.c.id)
)
_UNFINISHED = jobs.c.state.in_(["queued", "running"])
_NO_LEASE = {"worker_id": None, "lease_token": None, "lease_until": None, "excused": False}


def get(connection: Connection, job_id: str) -> Job | None:
    row = connection.execute(_JOBS.where(jobs.c.id == job_id)).first()
    return _read(row) if row else None


def page(connection: Connection, asked: JobQuery) -> Page[Job]:
    query = _JOBS.where(jobs.c.format <= asked.format, func.coalesce(results_table.c.format, 1) <= asked.format)
    if asked.state:
        query = query.where(jobs.c.state == asked.state)
    if asked.id:
        query = query.where(jobs.c.id.in_(asked.id))
    return read_page(connection, query, jobs.c.number, _read, asked.limit, asked.cursor)


def unfinished_ids(connection: Connection, among: Collection[str]) -> set[str]:
    return set(connection.scalars(select(jobs.c.id).where(_UNFINISHED, jobs.c.id.in_(among))))


def queued(connection: Connection) -> Counter[str]:
    """How many jobs wait for each device key."""
    return _by_device(connection, "queued")


def running(connection: Connection) -> Counter[str]:
    return _by_device(connection, "running")


def shared(connection: Connection, key: str, asked_at: float) -> Job | None:
    """The job that a request can join: one still to finish, or one done since the request came in."""
    just_done = (jobs.c.state == "done") & (jobs.c.finished_at >= asked_at)
    query = _JOBS.where(jobs.c.key == key, (_UNFINISHED & ~jobs.c.cancelling) | just_done)
    row = connection.execute(query).first()
    return _read(row) if row else None


def gave_up(connection: Connection, key: str, since: float) -> Job | None:
    """A job for the same request that has failed or been cancelled since then."""
    query = _JOBS.where(jobs.c.key == key, jobs.c.state.in_(["failed", "cancelled"]), jobs.c.finished_at >= since)
    row = connection.execute(query).first()
    return _read(row) if row else None


def shared_or_room(connection: Connection, key: str, device_key: str, asked_at: float, limit: int | None) -> Job | None:
    """The job that a request can join, however long the queue. With none, the queue must have room."""
    waiting = select(func.count()).where(jobs.c.state == "queued", jobs.c.device_key == device_key)
    count = connection.execute(waiting).scalar_one()  # first, since the job to join may be taking the last place
    job = shared(connection, key, asked_at)
    if job is None and limit is not None and count >= limit:
        raise HiptuneError(f"The queue for {device_key} is full, with {count} waiting. Try again later.", "queue_full")
    return job


def submit(
    connection: Connection,
    request: TuneRequest,
    device_key: str,
    asked_at: float,
    limit: int | None = None,
    stored: Result | None = None,
) -> Job:
    """Queue a job, unless there is one to share. One that starts with a `stored` result only compares it."""
    key = request.job_key(device_key, stored)
    if job := shared_or_room(connection, key, device_key, asked_at, limit):
        return job
    job_id = secrets.token_hex(8)
    connection.execute(
        insert(jobs).values(
            id=job_id,
            key=key,
            device_key=device_key,
            problem=request.problem.model_dump_json(),
            options=request.settings.options.model_dump_json(),
            format=2 if request.settings.compare else problem_format(request.problem),
            result_id=stored and stored.id,
            state="queued",
            cancelling=False,
            attempts=0,
            progress=Progress().model_dump_json(),
            created_at=time.time(),
        )
    )
    note(connection, Change("queued", job_id, device_key))
    return _read(connection.execute(_JOBS.where(jobs.c.id == job_id)).one())


def cancel(connection: Connection, job_id: str) -> None:
    """End a queued job now. A running one ends when its worker, told at the next heartbeat, reports."""
    connection.execute(update(jobs).where(jobs.c.id == job_id, _UNFINISHED).values(cancelling=True))
    unattended = (jobs.c.state == "queued") | _lapsed(time.time())
    _finish(connection, (jobs.c.id == job_id) & unattended, "cancelled")


def claim(connection: Connection, worker: WorkerInfo, only: str | None = None) -> Claim | None:
    """Lease the oldest queued job for the worker's device, or just the job with the id `only`."""
    query = select(jobs).where(jobs.c.state == "queued", jobs.c.device_key == worker.device.key)
    if only:
        query = query.where(jobs.c.id == only)
    row = connection.execute(query.order_by(jobs.c.number).limit(1)).first()
    if row is None:
        return None
    try:
        problem = parse_problem(json.loads(row.problem))
    except HiptuneError as error:  # its op's package was removed; it must not hold up the jobs behind it
        _finish(connection, jobs.c.id == row.id, "failed", error=error.detail)
        return None
    best = results.get(connection, row.result_id) or results.get_best(connection, problem.key, row.device_key)
    lease = Lease(job_id=row.id, token=secrets.token_hex(8))
    connection.execute(
        update(jobs)
        .where(jobs.c.id == row.id)
        .values(
            state="running",
            attempts=row.attempts + 1,
            progress=Progress().model_dump_json(),
            worker_id=worker.id,
            lease_token=lease.token,
            lease_until=time.time() + SILENCE_SECONDS,
            incumbent_id=best and best.id,
        )
    )
    note(connection, Change("claimed", row.id, row.device_key, worker.id, _age(row)))
    return _claim_of(connection, lease, problem, row, best)


def held_by(connection: Connection, worker_id: str) -> Claim | None:
    """The claim that a worker has already been given. This does not renew its lease."""
    row = connection.execute(select(jobs).where(_running_on(worker_id))).first()
    if row is None:
        return None
    lease, best = Lease(job_id=row.id, token=row.lease_token), results.get(connection, row.incumbent_id)
    return _claim_of(connection, lease, parse_problem(json.loads(row.problem)), row, best)


def heartbeat(connection: Connection, lease: Lease, progress: Progress, tried: Sequence[Trial] = ()) -> bool:
    """Renew a lease, store its search's latest trials, and say whether that should go on."""
    until = time.time() + SILENCE_SECONDS
    later = case((jobs.c.lease_until > until, jobs.c.lease_until), else_=until)  # this may land late, after a freeze
    renewal = {"lease_until": later, "excused": False, "progress": progress.model_dump_json()}
    connection.execute(update(jobs).where(_held(lease)).values(renewal))
    row = connection.execute(select(jobs).where(_held(lease))).first()
    if row and tried:
        _save_trials(connection, lease, row, tried)
    return row is not None and not row.cancelling


def report(connection: Connection, lease: Lease, report: Report) -> str | None:
    """Store what a search found and end its job, all or nothing. Gives its device key, unless the lease has passed."""
    row = connection.execute(select(jobs).where(_held(lease)).with_for_update()).first()  # against a late heartbeat
    if row is None:
        return None
    result = report.answer.result if report.answer else None
    if result and (result.problem.key, result.device.key) != (_problem_key(row), row.device_key):
        raise invalid("report", "its result is for another problem or device than its job")
    _save_trials(connection, lease, row, report.trials)
    if result and report.compare_only:
        result = results.save_comparison(connection, result)
    elif report.answer:
        results.save(connection, report.answer)
        trials.attach(connection, lease.job_id, report.answer.result)
        if report.promote:
            results.promote(connection, report.answer.result, row.incumbent_id)
    result_id = result.id if result else None
    if row.cancelling and (report.error or not (result and result.complete)):
        _finish(connection, _held(lease), "cancelled", result_id=result_id)
    elif isinstance(report, Lost):
        _requeue(connection, _held(lease), f"Its search died in each of {MAX_ATTEMPTS} attempts. {report.error}")
    elif result and report.error:
        _finish(connection, _held(lease), "failed", result_id=result_id, error=report.error)
    elif result:
        progress = Progress(
            fraction=1.0,
            best_us=result.timing.median_us if result.timing else None,
            **(result.search.model_dump(exclude={"complete"}) if result.search and not report.compare_only else {}),
        )
        _finish(connection, _held(lease), "done", result_id=result_id, error=None, progress=progress.model_dump_json())
    else:
        _finish(connection, _held(lease), "failed", error=report.error or row.error or "The search found no result.")
    return str(row.device_key)


def release(connection: Connection, worker_id: str) -> None:
    """Queue a stopping worker's job again. An orderly stop is not the job's fault and costs no attempt."""
    _release(connection, _running_on(worker_id))


def excuse(connection: Connection) -> None:
    """The service is stopping, so it will not hear of workers that stop with it. Their next heartbeat undoes this."""
    connection.execute(update(jobs).where(jobs.c.state == "running", ~_lapsed(time.time())).values(excused=True))


def requeue_lapsed(connection: Connection, now: float) -> None:
    """Queue the jobs of workers that fell silent again."""
    if connection.execute(select(jobs.c.id).where(_lapsed(now)).with_for_update()).all():
        _release(connection, _lapsed(now) & jobs.c.excused)
        _requeue(connection, _lapsed(now), f"Its worker died or fell silent in each of {MAX_ATTEMPTS} attempts.")


def _release(connection: Connection, which: ColumnElement[bool]) -> None:
    _finish(connection, which & jobs.c.cancelling, "cancelled")
    _note_all(connection, which, "released")
    connection.execute(update(jobs).where(which).values(state="queued", attempts=jobs.c.attempts - 1, **_NO_LEASE))


def _requeue(connection: Connection, which: ColumnElement[bool], error: str) -> None:
    """At the cost of an attempt. A job that has had them all fails with `error`."""
    _note_all(connection, which, "lapsed")
    _finish(connection, which & jobs.c.cancelling, "cancelled")
    _finish(connection, which & (jobs.c.attempts >= MAX_ATTEMPTS), "failed", error=error)
    connection.execute(update(jobs).where(which).values(state="queued", **_NO_LEASE))


def _by_device(connection: Connection, state: JobState) -> Counter[str]:
    query = select(jobs.c.device_key, func.count()).where(jobs.c.state == state).group_by(jobs.c.device_key)
    return Counter(dict(connection.execute(query).all()))


def _claim_of(connection: Connection, lease: Lease, problem: Problem, job: AnyRow, best: Result | None) -> Claim:
    incumbent = results.artifact(connection, best) if best else None
    options, compare_only = Options.model_validate_json(job.options), bool(job.result_id)
    task = Task(problem=problem, options=options, incumbent=incumbent, compare_only=compare_only)
    return Claim(lease=lease, task=task)


def _save_trials(connection: Connection, lease: Lease, job: AnyRow, tried: Sequence[Trial]) -> None:
    trials.save(connection, lease, _problem_key(job), job.device_key, tried)


def _problem_key(job: AnyRow) -> str:
    return parse_problem(json.loads(job.problem)).key


def _finish(connection: Connection, which: ColumnElement[bool], state: Step, **columns: Any) -> None:
    _note_all(connection, which, state, columns.get("error"))
    ended = {"state": state, "finished_at": time.time()}
    connection.execute(update(jobs).where(which).values(**ended, **_NO_LEASE, **columns))


def _note_all(connection: Connection, which: ColumnElement[bool], step: Step, error: str | None = None) -> None:
    """The jobs are locked, so that no heartbeat makes the note untrue."""
    for row in connection.execute(select(jobs).where(which).with_for_update()).all():
        note(connection, Change(step, row.id, row.device_key, row.worker_id, _age(row), error))


def _age(job: AnyRow) -> float:
    return round(time.time() - float(job.created_at), 3)


def _held(lease: Lease) -> ColumnElement[bool]:
    return (jobs.c.id == lease.job_id) & (jobs.c.lease_token == lease.token)


def _running_on(worker_id: str) -> ColumnElement[bool]:
    return (jobs.c.state == "running") & (jobs.c.worker_id == worker_id)


def _lapsed(now: float) -> ColumnElement[bool]:
    return (jobs.c.state == "running") & (jobs.c.lease_until < now)


def _read(row: AnyRow) -> Job:
    fields = row._asdict()
    documents = ("problem", "device", "options", "progress", "result")
    return Job.model_validate(fields | {name: json.loads(fields[name] or "null") for name in documents})
