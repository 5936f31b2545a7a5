"""Every failure as `{detail, code, field}`, with its HTTP status."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from hiptune.model.errors import HiptuneError, from_complaint
from hiptune.model.job import RETRY_AFTER_SECONDS, Job
from hiptune.model.record import Record

_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "cross_site": 403,
    "wrong_host": 403,
    "not_found": 404,
    "not_tuned": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "failed": 409,
    "cancelled": 409,
    "body_too_large": 413,
    "media_type": 415,
    "busy": 429,
    "queue_full": 429,
    "internal": 500,
    "plugin": 500,
    "damaged": 500,
    "no_worker": 503,
    "storage": 503,
}  # any other code blames the input: 422
_HEADERS = {401: {"WWW-Authenticate": 'Bearer realm="hiptune"'}, 429: {"Retry-After": str(RETRY_AFTER_SECONDS)}}

log = logging.getLogger(__name__)


class Error(Record):
    """`detail` is a sentence for people, `code` is for programs, and `field` names the input at fault."""

    detail: str
    code: str
    field: str | None


class JobError(Error):
    job: Job


def documented(meanings: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    """A route's errors, for its OpenAPI entry. Given as a model, they would take the media type of its answer."""
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    return {status: {"content": content, "description": meaning} for status, meaning in meanings.items()}


DAMAGED = documented({500: "The stored code does not match its hash."})
BODY_ERRORS = documented({408: "The body stopped coming.", 413: "The body is too large."})
FILE_ERRORS = BODY_ERRORS | documented({415: "The file came inside a form.", 429: "Too many are under way."})


def error_response(error: HiptuneError, job: Job | None = None) -> Response:
    body: dict[str, Any] = {"detail": error.detail, "code": error.code, "field": error.field}
    if job:
        body["job"] = job.model_dump(mode="json")
    status = _STATUS.get(error.code, 422)
    # Written as ASCII, because an error may quote input that UTF-8 cannot encode.
    return Response(json.dumps(body), status, _HEADERS.get(status), "application/json")


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(HiptuneError)
    async def ours(_: Request, error: HiptuneError) -> Response:
        if error.code in ("storage", "plugin", "damaged"):
            log.error("%s", error.detail)
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def parameter(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return error_response(from_complaint(first | {"loc": first["loc"][1:]}))  # less "query" or "path"

    @app.exception_handler(HTTPException)
    async def routing(request: Request, error: HTTPException) -> Response:
        detail = f"There is no route {request.method} {request.scope['path']:.60}; /docs lists them."
        response = error_response(HiptuneError(detail, HTTPStatus(error.status_code).name.lower()))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def bug(_: Request, error: Exception) -> Response:
        return error_response(HiptuneError("The service has a fault; its log has the details.", "internal"))
