"""Listing a table newest first, at a cost that does not grow with the page's depth."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Column, Connection, Row, Select

from hiptune.model.page import Item, Page

AnyRow = Row[*tuple[Any, ...]]


def read_page(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    number: Column[int],
    read: Callable[[AnyRow], Item],
    limit: int,
    cursor: str | None,
) -> Page[Item]:
    if cursor:
        query = query.where(number < int(cursor))
    query = query.add_columns(number.label("cursor")).order_by(number.desc()).limit(limit + 1)
    rows = connection.execute(query).all()
    following = str(rows[limit - 1].cursor) if len(rows) > limit else None
    return Page(items=[read(row) for row in rows[:limit]], next=following)
