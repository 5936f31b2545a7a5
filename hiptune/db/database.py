"""Opening the database, and its transactions."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection as SqliteConnection

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from platformdirs import user_data_path
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from hiptune.model.errors import HiptuneError, invalid

BUSY_SECONDS = 30

_migrating = threading.Lock()  # Alembic keeps its context in a global


def database_path(location: str | Path | None) -> Path:
    """The file that a path or a `sqlite:///` URL names. None is the user's default database."""
    if location is None:
        return user_data_path("hiptune") / "hiptune.db"
    name = str(location)
    if "://" in name:
        try:
            url = make_url(name)
        except (ArgumentError, ValueError):
            raise invalid("db", "is neither a path nor a URL like sqlite:///hiptune.db") from None
        if url.get_backend_name() != "sqlite":
            cause = f"db: only SQLite is supported, not {url.get_backend_name()}."
            raise HiptuneError(cause, "unsupported", "db")
        name = url.database or ""
    if name in ("", ":memory:"):
        raise invalid("db", "must name a file")
    return Path(os.path.expanduser(name)).absolute()  # as in a shell, an unknown ~user stays as it is


class Database:
    """A SQLite file, migrated to this release's schema. Threads and processes may share one."""

    def __init__(self, location: str | Path | None = None) -> None:
        self.path = database_path(location)
        self._writing = threading.Lock()
        # The pool has no limit, so a read on the event loop never waits for a connection.
        self._engine = create_engine(
            URL.create("sqlite", database=str(self.path)),
            max_overflow=-1,
            connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
        )
        event.listen(self._engine, "connect", _configure)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._migrate()
        except (OSError, DBAPIError) as error:
            self.close()
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise HiptuneError(f"db: cannot open {self.path}: {cause}.", "storage", "db") from None

    def read(self) -> Connection:
        """A connection on which each statement sees the latest commit and waits for no writer."""
        return self._engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that excludes all other writers from its first statement."""
        # Threads queue on our lock, because SQLite's own wait is a sleep with growing intervals.
        with self._writing, self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "hiptune.db:migrations")
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.read() as connection:
            found = MigrationContext.configure(connection).get_current_revision()
        if found == known[0]:
            return
        if found and found not in known:
            self.close()
            raise HiptuneError(
                f"db: {self.path} comes from a newer release of hiptune (schema {found}; this release knows "
                f"up to {known[0]}). Upgrade hiptune, or use another file.",
                "storage",
                "db",
            )
        # Where two processes switch a new file to WAL together, SQLite fails one of them without waiting.
        with _migrating, _locked(self.path.parent):
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.write() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A lock on the folder leaves no file behind, and cannot disturb SQLite's own locks."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _configure(connection: SqliteConnection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # Heartbeats commit several times a second. In WAL mode a commit survives a killed process without a sync.
    connection.execute("PRAGMA synchronous = NORMAL")
