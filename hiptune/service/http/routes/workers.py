"""Claim, heartbeat and report, for workers on other machines. Each request may be repeated without harm."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError
from pydantic_core import to_json

from hiptune.model.errors import HiptuneError, from_validation
from hiptune.model.fleet import MAX_TRIALS_PER_MESSAGE, Ending, Greeting, Heartbeat
from hiptune.model.job import WorkerInfo
from hiptune.model.jsontext import parse_within
from hiptune.model.record import Record
from hiptune.service.core import Service
from hiptune.service.http.reading import whole_body
from hiptune.service.jobs.dispatch import RemoteDispatcher
from hiptune.version import VERSION

MAX_REPORT_BYTES = 64 * 2**20  # with a source and a binary
MAX_MESSAGE_BYTES = 8 * 2**20  # of any other kind
MAX_VALUES = 200 * MAX_TRIALS_PER_MESSAGE  # of JSON, each of which takes far more memory than text; a trial has 60
THREADS = 8  # their own, so that no lease lapses while its heartbeat waits behind a crowd of users

Message = TypeVar("Message", bound=Record)


def router(service: Service) -> APIRouter:
    # Left out of the schema: it joins two processes of one release, and may change with the next.
    routes = APIRouter(prefix="/workers", include_in_schema=False)
    dispatcher = RemoteDispatcher(service.database, service.catalog, service.doorbell, service.leases)
    threads = ThreadPoolExecutor(THREADS, "fleet")

    def route(kind: type[Message], answer: Callable[[Message], object]) -> Callable[[Request], Awaitable[Response]]:
        def respond(body: bytes) -> Response:
            try:
                message = kind.model_validate(parse_within(body, "body", MAX_VALUES))
            except ValidationError as error:
                raise from_validation(error) from None
            return Response(to_json(answer(message)), media_type="application/json")

        async def endpoint(request: Request) -> Response:
            if not service.has_fleet:
                raise HiptuneError("This service was started without --broker, so it takes no workers.", "not_found")
            body = await whole_body(request, MAX_REPORT_BYTES if kind is Ending else MAX_MESSAGE_BYTES)
            return await asyncio.wrap_future(threads.submit(respond, body))

        return endpoint

    endpoints = {
        "announce": route(Greeting, lambda sent: dispatcher.announce(_accepted(sent, service))),
        "claim": route(Greeting, lambda sent: dispatcher.claim(_accepted(sent, service))),
        "heartbeat": route(Heartbeat, lambda sent: dispatcher.heartbeat(sent.lease, sent.progress, sent.trials)),
        "report": route(Ending, lambda sent: dispatcher.report(sent.lease, sent.report)),
        "leave": route(WorkerInfo, dispatcher.leave),
    }
    for name, endpoint in endpoints.items():
        routes.add_api_route(f"/{name}", endpoint, methods=["POST"], name=name)
    return routes


def _accepted(greeting: Greeting, service: Service) -> WorkerInfo:
    """With other templates than ours, every result of a worker would be stale at once."""
    if greeting.version != VERSION:
        detail = f"The service runs hiptune {VERSION}, but this worker runs {greeting.version:.60}."
        raise HiptuneError(detail, "unsupported")
    if different := sorted({name for name, _ in greeting.templates.items() ^ service.catalog.templates.items()}):
        detail = f"The worker and the service differ in the templates {', '.join(different):.300}."
        raise HiptuneError(f"{detail} Install the same hiptune and plugins on both.", "unsupported")
    return greeting.worker
