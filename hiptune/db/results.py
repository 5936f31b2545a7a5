"""Results with their code and trials, and the best result for each problem and device."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from hiptune.db.paging import AnyRow, Page, read_page
from hiptune.db.tables import artifacts, best, results, trials
from hiptune.model.result import Result, Trial
from hiptune.model.task import Artifact

# Built once: constructing a statement costs more than running this one.
BEST = (
    select(results.c.id, results.c.template, results.c.template_sha256, results.c.compiler, results.c.document)
    .join_from(best, results, best.c.result_id == results.c.id)
    .where(best.c.problem_key == bindparam("problem"), best.c.device_key == bindparam("device"))
)


def best_row(connection: Connection, problem_key: str, device_key: str) -> AnyRow | None:
    """The best result's JSON, unparsed, beside the columns that tell whether it is stale."""
    return connection.execute(BEST, {"problem": problem_key, "device": device_key}).first()


def get_best(connection: Connection, problem_key: str, device_key: str) -> Result | None:
    row = best_row(connection, problem_key, device_key)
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
    connection: Connection, where: Mapping[str, str], only_best: bool, limit: int, cursor: str | None
) -> Page[Result]:
    """`where` maps columns to the values that they must have."""
    query = select(results.c.document).filter_by(**where)
    if only_best:
        query = query.where(select(best).where(best.c.result_id == results.c.id).exists())
    return read_page(connection, query, results.c.number, _read, limit, cursor)


def artifact(connection: Connection, result: Result) -> Artifact:
    row = connection.execute(select(artifacts).where(artifacts.c.result_id == result.id)).one()
    return Artifact(result=result, source=row.source, binary=row.binary)


def trials_of(connection: Connection, result_id: str) -> list[Trial]:
    query = select(trials.c.document).where(trials.c.result_id == result_id).order_by(trials.c.number)
    return [Trial.model_validate_json(document) for document in connection.scalars(query)]


def save(connection: Connection, answer: Artifact) -> None:
    """Store a new result, or give a known one its fresh timing and search summary."""
    result = answer.result.model_copy(update={"stale": False})
    known = get(connection, result.id)
    if known:
        # A cancelled search takes nothing from a complete one that found the same plan.
        search = known.search if known.complete and not result.complete else result.search
        result = result.model_copy(update={"created_at": known.created_at, "search": search})
    columns = {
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
    if known:
        connection.execute(update(results).where(results.c.id == result.id).values(columns))
    else:
        connection.execute(insert(results).values(id=result.id, **columns))
        code = {"source": answer.source, "binary": answer.binary}
        connection.execute(insert(artifacts).values(result_id=result.id, **code))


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


def save_trials(
    connection: Connection, problem_key: str, device_key: str, result_id: str | None, tried: Sequence[Trial]
) -> None:
    shared = {"problem_key": problem_key, "device_key": device_key, "result_id": result_id}
    if tried:
        connection.execute(insert(trials), [shared | {"document": trial.model_dump_json()} for trial in tried])


def _read(row: AnyRow) -> Result:
    return Result.model_validate_json(row.document)
