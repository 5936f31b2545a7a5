"""`/results`."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from hiptune.db import trials
from hiptune.model.dtype import DType
from hiptune.model.errors import invalid
from hiptune.model.ops import PROBLEM_TYPES
from hiptune.model.page import Page
from hiptune.model.problem import AnyCase
from hiptune.model.result import Result, Trial
from hiptune.service.core import Service
from hiptune.service.http.errors import documented
from hiptune.service.http.routes.parameters import Paging


class Filter(Paging):
    op: Annotated[str | None, AnyCase] = None
    dtype: DType | None = None
    template: Annotated[str | None, AnyCase] = None
    device: str | None = None
    best: bool = Field(False, description="Only the results that `/best` serves now.")
    stale: bool | None = Field(None, description="Only the results that are stale, or only those that are not.")
    due: bool = Field(False, description="Only those that are stale, or older than a template that serves them.")


class BinaryResponse(Response):
    media_type = "application/octet-stream"


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/results", tags=["results"])
    missing = documented({404: "No result has this id."})

    @routes.get("")
    def list_results(query: Annotated[Filter, Query()]) -> Page[Result]:
        """Stored results, newest first, former winners included."""
        if query.op not in (None, *PROBLEM_TYPES):
            raise invalid("op", f"must be one of {', '.join(PROBLEM_TYPES)}, got {query.op!r:.60}")
        where = query.model_dump(mode="json", include={"op", "dtype", "template"}, exclude_none=True)
        if query.device is not None:
            where["device_key"] = service.catalog.select(query.device).key
        return service.results(where, query.best, query.stale, query.limit, query.cursor, query.due)

    @routes.get("/{id}", responses=missing)
    def get_result(id: str) -> Result:
        """One result or fallback plan. An id names one plan and source for good."""
        return service.result(id)

    @routes.get("/{id}/source", responses=missing, response_class=PlainTextResponse)
    def get_source(id: str) -> str:
        """The result's one self-contained source file."""
        return service.source(service.result(id))

    @routes.get("/{id}/binary", responses=missing, response_class=BinaryResponse)
    def get_binary(id: str) -> Response:
        """The code object that was verified. A fallback plan has none."""
        return BinaryResponse(service.artifact(service.result(id)).binary)

    @routes.get("/{id}/trials", responses=missing)
    def get_trials(id: str) -> list[Trial]:
        """Every trial of every search that ended in this result, oldest first."""
        result = service.result(id)
        with service.database.read() as connection:
            return trials.of_result(connection, result.id)

    return routes
