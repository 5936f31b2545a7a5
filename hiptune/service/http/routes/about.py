"""`/devices`, `/templates`, `/healthz` and `/metrics`."""

import asyncio
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from hiptune.db import fleet
from hiptune.kernels import registry
from hiptune.kernels.template import Template
from hiptune.model.device import DeviceInfo
from hiptune.model.job import LiveWorker
from hiptune.model.ops import parse_problem
from hiptune.model.record import Record
from hiptune.service import metrics
from hiptune.service.core import Service
from hiptune.service.http import openapi
from hiptune.service.http.errors import documented
from hiptune.service.http.reading import query_fields

PLANNING_THREADS = 2  # listing a problem's spaces holds the GIL, and a crowd must leave threads for `/healthz`


class DeviceStatus(DeviceInfo):
    workers: int
    alive: list[LiveWorker]


class Space(Record):
    """The values that each parameter takes, and how many of their combinations are valid."""

    choices: dict[str, list[int]]
    configs: int


class TemplateInfo(Record):
    name: str
    summary: str
    ops: tuple[str, ...]
    parameters: dict[str, str]
    sha256: str
    space: Space | None


class Health(Record):
    status: Literal["ok"]
    version: str
    workers: int


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["service"])
    planning = asyncio.Semaphore(PLANNING_THREADS)

    @routes.get("/devices")
    def list_devices() -> list[DeviceStatus]:
        """Every device that has ever had a worker, with its limits and the workers that it has now."""
        with service.database.read() as connection:
            devices, live = fleet.known_devices(connection), fleet.roster(connection)
        return [DeviceStatus(**dict(each), workers=len(live[each.key]), alive=live[each.key]) for each in devices]

    @routes.get("/templates", openapi_extra={"parameters": openapi.problem_parameters(required=False)})
    async def list_templates(request: Request) -> list[TemplateInfo]:
        """Every template or, given a problem as `/best` takes it, those that serve it with their spaces."""
        fields = query_fields(request.scope["query_string"])
        if not fields:
            return [_described(template, None) for template in registry.templates().values()]
        async with planning:
            return await run_in_threadpool(_with_spaces, service, fields)

    @routes.get("/healthz", responses=documented({503: "The database cannot be read or written."}))
    def health(request: Request) -> Health:
        """Succeeds while the database can be read and written, with or without workers."""
        service.database.check_writable()
        with service.database.read() as connection:
            workers = fleet.live_workers(connection).total()
        return Health(status="ok", version=request.app.version, workers=workers)

    @routes.get("/metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """For Prometheus."""
        return Response(metrics.exposition(service.database), media_type=metrics.MEDIA_TYPE)

    return routes


def _with_spaces(service: Service, fields: dict[str, str]) -> list[TemplateInfo]:
    device = service.catalog.select(fields.pop("device", None))
    spaces = registry.spaces(parse_problem(fields), device).items()
    return [_described(each, Space(choices=it.choices(), configs=len(it))) for each, it in spaces]


def _described(template: Template[Any], space: Space | None) -> TemplateInfo:
    names = TemplateInfo.model_fields.keys() - {"space"}
    return TemplateInfo(**{name: getattr(template, name) for name in names}, space=space)
