"""`/best`."""

import asyncio
import json
import logging
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field, ValidationError

from hiptune.model.errors import HiptuneError, from_validation, invalid
from hiptune.model.jsontext import check_size, read_list
from hiptune.model.miss import Fallback
from hiptune.model.ops import parse_problem
from hiptune.model.problem import AnyCase, Problem
from hiptune.model.queries import MAX_LOOKUPS, parse_problems
from hiptune.model.record import Input
from hiptune.model.result import Result
from hiptune.service.core import Service
from hiptune.service.http import openapi
from hiptune.service.http.errors import BODY_ERRORS, documented
from hiptune.service.http.reading import query_fields, whole_body

PLANNING_THREADS = 4  # a burst of new shapes must leave threads and cores to everything else
LIST_THREADS = 2  # a long list holds the GIL for most of a second
MAX_LIST_BYTES = 4096 * MAX_LOOKUPS  # several times a problem with every field, indented
MAX_LIST_VALUES = 250 * MAX_LOOKUPS

log = logging.getLogger(__name__)


class OnMiss(Input):
    fallback: Annotated[Fallback | None, AnyCase] = Field(
        None, description="Answer a miss with a plan from the nearest tuned problem, or else the default."
    )
    tune: bool = Field(False, description="Queue a search for a miss.")


class OnDevice(Input):
    device: str | None = Field(None, description=openapi.DEVICE)


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["tuning"])
    planning, listing = asyncio.Semaphore(PLANNING_THREADS), asyncio.Semaphore(LIST_THREADS)

    @routes.get(
        "/best",
        responses=documented({404: "The problem has not been tuned on this device.", 429: "The queue is full."}),
        openapi_extra={"parameters": openapi.problem_parameters(required=True) + openapi.parameters_of(OnMiss)},
    )
    async def best(request: Request) -> Result:
        """The stored best result for a problem. Never waits on a GPU, and needs no live worker."""
        fields = query_fields(request.scope["query_string"])
        try:
            on_miss = OnMiss.model_validate({name: fields.pop(name) for name in OnMiss.model_fields if name in fields})
        except ValidationError as error:
            raise from_validation(error) from None
        problem = parse_problem({name: value for name, value in fields.items() if name != "device"})
        if result := await run_in_threadpool(service.best, problem, fields.get("device")):
            return result
        if not (on_miss.fallback or on_miss.tune):
            raise _not_tuned(f"To tune it, POST /tune with {json.dumps(fields)}")
        async with planning:
            return await run_in_threadpool(_answer_miss, service, problem, fields.get("device"), on_miss)

    @routes.post("/best", responses=BODY_ERRORS, openapi_extra={"requestBody": openapi.PROBLEMS_BODY})
    async def best_of_each(request: Request, query: Annotated[OnDevice, Query()]) -> list[Result | None]:
        """The stored best for each problem of a list, in the same order, with null for a miss."""
        body = await whole_body(request, MAX_LIST_BYTES)
        async with listing:
            return await run_in_threadpool(_best_of_each, service, body, query.device)

    return routes


def _best_of_each(service: Service, body: bytes, device: str | None) -> list[Result | None]:
    check_size(body, "body", MAX_LIST_VALUES)
    items = read_list(body, "body")
    if len(items) > MAX_LOOKUPS:
        raise invalid("body", f"has {len(items)} problems, over the limit of {MAX_LOOKUPS}")
    return [service.best(problem, device) for problem in parse_problems(items)]


def _answer_miss(service: Service, problem: Problem, device: str | None, on_miss: OnMiss) -> Result:
    if not on_miss.fallback:
        answer = service.queue_miss(problem, device)
        if isinstance(answer, Result):
            return answer
        raise _not_tuned(f"Its job is /jobs/{answer.id} ({answer.state}).")
    plan = service.fallback(problem, device)
    if on_miss.tune:
        try:
            service.queue_miss(problem, device)
        except HiptuneError as error:  # such as one too large to tune, whose plan is as good as ever
            level = logging.DEBUG if error.code == "queue_full" else logging.WARNING  # which every miss then meets
            log.log(level, "A miss was not queued: %s", error.detail)
    return plan


def _not_tuned(advice: str) -> HiptuneError:
    return HiptuneError(f"This problem has not been tuned on this device. {advice}", "not_tuned")
