"""Results with their code, and the best result for each problem and device."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, tuple_, update

from hiptune.db import misses, neighbours
from hiptune.db.paging import AnyRow
from hiptune.db.tables import artifacts, best, results
from hiptune.db.upsert import upsert
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.queries import result_format
from hiptune.model.result import Result
from hiptune.model.source import SOURCE
from hiptune.model.task import Artifact

BEST = (
    select(results.c.document)
    .join_from(best, results, best.c.result_id == results.c.id)
    .where(best.c.problem_key == bindparam("problem"), best.c.device_key == bindparam("device"))
)


def get_best(connection: Connection, problem_key: str, device_key: str) -> Result | None:
    row = connection.execute(BEST, {"problem": problem_key, "device": device_key}).first()
    return read(row) if row else None


def get(connection: Connection, result_id: str) -> Result | None:
    row = connection.execute(select(results.c.document).where(results.c.id == result_id)).first()
    return read(row) if row else None


def from_templates(connection: Connection, problem_key: str, device_key: str, templates: Sequence[str]) -> list[Result]:
    """Every stored result of a problem that uses only `templates`, fastest first."""
    query = select(results.c.document).where(
        results.c.problem_key == problem_key, results.c.device_key == device_key, results.c.template.in_(templates)
    )
    found = map(read, connection.execute(query.order_by(results.c.median_us)))
    return [result for result in found if result.template_hashes.keys() <= set(templates)]


def best_ids(connection: Connection, result_ids: Collection[str]) -> dict[str, str]:
    """For each of these results, the id of the best one of its problem and device."""
    same = (best.c.problem_key == results.c.problem_key) & (best.c.device_key == results.c.device_key)
    query = select(results.c.id, best.c.result_id).join_from(results, best, same).where(results.c.id.in_(result_ids))
    return dict(connection.execute(query).all())


def is_stale(devices: Iterable[DeviceInfo], hashes: Collection[str]) -> ColumnElement[bool]:
    """A condition on the table of results, given the devices and the templates' hashes as they are now."""
    compilers = [(device.key, device.compiler) for device in devices]
    other_compiler = tuple_(results.c.device_key, results.c.compiler).not_in(compilers)
    written = results.c.template_sha256
    # A range has a hash for each of its templates. It is fresh if today's hashes account for all that is written.
    known = sum(func.length(written) - func.length(func.replace(written, it, "")) for it in set(hashes))
    other_template = written.not_in(hashes) & (func.length(written) != known)
    return (results.c.template != SOURCE) & (other_template | other_compiler)


def artifact(connection: Connection, result: Result) -> Artifact:
    """Unchecked: see `Result.damaged_part`."""
    row = connection.execute(select(artifacts).where(artifacts.c.result_id == result.id)).first()
    if row is None:
        raise HiptuneError(f"id: the result {result.id} has been deleted.", "not_found", "id")
    return Artifact(result=result, source=row.source, binary=row.binary)


def damaged_part(connection: Connection, result: Result) -> str | None:
    code = artifact(connection, result)
    return result.damaged_part(code.source, code.binary)


def save(connection: Connection, answer: Artifact) -> None:
    """Store a new result, or give a known one its fresh timing and search summary, and its code if that is damaged."""
    found = answer.result
    search = found.search and found.search.model_copy(update={"finished_at": datetime.now(UTC)})
    binary_sha256 = hashlib.sha256(answer.binary).hexdigest()
    fields: dict[str, object] = {"stale": False, "search": search, "binary_sha256": binary_sha256}
    if known := get(connection, found.id):
        fields["created_at"] = known.created_at
        if found.timing and not (found.timing.vendor_us or found.timing.vendor_note):
            found = found.with_comparison(known.timing)
        if known.complete and not found.complete:  # a cancelled search takes nothing from a complete one
            fields["search"] = known.search
        if damaged_part(connection, known):
            put_code(connection, found.id, answer.source, answer.binary)
        else:  # a compiler need not give the same bytes twice
            fields["binary_sha256"] = known.binary_sha256
        connection.execute(update(results).filter_by(id=found.id).values(columns(found.model_copy(update=fields))))
    else:
        connection.execute(insert(results).values(columns(found.model_copy(update=fields))))
        put_code(connection, found.id, answer.source, answer.binary)


def save_comparison(connection: Connection, compared: Result) -> Result | None:
    """Changes nothing else of the result. Gives None if it has been deleted meanwhile."""
    if known := get(connection, compared.id):
        document = known.with_comparison(compared.timing).model_dump_json(exclude={"best_id"})
        connection.execute(update(results).filter_by(id=known.id).values(document=document))
    return known


def put_code(connection: Connection, result_id: str, source: str, binary: bytes) -> None:
    code = {"source": source, "binary": binary}
    statement = upsert(connection, artifacts).values(result_id=result_id, **code)
    connection.execute(statement.on_conflict_do_update(index_elements=["result_id"], set_=code))


def columns(result: Result, problem_key: str | None = None) -> dict[str, object]:
    """`problem_key` is for a problem whose plugin may be missing."""
    return result.model_dump(include={"id", "template", "compiler"}) | {
        "template_sha256": "".join(sorted(result.template_hashes.values())),
        "problem_key": problem_key or result.problem.key,
        "device_key": result.device.key,
        "op": result.problem.op,
        "dtype": result.problem.dtype.value,
        "median_us": result.typical_us,
        "format": result_format(result),
        "searched_at": ((result.search and result.search.finished_at) or result.created_at).timestamp(),
        "document": result.model_dump_json(exclude={"best_id"}),
    }


def promote(connection: Connection, result: Result, incumbent_id: str | None) -> None:
    """Make a stored result the best, in place of the one that its search was measured against."""
    keys = {"problem_key": result.problem.key, "device_key": result.device.key}
    current = get_best(connection, **keys)
    # If another search ended meanwhile, the two were never timed side by side: their own times decide.
    rival_us = current.typical_us if current and current.id != incumbent_id else None
    if rival_us and result.typical_us and rival_us <= result.typical_us:
        return
    if current is None or current.id != result.id:
        set_best(connection, result.id, **keys)
    if current is None:
        neighbours.file(connection, result.problem, result.device.key)


def set_best(connection: Connection, result_id: str, problem_key: str, device_key: str) -> None:
    clear_best(connection, problem_key, device_key)
    connection.execute(insert(best).values(result_id=result_id, problem_key=problem_key, device_key=device_key))
    connection.execute(update(results).filter_by(id=result_id).values(is_best=True))
    misses.forget(connection, problem_key, device_key)


def clear_best(connection: Connection, problem_key: str, device_key: str) -> None:
    keys = {"problem_key": problem_key, "device_key": device_key}
    if former_id := connection.scalar(select(best.c.result_id).filter_by(**keys)):
        connection.execute(delete(best).filter_by(**keys))
        connection.execute(update(results).filter_by(id=former_id).values(is_best=False))


def read(row: AnyRow) -> Result:
    return Result.model_validate_json(row.document)
