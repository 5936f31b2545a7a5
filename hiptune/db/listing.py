"""Filtered pages of results, at a cost that does not grow with the number of results.

No index on single columns can do that: `op=conv&dtype=fp64` may match nothing, though each half matches millions. But
results that agree in every column that a filter reads have one `kind`, and kinds are few. So a filter is tested on one
result of each kind, and the page is merged from the newest results of the kinds that pass.
"""

from collections.abc import Sequence
from heapq import nlargest

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, func, literal, select, tuple_

from hiptune.db.paging import read_page
from hiptune.db.results import read
from hiptune.db.tables import results
from hiptune.model.page import Page
from hiptune.model.result import Result

_PAST_ALL = 2**63 - 1

# Steps through the index from each kind to the next, where DISTINCT would read all of it.
_other = results.alias()
_first = select(func.min(_other.c.kind).label("kind")).cte("kinds", recursive=True)
_following = select(func.min(_other.c.kind)).where(_other.c.kind > _first.c.kind).scalar_subquery()
_KINDS = _first.union_all(select(_following).where(_first.c.kind.is_not(None)))

Conditions = Sequence[ColumnElement[bool]]


def page(connection: Connection, conditions: Conditions, limit: int, cursor: str | None) -> Page[Result]:
    """`conditions` may read only the columns that make up `kind`."""
    query = select(results.c.document)
    if conditions:
        query = query.where(results.c.number.in_(newest(connection, conditions, limit + 1, int(cursor or _PAST_ALL))))
    return read_page(connection, query, results.c.number, read, limit, cursor)


def newest(connection: Connection, conditions: Conditions, count: int, below: int = _PAST_ALL) -> list[int]:
    """The highest numbers of the results that meet the conditions."""
    head = _of_kind(connection, _KINDS.c.kind, below).limit(1).correlate(_KINDS).scalar_subquery()
    heads = select(results.c.number, results.c.kind).where(results.c.number.in_(select(head).select_from(_KINDS)))
    numbers: list[int] = []
    for number, kind in nlargest(count, connection.execute(heads.where(*conditions))):
        if len(numbers) == count and number < numbers[-1]:
            break
        numbers = nlargest(count, [*numbers, *connection.scalars(_of_kind(connection, kind, below).limit(count))])
    return numbers


def _of_kind(connection: Connection, wanted: ColumnElement[str] | str, below: int) -> Select[int]:
    """The numbers of one kind, the highest first."""
    kind, number = _other.c.kind, _other.c.number
    if connection.dialect.name == "sqlite":
        return select(number).where(kind == wanted, number < below).order_by(number.desc())
    # Given an equality, PostgreSQL walks the primary key instead, expecting to meet the kind soon.
    in_range = (kind >= wanted) & (tuple_(kind, number) < tuple_(wanted, literal(below, BigInteger)))
    return select(number).where(in_range).order_by(kind.desc(), number.desc())
