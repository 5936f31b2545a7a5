"""The commands that take results out and bring them in."""

import json
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal

import httpx
import typer

from hiptune.cli import output
from hiptune.cli.app import app
from hiptune.cli.options import Db, Json, Url, option
from hiptune.cli.stores import open_store
from hiptune.client.connection import Connection, read_answer
from hiptune.model.errors import invalid

if TYPE_CHECKING:
    from hiptune.exports.archive import Restored

Format = Literal["archive", "t4", "header"]

STANDARD_STREAM = "-"

_SUFFIXES: dict[str, Format] = {".json": "t4", ".h": "header", ".hh": "header", ".hpp": "header", ".cuh": "header"}
_OTHER_TEXT = (".jsonl", ".csv", ".tsv", ".txt", ".yaml", ".cpp", ".cu", ".hip")


@app.command()
def export(
    context: typer.Context,
    file: Annotated[str, typer.Argument(help="Where to write; - is standard output.")] = STANDARD_STREAM,
    form: Annotated[
        Format | None,
        option(
            "format",
            "Every result, one result's trials, or one result as C++.",
            case_sensitive=False,
            show_default="by the file's suffix",
        ),
    ] = None,
    result: Annotated[str | None, option("result", "The id of that one result.", metavar="ID")] = None,
    name: Annotated[str | None, option("name", "A header's namespace is hiptune_NAME.", metavar="NAME")] = None,
    overwrite: Annotated[bool, option("overwrite", "Replace the file if it exists.")] = False,
    url: Url = None,
    db: Db = None,
) -> None:
    """Write an archive of all results, or one result as T4 JSON or a C++ header."""
    with output.reported_errors():
        form = form or _format_of(file, result)
        if (form == "archive") != (result is None):
            raise invalid("result", "goes with --format t4 or --format header, and each of those needs it")
        if result is not None and not re.fullmatch(r"[\w-]+", result):
            raise invalid("result", f"expected the id that `hiptune results` prints, got {result!r:.60}")
        if name is not None and form != "header":
            raise invalid("name", "goes with --format header")
        if form == "archive" and file == STANDARD_STREAM and sys.stdout.isatty():
            raise invalid("file", "an archive is not text, so name a file, like results.jsonl.gz")
        with open_store(context, url, db) as store:
            if isinstance(store, Connection):
                _write(_from_service(store, form, result, name), file, overwrite)
            elif store.devices():
                _write(_from_database(db, form, result, name), file, overwrite)
            else:  # a mistyped path must not pass for a backup
                raise invalid("db", "there is no such database, or it has never had a device")


@app.command()
def restore(
    context: typer.Context,
    file: Annotated[str, typer.Argument(help="An archive from `hiptune export`; - is standard input.")],
    url: Url = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Merge an archive's results into a database."""
    with output.reported_errors(as_json), open_store(context, url, db) as store, _opened(file) as opened:
        restored = _to_service(store, opened) if isinstance(store, Connection) else _to_database(db, opened)
    typer.echo(restored.model_dump_json() if as_json else _summary(restored))


def _format_of(file: str, result: str | None) -> Format:
    """An archive is gzip, which a name that promises text would hide."""
    suffix = Path(file).suffix.lower()
    if suffix in _SUFFIXES and result is not None:
        return _SUFFIXES[suffix]
    if result is None and suffix in (*_SUFFIXES, *_OTHER_TEXT):
        archive = "all results go into a gzip archive, so name it like all.jsonl.gz, or give --format archive"
        one = f"a {suffix} file holds one result, so give --result with an id from `hiptune results`. Otherwise, "
        raise invalid("file", one + archive if suffix in _SUFFIXES else archive)
    return "archive"


def _from_service(connection: Connection, form: Format, result_id: str | None, name: str | None) -> Iterator[bytes]:
    from hiptune.exports.archive import MEDIA_TYPE

    if result_id is None:
        return connection.download("/export", MEDIA_TYPE)
    media_type = "application/json" if form == "t4" else "text/plain"
    return connection.download(
        f"/results/{result_id}/{form}", media_type, params={} if name is None else {"name": name}
    )


def _from_database(db: str | None, form: Format, result_id: str | None, name: str | None) -> Iterator[bytes]:
    from hiptune.db.database import Database
    from hiptune.db.dump import dump
    from hiptune.service import exporting
    from hiptune.service.core import Service

    with closing(Database(db)) as database:
        if result_id is None:
            yield from dump(database)
        elif form == "t4":
            yield f"{json.dumps(exporting.t4_of(Service(database), result_id))}\n".encode()
        else:
            yield exporting.header_of(Service(database), result_id, name).encode()


def _to_service(connection: Connection, file: IO[bytes]) -> "Restored":
    from hiptune.exports.archive import MEDIA_TYPE, Restored

    patience = httpx.Timeout(None, connect=10)  # the answer comes when all is stored
    response = connection.send("POST", "/restore", content=file, headers={"Content-Type": MEDIA_TYPE}, timeout=patience)
    return read_answer(response, Restored)


def _to_database(db: str | None, file: IO[bytes]) -> "Restored":
    from hiptune.db.database import Database
    from hiptune.exports import archive
    from hiptune.service.core import Service
    from hiptune.service.exporting import restore_checked

    archive.check(file)  # first, so that a bad file does not even create a database
    with closing(Database(db)) as database:
        return restore_checked(Service(database), file)


def _summary(restored: "Restored") -> str:
    lines = [
        f"Added {restored.added} of {restored.results} results, and {restored.trials} trials. "
        f"{restored.promoted} became the best for their problem.",
        *(f"New device: {key}" for key in restored.devices),
    ]
    if restored.repaired:
        lines.append(f"Repaired {restored.repaired} damaged results.")
    if restored.left_out:
        ids = ", ".join(restored.left_out)
        lines.append(f"The archive lacks these results, which were damaged in the database that it came from: {ids}")
    if restored.unreadable:
        lines.append(
            f"{restored.unreadable} are of an op that no package installed there can read. They are kept; "
            "install the package that tuned them and restore again, so that every look-up finds them."
        )
    return "\n".join(lines)


def _write(chunks: Iterable[bytes], file: str, overwrite: bool) -> None:
    """A file appears only when it is whole, so a failed export leaves the last backup as it was."""
    try:
        if file == STANDARD_STREAM:
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
            return
        path = Path(os.path.realpath(file))
        if path.exists() and not (overwrite and path.is_file()):
            raise invalid(
                "file", f"{file} exists" + ("; --overwrite replaces it" if path.is_file() else ", and is no plain file")
            )
        partial = path.with_name(f".hiptune-{secrets.token_hex(8)}.part")
        with ExitStack() as cleanup:
            with partial.open("xb") as opened:
                cleanup.callback(partial.unlink, missing_ok=True)
                opened.writelines(chunks)
                opened.flush()
                os.fsync(opened.fileno())
            partial.replace(path)
    except OSError as error:
        raise invalid("file", f"cannot write to {file}: {error.strerror}") from None


@contextmanager
def _opened(file: str) -> Iterator[IO[bytes]]:
    """An archive is read twice, so a pipe's goes through a temporary file."""
    try:
        with nullcontext(sys.stdin.buffer) if file == STANDARD_STREAM else open(file, "rb") as opened:
            if opened.seekable():
                yield opened
            else:
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(opened, copy)
                    copy.seek(0)
                    yield copy
    except OSError as error:
        raise invalid("file", f"cannot read {file}: {error.strerror}") from None
