"""What is particular to PostgreSQL."""

from typing import Any

from sqlalchemy import URL, Engine, create_engine, event

from hiptune.model.errors import HiptuneError

CONNECTIONS = 16  # of one process; PostgreSQL allows 100 in all by default
# The URL's query may say otherwise. These notice a machine that has vanished without closing its sockets.
_DEFAULTS = {"connect_timeout": "5", "keepalives_idle": "10", "keepalives_interval": "5", "tcp_user_timeout": "30000"}

# The limits keep a process that froze in a transaction from holding up the others for ever.
BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL lock_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '20s'"
)
# With one writer at a time, as in SQLite, a transaction may act on what it has read.
BEGIN_ALONE = f"{BEGIN}; SELECT pg_advisory_xact_lock({int.from_bytes(b'hiptune')})"


def engine(url: URL) -> Engine:
    try:
        made = create_engine(
            url.set(query=_DEFAULTS | dict(url.query)),
            pool_size=CONNECTIONS,
            max_overflow=0,
            pool_pre_ping=True,  # so that a restart of PostgreSQL fails no later request
            # A prepared statement lives in one session, and behind PgBouncer the next call may meet another.
            connect_args={"autocommit": True, "client_encoding": "utf8", "prepare_threshold": None},
        )
    except ImportError:
        raise HiptuneError(
            "PostgreSQL needs psycopg; install the `postgres` extra of hiptune.", "unavailable"
        ) from None
    event.listen(made, "before_cursor_execute", _replace_nul, retval=True)
    return made


def _replace_nul(_connection: object, _cursor: object, statement: str, values: Any, *_: object) -> tuple[str, Any]:
    """PostgreSQL's text cannot hold NUL. Replaced, it matches no name or id, and leaves a message readable."""

    def replaced(value: Any) -> Any:
        if isinstance(value, str):
            return value.replace("\0", "\N{REPLACEMENT CHARACTER}")
        if isinstance(value, dict):
            return {name: replaced(item) for name, item in value.items()}
        return type(value)(map(replaced, value)) if isinstance(value, list | tuple) else value

    return statement, replaced(values)
