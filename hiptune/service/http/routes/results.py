"""`/results` and `/prune`."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from hiptune.db import trials
from hiptune.model.page import Page
from hiptune.model.pruning import Deleted, Pruned, PruneRequest
from hiptune.model.queries import ResultQuery
from hiptune.model.result import Result, Trial
from hiptune.service.core import Service
from hiptune.service.http.errors import DAMAGED, documented


class BinaryResponse(Response):
    media_type = "application/octet-stream"


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["results"])
    missing = documented({404: "No result has this id."})

    @routes.get("/results")
    def list_results(query: Annotated[ResultQuery, Query()]) -> Page[Result]:
        """Stored results, newest first, former winners included."""
        return service.results(query)

    @routes.get("/results/{id}", responses=missing)
    def get_result(id: str) -> Result:
        """One result or fallback plan. An id names one plan and source for good."""
        return service.result(id)

    @routes.delete("/results/{id}", responses=missing)
    def delete_result(id: str) -> Deleted:
        """Deletes a result with its code and trials. If it was the best, the next best takes over."""
        return service.delete(id)

    @routes.get("/results/{id}/source", responses=missing | DAMAGED, response_class=PlainTextResponse)
    def get_source(id: str) -> str:
        """The result's one self-contained source file."""
        return service.source(service.result(id))

    @routes.get("/results/{id}/binary", responses=missing | DAMAGED, response_class=BinaryResponse)
    def get_binary(id: str) -> Response:
        """The code object that was verified. A fallback plan has none."""
        return BinaryResponse(service.artifact(service.result(id)).binary)

    @routes.get("/results/{id}/trials", responses=missing)
    def get_trials(id: str) -> list[Trial]:
        """Every trial of every search that ended in this result, oldest first."""
        result = service.result(id)
        with service.database.read() as connection:
            return trials.of_result(connection, result.id)

    @routes.post("/prune")
    def prune(query: Annotated[PruneRequest, Query()]) -> Pruned:
        """Deletes old jobs, trials and former winners."""
        return service.prune(query)

    return routes
