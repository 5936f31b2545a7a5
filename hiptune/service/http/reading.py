"""Reading bodies and queries, within limits, so that no input gets further than a 4xx."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any
from urllib.parse import parse_qsl

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.jsontext import read_object, unique_fields

MAX_BODY_BYTES = 64 * 1024
STALL_SECONDS = 60  # a transfer that makes no progress for this long gives up its place


class Places:
    """A `with` block that only so many requests may be in. The next is refused, and not kept waiting."""

    def __init__(self, count: int, what: str) -> None:
        self._free = count
        self._refusal = f"The service is busy with {count} {what}, its limit. Try again later."

    def __enter__(self) -> None:
        if not self._free:
            raise HiptuneError(self._refusal, "busy")
        self._free -= 1

    def __exit__(self, *_: object) -> None:
        self._free += 1


async def json_body(request: Request) -> dict[str, Any]:
    """The body as a JSON object, whatever its content type: `curl -d` calls everything a form."""
    return read_object(await whole_body(request, MAX_BODY_BYTES), "body")


async def whole_body(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, limit, "")])


@asynccontextmanager
async def file_body(request: Request, limit: int, advice: str) -> AsyncIterator[IO[bytes]]:
    """The body in a temporary file that has a name. `advice` is for the sender of one over the limit."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HiptuneError("body: send the file itself, as curl --data-binary @FILE does.", "media_type", "body")
    try:
        with tempfile.NamedTemporaryFile(prefix="hiptune-upload-") as file:
            async for chunk in _chunks(request, limit, advice):
                await run_in_threadpool(file.write, chunk)
            file.flush()
            yield file
    except OSError as error:
        raise HiptuneError(f"The upload could not be stored: {error.strerror}.", "storage") from None


async def _chunks(request: Request, limit: int, advice: str) -> AsyncIterator[bytes]:
    too_large = HiptuneError(f"body: is over the limit of {limit} bytes. {advice}".strip(), "body_too_large", "body")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    stream, size = request.stream(), 0
    try:
        while chunk := await asyncio.wait_for(anext(stream), STALL_SECONDS):  # the last one is empty
            size += len(chunk)
            if size > limit:
                raise too_large
            yield chunk
    except ClientDisconnect:
        raise invalid("body", "the connection closed before its end") from None
    except TimeoutError:
        raise HiptuneError(f"body: nothing came for {STALL_SECONDS} s.", "timeout", "body") from None


def query_pairs(query: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query.decode(errors="replace"), keep_blank_values=True)


def query_fields(query: bytes) -> dict[str, str]:
    return unique_fields(query_pairs(query))
