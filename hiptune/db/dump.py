"""Every result of a database, as the lines of an archive."""

import logging
from collections.abc import Generator, Iterable, Iterator
from itertools import groupby, islice

from sqlalchemy import Connection, bindparam, select

from hiptune.db import listing
from hiptune.db.database import Database
from hiptune.db.paging import AnyRow
from hiptune.db.tables import artifacts, best, devices, results, trials
from hiptune.exports import archive
from hiptune.exports.archive import MAX_TRIALS_PER_LINE, DeviceLine, Line, ResultLine, TrialsLine
from hiptune.model.device import DeviceInfo
from hiptune.model.result import Result, Trial

# One statement, so that it sees one moment: each problem has one best, whatever is tuned meanwhile.
_RESULTS = (
    select(results.c.problem_key, results.c.document, devices.c.info, artifacts.c.source, artifacts.c.binary)
    .add_columns(best.c.result_id.is_not(None).label("is_best"))
    .select_from(results.outerjoin(artifacts).outerjoin(devices).outerjoin(best, best.c.result_id == results.c.id))
    .order_by(results.c.number)
    .execution_options(yield_per=16)
)
_TRIALS = (
    select(trials.c.job_id, trials.c.attempt, trials.c.document)
    .where(trials.c.result_id == bindparam("result"))
    .order_by(trials.c.number)
    .execution_options(yield_per=MAX_TRIALS_PER_LINE)
)

log = logging.getLogger(__name__)


def dump(database: Database) -> Generator[bytes, None, None]:
    """An archive's bytes. It holds a connection until it ends or is closed, but holds up no writer.

    A damaged result is left out and named at the end: with it, no restore would take the archive.
    """
    left_out: list[str] = []
    with database.read() as connection:
        connection.exec_driver_sql("BEGIN")  # PostgreSQL streams rows only inside a transaction
        version = archive.VERSION if listing.newest(connection, [results.c.format > 1], 1) else 1
        with connection.execute(_RESULTS) as rows:
            yield from archive.write(version, _lines(connection, rows, left_out), left_out)


def _lines(connection: Connection, rows: Iterable[AnyRow], left_out: list[str]) -> Iterator[Line]:
    described = set()
    for row in rows:
        result = Result.model_validate_json(row.document)
        if part := result.damaged_part(row.source, row.binary):
            log.warning("Result %s is left out of the archive, because its %s is damaged.", result.id, part)
            left_out.append(result.id)
            continue
        if result.device.key not in described:
            described.add(result.device.key)
            yield DeviceLine(kind="device", device=DeviceInfo.model_validate_json(row.info))
        yield ResultLine(
            kind="result",
            problem_key=row.problem_key,
            best=row.is_best,
            result=result,
            source=row.source,
            binary=row.binary,
            binary_sha256=str(result.binary_sha256),
        )
        yield from _trials(connection, result.id)


def _trials(connection: Connection, result_id: str) -> Iterator[TrialsLine]:
    with connection.execute(_TRIALS, {"result": result_id}) as rows:
        for (job_id, attempt), run in groupby(rows, lambda row: (row.job_id, row.attempt)):
            tried = (Trial.model_validate_json(row.document) for row in run)
            while some := tuple(islice(tried, MAX_TRIALS_PER_LINE)):
                yield TrialsLine(kind="trials", job_id=job_id, attempt=attempt, trials=some)
