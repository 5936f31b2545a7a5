"""`/tune`."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from hiptune.model.errors import HiptuneError
from hiptune.model.job import Job, TuneRequest
from hiptune.model.result import Result
from hiptune.service.core import Service
from hiptune.service.http import openapi
from hiptune.service.http.errors import BODY_ERRORS, JobError, documented, error_response
from hiptune.service.http.reading import json_body
from hiptune.service.http.routes.parameters import Wait
from hiptune.service.jobs.waiting import WaitingRoom

JSON = "application/json"
# Admitting a problem holds the GIL. With few at once, a crowd finds its jobs queued already, and starves nobody.
ADMITTING_THREADS = 4


def router(service: Service, room: WaitingRoom) -> APIRouter:
    routes = APIRouter(tags=["tuning"])
    admitting = asyncio.Semaphore(ADMITTING_THREADS)

    @routes.post(
        "/tune",
        response_model=Result,
        responses={
            202: {"model": Job, "description": "The job is still going. Follow the `Location` header."},
            409: {"model": JobError, "description": "The job failed or was cancelled."},
            **BODY_ERRORS,
            **documented(
                {429: "The device's queue is full.", 503: "The device has no live worker, or the disk is full."}
            ),
        },
        openapi_extra={"requestBody": openapi.TUNE_BODY},
    )
    async def tune(request: Request, query: Annotated[Wait, Query()]) -> Response:
        """Search for a problem's fastest kernel, unless a complete and current result is stored."""
        asked = TuneRequest.parse(await json_body(request))
        async with admitting:
            answer = await run_in_threadpool(service.submit, asked)
        if isinstance(answer, Result):
            return Response(answer.model_dump_json(), 200, {"Hiptune-Stored": "true"}, JSON)
        try:
            await room.wait(answer.id, query.wait)
        except HiptuneError as error:
            return error_response(error, answer)
        job = await run_in_threadpool(service.job, answer.id) if query.wait else answer
        if not job.finished:
            return Response(job.model_dump_json(), 202, {"Location": f"/jobs/{job.id}"}, JSON)
        try:
            return Response(job.outcome().model_dump_json(), 200, {"Hiptune-Stored": "false"}, JSON)
        except HiptuneError as error:
            return error_response(error, job)

    return routes
