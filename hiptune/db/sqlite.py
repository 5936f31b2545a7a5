"""What is particular to SQLite."""

import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine, event

from hiptune.model.errors import HiptuneError, invalid

BUSY_SECONDS = 30
BEGIN = "BEGIN IMMEDIATE"


def engine(path: Path) -> Engine:
    # The pool has no limit, so a read never waits for a connection.
    made = create_engine(
        URL.create("sqlite", database=str(path)),
        max_overflow=-1,
        connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
    )
    event.listen(made, "connect", _configure)
    return made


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
    # A damaged source must reach the check of its hash, even if it is no longer UTF-8.
    connection.text_factory = lambda text: text.decode(errors="replace")
    connection.execute("PRAGMA foreign_keys = ON")
    # Heartbeats commit several times a second. In WAL mode a commit survives a killed process without a sync.
    connection.execute("PRAGMA synchronous = NORMAL")
