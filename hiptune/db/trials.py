"""Trials, which are stored while their search runs and joined to a result when it ends."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, select, update

from hiptune.db.tables import jobs, trials
from hiptune.db.upsert import upsert
from hiptune.model.device import DeviceInfo
from hiptune.model.job import Lease
from hiptune.model.result import Result, Trial

MAX_EARLIER = 5000
MAX_PER_NEIGHBOUR = 1000


def save(connection: Connection, lease: Lease, problem_key: str, device_key: str, tried: Sequence[Trial]) -> None:
    """Store an attempt's trials. A config that it has already sent takes the new outcome."""
    shared = {"problem_key": problem_key, "device_key": device_key, "job_id": lease.job_id, "attempt": lease.token}
    statement = upsert(connection, trials)
    statement = statement.on_conflict_do_update(
        index_elements=["attempt", "candidate"], set_={"document": statement.excluded.document}
    )
    # PostgreSQL refuses a statement that sets one row twice.
    if rows := {columns["candidate"]: shared | columns for columns in map(_columns, tried)}:
        connection.execute(statement, list(rows.values()))


def outcomes(connection: Connection, lease: Lease) -> Counter[str]:
    documents = connection.scalars(select(trials.c.document).where(trials.c.attempt == lease.token))
    return Counter(json.loads(document)["outcome"] for document in documents)


def adopt(connection: Connection, job_id: str, problem_key: str, device: DeviceInfo, hashes: Collection[str]) -> None:
    """Give a job the reusable trials of searches that stopped without a result, so that its result shows them."""
    running = select(jobs.c.id).where(jobs.c.state == "running")
    left = _unclaimed(problem_key, device.key) & _current(device, hashes) & trials.c.job_id.not_in(running)
    connection.execute(update(trials).where(left).values(job_id=job_id))


def attach(connection: Connection, job_id: str, result: Result) -> None:
    """Join the trials of all a job's attempts to its result."""
    own = _unclaimed(result.problem.key, result.device.key) & (trials.c.job_id == job_id)
    connection.execute(update(trials).where(own).values(result_id=result.id))


def of_result(connection: Connection, result_id: str) -> list[Trial]:
    query = select(trials.c.document).where(trials.c.result_id == result_id).order_by(trials.c.number)
    return [Trial.model_validate_json(document) for document in connection.scalars(query)]


def earlier(connection: Connection, problem_key: str, device: DeviceInfo, hashes: Collection[str]) -> tuple[Trial, ...]:
    """A problem's trials under the device's compiler and these template hashes."""
    return _latest(connection, _of(problem_key, device.key) & _current(device, hashes), MAX_EARLIER)


def behind(connection: Connection, result: Result, device: DeviceInfo, hashes: Collection[str]) -> tuple[Trial, ...]:
    """A result's own trials, even stale ones, and those of its problem that its search could reuse."""
    useful = (trials.c.result_id == result.id) | _current(device, hashes)
    return _latest(connection, _of(result.problem.key, device.key) & useful, MAX_PER_NEIGHBOUR)


def _latest(connection: Connection, which: ColumnElement[bool], limit: int) -> tuple[Trial, ...]:
    """The last trial of each config among the newest `limit`, the oldest first."""
    query = select(trials.c.candidate, trials.c.document).where(which).order_by(trials.c.number.desc()).limit(limit)
    documents: dict[str, str] = {}
    for candidate, document in connection.execute(query):
        documents.setdefault(candidate, document)
    return tuple(Trial.model_validate_json(document) for document in reversed(documents.values()))


def _of(problem_key: str, device_key: str) -> ColumnElement[bool]:
    return (trials.c.problem_key == problem_key) & (trials.c.device_key == device_key)


def _unclaimed(problem_key: str, device_key: str) -> ColumnElement[bool]:
    return _of(problem_key, device_key) & trials.c.result_id.is_(None)


def _current(device: DeviceInfo, hashes: Collection[str]) -> ColumnElement[bool]:
    return (trials.c.compiler == device.compiler) & trials.c.template_sha256.in_(hashes)


def _columns(trial: Trial) -> dict[str, str]:
    candidate = json.dumps([trial.template, trial.config, *(trial.span or ())], sort_keys=True)
    return {
        "candidate": hashlib.sha256(candidate.encode()).hexdigest()[:16],
        "template_sha256": trial.template_sha256,
        "compiler": trial.compiler,
        "document": trial.model_dump_json(),
    }
