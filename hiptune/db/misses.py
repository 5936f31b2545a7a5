"""How often each untuned problem has been looked up."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, select, tuple_

from hiptune.db.tables import best, devices, jobs, misses
from hiptune.db.upsert import upsert
from hiptune.model.job import TuneRequest, TuneSettings
from hiptune.model.miss import Miss
from hiptune.model.ops import PROBLEM_TYPES
from hiptune.model.problem import Problem
from hiptune.model.queries import problem_format

MAX_ROWS = 100_000

_KEY = (misses.c.problem_key, misses.c.device_key)


@dataclass
class Tally:
    problem: Problem
    device_key: str
    count: int = 0
    last_missed_at: float = 0.0


def add(connection: Connection, tallies: Iterable[Tally]) -> None:
    """Add to the counts. A full table forgets the problems that were asked for longest ago."""
    statement = upsert(connection, misses)
    more = {"count": misses.c.count + statement.excluded["count"], "last_missed_at": statement.excluded.last_missed_at}
    rows = [
        {
            "problem_key": tally.problem.key,
            "device_key": tally.device_key,
            "op": tally.problem.op,
            "problem": tally.problem.model_dump_json(),
            "format": problem_format(tally.problem),
            "count": tally.count,
            "last_missed_at": tally.last_missed_at,
        }
        for tally in tallies
    ]
    connection.execute(statement.on_conflict_do_update(index_elements=_KEY, set_=more), rows)
    excess = connection.execute(select(func.count()).select_from(misses)).scalar_one() - MAX_ROWS
    if excess > 0:
        oldest = select(*_KEY).order_by(misses.c.last_missed_at).limit(excess)
        connection.execute(delete(misses).where(tuple_(*_KEY).in_(oldest)))


def forget(connection: Connection, problem_key: str, device_key: str) -> None:
    connection.execute(delete(misses).filter_by(problem_key=problem_key, device_key=device_key))


def most_missed(connection: Connection, device_key: str | None, limit: int, newest_format: int = 1) -> list[Miss]:
    # A count that was still in memory when its problem was tuned arrives after `forget`.
    tuned = select(best).where(best.c.problem_key == misses.c.problem_key, best.c.device_key == misses.c.device_key)
    query = select(misses, devices.c.info).join(devices).where(~tuned.exists(), misses.c.op.in_(PROBLEM_TYPES))
    query = query.where(misses.c.format <= newest_format)
    if device_key:
        query = query.where(misses.c.device_key == device_key)
    rows = connection.execute(query.order_by(misses.c.count.desc(), misses.c.last_missed_at.desc()).limit(limit))
    found = [
        Miss.model_validate(row._asdict() | {"problem": json.loads(row.problem), "device": json.loads(row.info)})
        for row in rows
    ]
    keys = [TuneRequest(problem=miss.problem, settings=TuneSettings()).job_key(miss.device.key) for miss in found]
    unfinished = select(jobs.c.key, jobs.c.id).where(jobs.c.key.in_(keys), jobs.c.finished_at.is_(None))
    job_ids = dict(connection.execute(unfinished.order_by(jobs.c.number)).all())
    return [miss.model_copy(update={"job_id": job_ids.get(key)}) for miss, key in zip(found, keys, strict=True)]
