"""Opening the database, and its transactions."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, event, exc
from sqlalchemy.engine import ExceptionContext

from hiptune.db import postgres, sqlite
from hiptune.db.failures import WriteFailures
from hiptune.db.location import locate, shown
from hiptune.model.errors import HiptuneError

MIN_FREE_BYTES = 2**20  # about what one search stores

_migrating = threading.Lock()  # Alembic keeps its context in a global


def database_path(location: str | Path | None) -> Path | None:
    """The file that a location names, or None for PostgreSQL."""
    place = locate(location)
    return place if isinstance(place, Path) else None


class Database:
    """A SQLite file or a PostgreSQL database, migrated to this release's schema. Threads and processes may share one.

    A failure such as a full disk or a lost connection is a `HiptuneError` with the code `storage`.
    """

    def __init__(self, location: str | Path | None = None) -> None:
        place = locate(location)
        self.name = shown(place)
        self.path = place if isinstance(place, Path) else None
        self._writing = threading.Lock()
        self.write_failures = WriteFailures()
        self._engine = sqlite.engine(place) if isinstance(place, Path) else postgres.engine(place)
        try:
            self._migrate()
        except (OSError, exc.DBAPIError) as error:
            self.close()
            raise HiptuneError(f"db: cannot open {self.name}: {_cause(error)}.", "storage", "db") from None
        event.listen(self._engine, "handle_error", _restate)

    @property
    def networked(self) -> bool:
        return self.path is None

    def read(self) -> Connection:
        """A connection on which each statement sees the latest commit and waits for no writer."""
        try:
            return self._engine.connect()
        except exc.TimeoutError:
            raise HiptuneError("The database failed: all its connections stayed busy.", "storage") from None

    @contextmanager
    def write(self, alone: bool = True) -> Iterator[Connection]:
        """A transaction that excludes all other writers from its first statement.

        One that starts by updating a single row, whose lock guards all else that it does, need not be `alone`.
        """
        alone = alone or not self.networked
        begin = (postgres.BEGIN_ALONE if alone else postgres.BEGIN) if self.networked else sqlite.BEGIN
        # Threads queue on our lock: SQLite's own wait is a sleep with growing intervals, and PostgreSQL's takes up a
        # connection.
        with self._writing if alone else nullcontext(), self.read() as connection:
            try:
                with connection.begin():
                    connection.exec_driver_sql(begin)
                    yield connection
            except HiptuneError as error:
                if error.code == "storage":
                    self.write_failures.note(error.detail)
                raise

    def check_writable(self) -> None:
        """Raises if a write has just failed, or the next is about to. It writes nothing itself."""
        if self.path and shutil.disk_usage(self.path.parent).free < MIN_FREE_BYTES:
            raise HiptuneError("The database's disk is full.", "storage")
        if cause := self.write_failures.recent:
            raise HiptuneError(cause, "storage")

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "hiptune.db:migrations")
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.read() as connection:
            found = MigrationContext.configure(connection).get_current_revision()
        if found and found not in known:
            self.close()
            raise HiptuneError(
                f"db: {self.name} comes from a newer release of hiptune (schema {found}; this release knows "
                f"up to {known[0]}). Upgrade hiptune, or use another database.",
                "storage",
                "db",
            )
        if self.path:
            sqlite.use_wal(self._engine, self.path)
        if found != known[0]:
            with _migrating, self.write() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")


def _restate(context: ExceptionContext) -> None:
    """Leaves alone the errors that blame a statement, and a ping's, which the pool answers by reconnecting."""
    error = context.sqlalchemy_exception
    faulty = exc.IntegrityError | exc.DataError | exc.ProgrammingError
    if isinstance(error, exc.DBAPIError) and not isinstance(error, faulty) and not context.is_pre_ping:
        raise HiptuneError(f"The database failed: {_cause(error)}.", "storage")


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
