"""Results with their code, and the best result for each problem and device."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, tuple_, update

from hiptune.db import misses, neighbours
from hiptune.db.paging import AnyRow, read_page
from hiptune.db.tables import artifacts, best, results
from hiptune.model.device import DeviceInfo
from hiptune.model.page import Page
from hiptune.model.result import Result
from hiptune.model.task import Artifact

BEST = (
    select(results.c.document)
    .join_from(best, results, best.c.result_id == results.c.id)
    .where(best.c.problem_key == bindparam("problem"), best.c.device_key == bindparam("device"))
)


def get_best(connection: Connection, problem_key: str, device_key: str) -> Result | None:
    row = connection.execute(BEST, {"problem": problem_key, "device": device_key}).first()
    return _read(row) if row else None


def get(connection: Connection, result_id: str) -> Result | None:
    row = connection.execute(select(results.c.document).where(results.c.id == result_id)).first()
    return _read(row) if row else None


def from_templates(connection: Connection, problem_key: str, device_key: str, templates: Sequence[str]) -> list[Result]:
    """Every stored result of a problem that came from one of `templates`, fastest first."""
    query = select(results.c.document).where(
        results.c.problem_key == problem_key, results.c.device_key == device_key, results.c.template.in_(templates)
    )
    return [_read(row) for row in connection.execute(query.order_by(results.c.median_us))]


def page(
    connection: Connection,
    where: Mapping[str, str],
    only_best: bool,
    limit: int,
    cursor: str | None,
    conditions: Sequence[ColumnElement[bool]] = (),
) -> Page[Result]:
    """`where` maps columns to the values that they must have."""
    query = select(results.c.document).filter_by(**where).where(*conditions)
    if only_best:
        query = query.where(select(best).where(best.c.result_id == results.c.id).exists())
    return read_page(connection, query, results.c.number, _read, limit, cursor)


def is_stale(devices: Iterable[DeviceInfo], hashes: Collection[str]) -> ColumnElement[bool]:
    """A condition for `page`, given the devices and the templates' hashes as they are now."""
    compilers = [(device.key, device.compiler) for device in devices]
    return results.c.template_sha256.not_in(hashes) | tuple_(results.c.device_key, results.c.compiler).not_in(compilers)


def artifact(connection: Connection, result: Result) -> Artifact:
    row = connection.execute(select(artifacts).where(artifacts.c.result_id == result.id)).one()
    return Artifact(result=result, source=row.source, binary=row.binary)


def save(connection: Connection, answer: Artifact) -> None:
    """Store a new result, or give a known one its fresh timing and search summary."""
    result = answer.result.model_copy(update={"stale": False})
    known = get(connection, result.id)
    if known:
        # A cancelled search takes nothing from a complete one that found the same plan.
        search = known.search if known.complete and not result.complete else result.search
        result = result.model_copy(update={"created_at": known.created_at, "search": search})
        connection.execute(update(results).where(results.c.id == result.id).values(columns(result)))
    else:
        connection.execute(insert(results).values(id=result.id, **columns(result)))
        code = {"source": answer.source, "binary": answer.binary}
        connection.execute(insert(artifacts).values(result_id=result.id, **code))


def columns(result: Result) -> dict[str, object]:
    return {
        "problem_key": result.problem.key,
        "device_key": result.device.key,
        "op": result.problem.op,
        "dtype": result.problem.dtype.value,
        "template": result.template,
        "template_sha256": result.template_sha256,
        "compiler": result.compiler,
        "median_us": result.timing and result.timing.median_us,
        "document": result.model_dump_json(),
    }


def promote(connection: Connection, result: Result, incumbent_id: str | None) -> None:
    """Make a stored result the best, in place of the one that its search was measured against."""
    keys = {"problem_key": result.problem.key, "device_key": result.device.key}
    current = get_best(connection, **keys)
    # If another search ended meanwhile, the two were never timed side by side: their own times decide.
    rival = current.timing if current and current.id != incumbent_id else None
    if rival and result.timing and rival.median_us <= result.timing.median_us:
        return
    connection.execute(delete(best).filter_by(**keys))
    connection.execute(insert(best).values(result_id=result.id, **keys))
    if current is None:
        neighbours.file(connection, result.problem, result.device.key)
        misses.forget(connection, **keys)


def _read(row: AnyRow) -> Result:
    return Result.model_validate_json(row.document)
