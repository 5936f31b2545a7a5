"""Options that several commands share. Each is also a `HIPTUNE_*` variable."""

import os
from contextvars import ContextVar
from typing import Annotated, Any, Literal

import typer

# The fields of a request whose options have other names.
_RENAMED = {"budget.trials": "trials", "budget.seconds": "seconds", "templates": "template"}

typed_words: ContextVar[tuple[str, ...]] = ContextVar("typed_words", default=())  # of the command that is running


def option(name: str, meaning: str, **details: Any) -> Any:
    return typer.Option(f"--{name}", envvar=_variable(name), help=meaning, show_envvar=False, **details)


def as_given(field: str) -> str:
    """The option or variable by which the user gave a field, or would give it. One written as JSON keeps its name."""
    name, words = _RENAMED.get(field, field).replace("_", "-"), typed_words.get()
    if any(word.partition("=")[0] == f"--{name}" for word in words):
        return f"--{name}"
    if field in _RENAMED and os.environ.get(_variable(name)):
        return _variable(name)
    written = any(f'"{field.rpartition(".")[2]}"' in word for word in words)
    return f"--{name}" if field in _RENAMED and not written else field


def _variable(name: str) -> str:
    return f"HIPTUNE_{name.upper().replace('-', '_')}"


Db = Annotated[
    str | None,
    option("db", "A SQLite file, or a PostgreSQL URL.", metavar="PATH_OR_URL", show_default="in your data folder"),
]
Url = Annotated[str | None, option("url", "Ask this service, not the local database.", metavar="URL")]
Backend = Annotated[
    Literal["auto", "hip", "cuda", "cpu"], option("backend", "The kind of local device.", case_sensitive=False)
]
Device = Annotated[str | None, option("device", "A device key, backend or architecture.", metavar="NAME")]
Trials = Annotated[int | None, option("trials", "Stop a search after this many configs.", metavar="N")]
Seconds = Annotated[float | None, option("seconds", "Stop a search after this long.", metavar="N")]
LogFormat = Annotated[
    Literal["text", "json"], option("log-format", "Of the log, on standard error.", case_sensitive=False)
]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"], option("log-level", "The least that is logged.", case_sensitive=False)
]
Json = Annotated[bool, option("json", "Print only machine-readable output.")]
