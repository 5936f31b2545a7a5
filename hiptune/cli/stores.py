"""Where a command finds results: a service over HTTP, or the local database."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import typer

from hiptune.cli.options import Backend
from hiptune.client.connection import Connection
from hiptune.model.errors import invalid

if TYPE_CHECKING:
    from hiptune.service.local import LocalService

Store: TypeAlias = "Connection | LocalService"


def open_store(context: typer.Context, url: str | None, db: str | None, backend: Backend = "auto") -> "closing[Store]":
    """`--url` or `--db`, whichever was typed. Between the two variables, the service wins."""
    typed = {name for name in ("url", "db") if was_typed(context, name)}
    if len(typed) == 2:
        raise invalid("url", "give --url or --db, not both")
    if url and "db" not in typed:
        return closing(Connection(url, os.environ.get("HIPTUNE_TOKEN")))
    from hiptune.service.local import LocalService  # a second of imports, which only this path needs

    return closing(LocalService(db, backend))


@contextmanager
def open_existing(
    context: typer.Context, url: str | None, db: str | None, backend: Backend = "auto"
) -> Iterator[Store]:
    """For a command that would take a mistyped `--db` for an empty one."""
    with open_store(context, url, db, backend) as store:
        if db and (absent := absent_database(store, db)):
            if was_typed(context, "db"):
                raise invalid("db", f"there is no database at {absent}")
            typer.echo(f"There is no database at {absent}, which HIPTUNE_DB names.", err=True)
        yield store


def absent_database(store: Store, db: str | None) -> Path | None:
    """The SQLite file that `store` would read, if there is none."""
    if isinstance(store, Connection):
        return None
    from hiptune.db.database import database_path

    path = database_path(db)
    return path if path and not os.path.exists(path) else None


def was_typed(context: typer.Context, name: str) -> bool:
    """As opposed to set by a variable."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
