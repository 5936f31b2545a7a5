"""Tuning every problem of an uploaded file."""

import asyncio
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from hiptune.devices.child import Child, ChildError
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.job import TuneRequest, TuneSettings
from hiptune.model.record import Input
from hiptune.model.result import Result
from hiptune.service.core import Service
from hiptune.service.http import openapi
from hiptune.service.http.errors import FILE_ERRORS
from hiptune.service.http.reading import Places, file_body
from hiptune.workloads.importer import Importer
from hiptune.workloads.workload import Entry, Workload

MAX_UPLOAD_BYTES = 2**30
MAX_QUEUED = 1000  # over two hours of a GPU, at the default budget
MAX_READ_SECONDS = 600
MAX_UPLOADS = 8
READERS = 2  # the other uploads wait their turn

_TOO_LARGE = "Upload what `hiptune import --json` prints."


class ImportQuery(Input):
    layout: str | None = Field(None, description="`nchw` or `nhwc`: overrides the layouts of every convolution.")
    onnx_dim: list[str] = Field([], description="`NAME=N`, for each symbolic dimension of an ONNX model.")
    device: str | None = Field(None, description="A device key, backend or architecture.")
    seconds: float | None = Field(None, description="The budget of each search.")
    trials: int | None = Field(None, description="The budget of each search.")
    tune: bool = Field(True, description="If false, the file is only read.")


class Queued(Entry):
    """The id of the job that tunes the problem, or that of its stored result, or why there is neither."""

    job: str | None = None
    result: str | None = None
    error: str | None = None


class Batch(Workload):
    problems: list[Queued]  # type: ignore[assignment]


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["tuning"])
    uploads, readers = Places(MAX_UPLOADS, "uploads"), asyncio.Semaphore(READERS)

    @routes.post(
        "/imports",
        response_model=Batch,
        responses=FILE_ERRORS,
        openapi_extra={"requestBody": openapi.FILE_BODY},
    )
    async def import_file(request: Request, query: Annotated[ImportQuery, Query()]) -> Response:
        """Read the body as a log, a list of problems or an ONNX model, and queue its problems, the heaviest first."""
        budget = {"trials": query.trials, "seconds": query.seconds}
        settings = TuneSettings.parse({"budget": budget, "device": query.device})
        Importer(query.layout, query.onnx_dim)  # bad options are refused before the upload, not after it
        if query.tune and service.catalog.devices():
            service.catalog.select(settings.device)
        with uploads:
            async with file_body(request, MAX_UPLOAD_BYTES, _TOO_LARGE) as file, readers:
                workload = await run_in_threadpool(_read, Path(file.name), query)
            batch = await run_in_threadpool(_batch_json, service, workload, settings if query.tune else None)
        return Response(batch, media_type="application/json")

    return routes


def _read(path: Path, query: ImportQuery) -> Workload:
    # In a child: parsing would hold the GIL against every other request, and ONNX's native code can crash.
    with Child("hiptune.workloads.uploaded:UploadImporter", query.layout, query.onnx_dim) as importer:
        try:
            workload: Workload = importer.call("read", path, timeout=MAX_READ_SECONDS)
        except ChildError as error:
            raise invalid("file", f"could not be read: {error}") from None
    return workload


def _batch_json(service: Service, workload: Workload, settings: TuneSettings | None) -> str:
    problems = []
    for rank, entry in enumerate(workload.problems):
        outcome = _submit(service, TuneRequest(problem=entry.problem, settings=settings), rank) if settings else {}
        problems.append(Queued(problem=entry.problem, count=entry.count, **outcome))
    return Batch(problems=problems, notes=workload.notes, totals=workload.totals, unit=workload.unit).model_dump_json()


def _submit(service: Service, request: TuneRequest, rank: int) -> dict[str, str]:
    if rank >= MAX_QUEUED:
        return {"error": f"Only the heaviest {MAX_QUEUED} problems of a file are queued."}
    try:
        answer = service.submit(request, quickly=True)
    except HiptuneError as error:
        return {"error": error.detail}
    return {"result" if isinstance(answer, Result) else "job": answer.id}
