"""`/misses`."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from hiptune.model.miss import MAX_LISTED, Miss
from hiptune.model.record import Input
from hiptune.service.core import Service


class Filter(Input):
    device: str | None = None
    limit: int = Field(100, ge=1, le=MAX_LISTED)


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["tuning"])

    @routes.get("/misses")
    def list_misses(query: Annotated[Filter, Query()]) -> list[Miss]:
        """The problems that `/best` was asked for and that are still not tuned, the most missed first."""
        return service.misses(query.device, query.limit)

    return routes
