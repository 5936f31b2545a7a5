"""`/misses`."""

from typing import Annotated

from fastapi import APIRouter, Query

from hiptune.model.miss import Miss
from hiptune.model.queries import MissQuery
from hiptune.service.core import Service


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["tuning"])

    @routes.get("/misses")
    def list_misses(query: Annotated[MissQuery, Query()]) -> list[Miss]:
        """The problems that `/best` was asked for and that are still not tuned, the most missed first."""
        return service.misses(query)

    return routes
