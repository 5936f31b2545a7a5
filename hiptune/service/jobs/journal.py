"""Logs and counts what becomes of jobs. Only the process that commits a change tells of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from hiptune.db.changes import Change, gather
from hiptune.db.database import Database
from hiptune.service import metrics

_UNFINISHED = {"queued": "Job queued", "claimed": "Job claimed", "released": "Job released", "lapsed": "Lease lapsed"}

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # `hiptune tune` reports its own job


@contextmanager
def write(database: Database) -> Iterator[Connection]:
    """`Database.write`, for a transaction that may change jobs."""
    with database.write() as connection:
        changes = gather(connection)
        yield connection
    for change in changes:
        _tell(change)


def _tell(change: Change) -> None:
    fields = {name: value for name, value in change._asdict().items() if name != "step" and value is not None}
    if change.step == "lapsed":
        metrics.LAPSES.labels(change.device).inc()
    elif change.step not in _UNFINISHED:
        metrics.JOBS.labels(change.device, change.step).inc()
        fields["outcome"] = change.step
    level = logging.WARNING if change.step in ("lapsed", "failed") else logging.INFO
    log.log(level, _UNFINISHED.get(change.step, "Job finished"), extra=fields)
