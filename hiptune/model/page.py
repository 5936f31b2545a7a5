"""Lists that come a page at a time."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from hiptune.model.record import Record

Item = TypeVar("Item")


class Page(Record, Generic[Item]):
    """Pass `next` as `cursor` for the following page. It is null on the last one."""

    items: list[Item]
    next: str | None


def all_items(read: Callable[[str | None], Page[Item]]) -> Iterator[Item]:
    """`read` gives the page at a cursor."""
    page = read(None)
    yield from page.items
    while page.next:
        page = read(page.next)
        yield from page.items
