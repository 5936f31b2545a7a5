"""Results out and in."""

import asyncio
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import Field
from starlette.types import Receive, Scope, Send

from hiptune.db.dump import dump
from hiptune.exports import archive
from hiptune.exports.archive import MEDIA_TYPE, Restored
from hiptune.model.record import Input
from hiptune.service import exporting
from hiptune.service.core import Service
from hiptune.service.http import openapi
from hiptune.service.http.errors import DAMAGED, FILE_ERRORS, documented
from hiptune.service.http.reading import STALL_SECONDS, Places, file_body

MAX_ARCHIVE_BYTES = 4 * 2**30
MAX_EXPORTS = 4  # each holds a database connection
MAX_RESTORES = 2


class Nothing(Input):
    """Refuses a filter, which a caller might think had been applied."""


class Naming(Input):
    name: str | None = Field(None, description="The namespace is `hiptune_` and this, or else the result's id.")


class ArchiveResponse(StreamingResponse):
    media_type = MEDIA_TYPE

    def __init__(self, chunks: Generator[bytes, None, None], places: Places, status_code: int = 200) -> None:
        super().__init__(chunks, status_code, {"Content-Disposition": 'attachment; filename="hiptune.jsonl.gz"'})
        self._chunks, self._places = chunks, places

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A reader who leaves, or stops reading, must not keep a database connection open.
        with self._places, closing(self._chunks), suppress(TimeoutError):
            await super().__call__(scope, receive, lambda message: asyncio.wait_for(send(message), STALL_SECONDS))


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["exports"])
    missing = documented({404: "No result has this id."})
    exports, restores = Places(MAX_EXPORTS, "exports"), Places(MAX_RESTORES, "restores")

    @routes.get("/export", response_class=ArchiveResponse, responses=documented({429: "Too many are under way."}))
    def export_results(_: Annotated[Nothing, Query()]) -> ArchiveResponse:
        """An archive of every result, with its source, binary, trials and device."""
        return ArchiveResponse(dump(service.database), exports)

    @routes.post("/restore", responses=FILE_ERRORS, openapi_extra={"requestBody": openapi.FILE_BODY})
    async def restore_results(request: Request, _: Annotated[Nothing, Query()]) -> Restored:
        """Merges an archive from `/export`. One that is damaged or cut short changes nothing."""
        with restores:
            async with file_body(request, MAX_ARCHIVE_BYTES, "`hiptune restore --db` has no limit.") as file:
                await run_in_threadpool(archive.check, file)
                return await run_in_threadpool(exporting.restore_checked, service, file)

    @routes.get("/results/{id}/t4", responses=missing)
    def get_t4(id: str) -> dict[str, Any]:
        """The result's trials in the T4 results format, version 1.0.0."""
        return exporting.t4_of(service, id)

    @routes.get("/results/{id}/header", responses=missing | DAMAGED, response_class=PlainTextResponse)
    def get_header(id: str, query: Annotated[Naming, Query()]) -> str:
        """A self-contained C++ header that launches the verified binary through HIP or CUDA."""
        return exporting.header_of(service, id, query.name)

    return routes
