"""Deleting one result, and pruning all that is old."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import ColumnElement, Connection, Table, delete, false, func, select, update

from hiptune.db import neighbours
from hiptune.db.database import Database
from hiptune.db.results import clear_best, read, set_best
from hiptune.db.tables import artifacts, jobs, results, trials
from hiptune.model.problem import Problem
from hiptune.model.pruning import Deleted, Pruned, PruneRequest
from hiptune.model.unreadable import UnreadableProblem

# For one transaction, so that heartbeats and reports get their turn.
BATCH_ROWS = 2000
BATCH_RESULTS = 20

Condition = ColumnElement[bool]


def delete_result(connection: Connection, result_id: str, stale: Condition) -> Deleted | None:
    """With its code and trials. If it was the best, the fastest of the others takes over, fresh before stale."""
    row = connection.execute(select(results).where(results.c.id == result_id)).first()
    if row is None:
        return None
    keys = {"problem_key": row.problem_key, "device_key": row.device_key}
    others = select(results).filter_by(**keys).where(results.c.id != result_id)
    ranked = connection.execute(others.order_by(results.c.is_best.desc(), stale, results.c.median_us)).all()
    heirs = (it.id for it in ranked if it.is_best or (row.is_best and _has_key(read(it).problem, row.problem_key)))
    best_id = next(heirs, None)
    if row.is_best and best_id:
        set_best(connection, best_id, **keys)
    elif row.is_best:
        clear_best(connection, **keys)
        if not isinstance(problem := read(row).problem, UnreadableProblem):
            neighbours.unfile(connection, problem, row.device_key)
    orphaned = {"result_id": None, "error": "Its result has been deleted."}
    connection.execute(update(jobs).filter_by(result_id=result_id).values(orphaned))
    connection.execute(update(jobs).filter_by(incumbent_id=result_id).values(incumbent_id=None))
    connection.execute(delete(trials).filter_by(result_id=result_id))
    connection.execute(delete(artifacts).filter_by(result_id=result_id))
    connection.execute(delete(results).filter_by(id=result_id))
    return Deleted(id=result_id, best_id=best_id)


def prune(database: Database, request: PruneRequest, stale: Condition) -> Pruned:
    """Each batch is whole, so an interrupted run leaves a sound database, and the same request finishes it."""
    cutoff = time.time() - request.days * 86_400
    old_job, old_result = jobs.c.finished_at < cutoff, results.c.searched_at < cutoff
    former_winner = old_result & ~results.c.is_best
    stale_best = old_result & results.c.is_best & stale if request.stale_bests else false()
    loses_trials = (former_winner | stale_best) if request.keep_trials else old_result
    job_stays = select(jobs).where(jobs.c.id == trials.c.job_id, jobs.c.finished_at.is_(None) | ~old_job).exists()
    old_trial = select(results).where(results.c.id == trials.c.result_id, loses_trials).exists() | (
        trials.c.result_id.is_(None) & ~job_stays
    )

    def delete_results(connection: Connection, _: Table, which: Condition) -> int:
        ids = connection.scalars(select(results.c.id).where(which)).all()
        for result_id in ids:
            delete_result(connection, result_id, stale)
        return len(ids)

    remove = partial(_remove, database, request.dry_run)
    return Pruned(
        trials=remove(trials, old_trial, _delete_rows, BATCH_ROWS),
        jobs=remove(jobs, old_job, _delete_rows, BATCH_ROWS),
        former_winners=remove(results, former_winner, delete_results, BATCH_RESULTS),  # before any could take over
        stale_bests=remove(results, stale_best, delete_results, BATCH_RESULTS),
    )


def _remove(
    database: Database,
    dry_run: bool,
    table: Table,
    which: Condition,
    erase: Callable[[Connection, Table, Condition], int],
    batch: int,
) -> int:
    """Rows are sought without the writers' lock, and tested again under it."""
    number, count, last = table.c.number, 0, 0
    with database.read() as reader:
        if dry_run:
            return reader.execute(select(func.count()).select_from(table).where(which)).scalar_one()
        while found := reader.scalars(select(number).where(which, number > last).order_by(number).limit(batch)).all():
            with database.write() as connection:
                count += erase(connection, table, number.in_(found) & which)
            last = found[-1]
    return count


def _delete_rows(connection: Connection, table: Table, which: Condition) -> int:
    return connection.execute(delete(table).where(which)).rowcount


def _has_key(problem: Problem, key: str) -> bool:
    """A restore keeps, under its old key, a result to whose problem a changed plugin now gives another."""
    return isinstance(problem, UnreadableProblem) or problem.key == key
