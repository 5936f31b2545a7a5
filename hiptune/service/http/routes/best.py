"""`/best`."""

import asyncio
import json
import logging
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, NamedTuple, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field, ValidationError

from hiptune.model.errors import HiptuneError, from_validation
from hiptune.model.miss import Fallback
from hiptune.model.ops import parse_problem
from hiptune.model.problem import AnyCase, Problem, check_size
from hiptune.model.record import Input
from hiptune.model.result import Result
from hiptune.service.core import Service
from hiptune.service.http import openapi
from hiptune.service.http.errors import documented
from hiptune.service.http.reading import query_fields

PLANNING_THREADS = 4  # a burst of new shapes must leave threads and cores to everything else

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


class OnMiss(Input):
    fallback: Annotated[Fallback | None, AnyCase] = Field(
        None, description="Answer a miss with a plan from the nearest tuned problem, or else the default."
    )
    tune: bool = Field(False, description="Queue a search for a miss.")


_ON_MISS_FIELDS = tuple(OnMiss.model_fields)


class Lookup(NamedTuple):
    problem: Problem
    key: str
    device: str | None
    on_miss: OnMiss


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["tuning"])
    planning = asyncio.Semaphore(PLANNING_THREADS)

    async def read(method: Callable[..., Answer], *arguments: object) -> Answer:
        """A thread costs several times as much as one indexed read of a local file."""
        return await run_in_threadpool(method, *arguments) if service.database.networked else method(*arguments)

    @routes.get(
        "/best",
        response_model=Result,
        responses=documented({404: "The problem has not been tuned on this device.", 429: "The queue is full."}),
        openapi_extra={"parameters": openapi.problem_parameters(required=True) + openapi.parameters_of(OnMiss)},
    )
    async def best(request: Request) -> Response:
        """The stored best result for a problem. Never waits on a GPU, and needs no live worker."""
        query = request.scope["query_string"]
        lookup = _lookup(query)
        if document := await read(service.best_json, lookup.key, lookup.device):
            return Response(document, media_type="application/json")
        check_size(lookup.problem)
        await read(service.count_miss, lookup.problem, lookup.device)
        if not (lookup.on_miss.fallback or lookup.on_miss.tune):
            body = {name: value for name, value in query_fields(query).items() if name not in _ON_MISS_FIELDS}
            raise _not_tuned(f"To tune it, POST /tune with {json.dumps(body)}")
        if lookup.on_miss.tune or not (document := await read(service.known_fallback_json, lookup.key, lookup.device)):
            async with planning:
                document = await run_in_threadpool(_answer_miss, service, lookup)
        return Response(document, media_type="application/json")

    return routes


def _answer_miss(service: Service, lookup: Lookup) -> str:
    if not lookup.on_miss.fallback:
        answer = service.queue_miss(lookup.problem, lookup.device)
        if isinstance(answer, Result):
            return answer.model_dump_json()
        raise _not_tuned(f"Its job is /jobs/{answer.id} ({answer.state}).")
    plan = service.fallback_json(lookup.problem, lookup.device)
    if lookup.on_miss.tune:
        try:
            service.queue_miss(lookup.problem, lookup.device)
        except HiptuneError as error:  # such as one too large to tune, whose plan is as good as ever
            level = logging.DEBUG if error.code == "queue_full" else logging.WARNING  # which every miss then meets
            log.log(level, "A miss was not queued: %s", error.detail)
    return plan


def _not_tuned(advice: str) -> HiptuneError:
    return HiptuneError(f"This problem has not been tuned on this device. {advice}", "not_tuned")


@lru_cache(maxsize=1024)  # parsing a problem costs more than reading its result
def _lookup(query: bytes) -> Lookup:
    fields = query_fields(query)
    try:
        on_miss = OnMiss.model_validate({name: fields.pop(name) for name in _ON_MISS_FIELDS if name in fields})
    except ValidationError as error:
        raise from_validation(error) from None
    device = fields.pop("device", None)
    problem = parse_problem(fields, sized=False)
    return Lookup(problem, problem.key, device, on_miss)
