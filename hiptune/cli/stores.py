"""Where a command finds results: a service over HTTP, or the local database."""

import os
from contextlib import closing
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


def was_typed(context: typer.Context, name: str) -> bool:
    """As opposed to set by a variable."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
