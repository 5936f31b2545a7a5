"""A short way to one route, for which FastAPI's routing and dependencies would cost as much as its own work."""

from fastapi import APIRouter, FastAPI, Request
from fastapi.routing import APIRoute
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

from hiptune.model.errors import HiptuneError


def include_express(app: FastAPI, routes: APIRouter) -> None:
    """As `include_router`, for a lone GET at a fixed path that takes the request and gives a response."""
    app.include_router(routes)
    (route,) = routes.routes
    assert isinstance(route, APIRoute)
    app.user_middleware.append(Middleware(_Express, route))  # the innermost, so that no other is passed by


class _Express:
    def __init__(self, app: ASGIApp, route: APIRoute) -> None:
        self._app, self._route = app, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or scope["path"] != self._route.path:
            return await self._app(scope, receive, send)
        scope["route"], request = self._route, Request(scope, receive)
        try:
            response = await self._route.endpoint(request)
        except HiptuneError as error:
            response = await request.app.exception_handlers[HiptuneError](request, error)
        await response(scope, receive, send)
