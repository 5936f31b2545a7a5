"""What is particular to SQLite."""

import fcntl
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, ClauseElement, Engine, PoolProxiedConnection, create_engine, event
from sqlalchemy.dialects.sqlite import dialect
from sqlalchemy.sql.compiler import SQLCompiler

from hiptune.model.errors import HiptuneError, invalid

BUSY_SECONDS = 30
BEGIN = "BEGIN IMMEDIATE"


def engine(path: Path) -> Engine:
    # The pool has no limit, so a read on the event loop never waits for a connection.
    made = create_engine(
        URL.create("sqlite", database=str(path)),
        max_overflow=-1,
        connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
    )
    event.listen(made, "connect", _configure)
    return made


class PointReader:
    """Reads on a connection that it keeps, since the pool and SQLAlchemy cost far more than one indexed read."""

    def __init__(self, made: Engine) -> None:
        self._engine = made
        self._turn = threading.Lock()
        self._connection: PoolProxiedConnection | None = None

    def first(self, statement: ClauseElement, values: Mapping[str, object]) -> Sequence[Any] | None:
        text, constants = _compiled(statement)
        try:
            with self._turn:
                self._connection = self._connection or self._engine.raw_connection()
                cursor = self._connection.cursor()
                cursor.execute(text, {**constants, **values})
                return next(iter(cursor.fetchall()), None)  # an unfinished statement would hold its snapshot
        except sqlite3.Error as error:
            raise HiptuneError(f"The database failed: {error}.", "storage") from None

    def close(self) -> None:
        with self._turn:
            if self._connection:
                self._connection.close()
                self._connection = None


@cache
def _compiled(statement: ClauseElement) -> tuple[str, Mapping[str, object]]:
    compiled = statement.compile(dialect=dialect(paramstyle="named"))
    assert isinstance(compiled, SQLCompiler)
    expanded = compiled.construct_expanded_state(compiled.params)
    return expanded.statement, expanded.parameters


def use_wal(made: Engine, path: Path) -> None:
    # Where two processes switch a new file to WAL together, SQLite fails one of them without waiting.
    with _locked(path.parent), made.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")


def back_up(path: Path, copy: Path) -> None:
    """Copy one moment of a database that may be in use, without migrating it. The copy appears whole or not at all."""
    if not os.path.exists(path):
        raise invalid("db", f"there is no file {path}")
    if os.path.lexists(copy):
        raise invalid("file", f"{copy} exists already")
    try:
        with tempfile.TemporaryDirectory(prefix=".hiptune-", dir=copy.parent) as folder:
            draft = Path(folder, "draft")
            with closing(sqlite3.connect(path, BUSY_SECONDS)) as source, closing(sqlite3.connect(draft)) as target:
                if not source.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
                    raise invalid("db", f"{path} is not a database of hiptune")
                source.backup(target)  # in one step, because every write would restart a stepwise copy
            draft.rename(copy)
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise HiptuneError(f"Cannot copy {path} to {copy}: {cause}.", "storage") from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A lock on the folder leaves no file behind, and cannot disturb SQLite's own locks."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # Heartbeats commit several times a second. In WAL mode a commit survives a killed process without a sync.
    connection.execute("PRAGMA synchronous = NORMAL")
