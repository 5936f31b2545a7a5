"""`/`, `/docs` and their files. They hold no data: the pages' scripts call the public routes."""

import base64
import hashlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from hiptune.service.core import Service

_OURS = {path.name: path for path in (Path(__file__).parents[2] / "dashboard").iterdir()}
_PACKAGED = {
    "plotly.min.js": ("plotly", "package_data"),
    "swagger-ui-bundle.js": ("fastapi_swagger", "resources"),
    "swagger-ui.css": ("fastapi_swagger", "resources"),
}


def router(service: Service) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/")
    def dashboard(request: Request) -> Response:
        return dashboard_file("index.html", request)

    @routes.get("/docs")
    def docs(request: Request) -> Response:
        return dashboard_file("docs.html", request)

    @routes.get("/dashboard/{name}")
    def dashboard_file(name: str, request: Request) -> Response:
        path = _path(name)
        response = StaticFiles().file_response(path, path.stat(), request.scope)  # or 304, if the browser has it
        response.headers["Cache-Control"] = "no-cache"  # so that an upgrade never mixes old scripts with new
        response.headers["Content-Security-Policy"] = _policy()
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    return routes


def _path(name: str) -> Path:
    if name in _OURS:
        return _OURS[name]
    if name not in _PACKAGED:
        raise HTTPException(404)
    package, folder = _PACKAGED[name]
    spec = find_spec(package)  # which does not import it
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"The dashboard needs the package {package}.")
    return Path(spec.origin).parent / folder / name


@cache
def _policy() -> str:
    """Nothing from another origin, and nothing inline but the two style sheets that Plotly adds.

    One is in its bundle, and the other starts empty.
    """
    sheets = [b"", *re.findall(rb"textContent=`(\.maplibregl-map[^`]*)`", _path("plotly.min.js").read_bytes())]
    hashes = " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(sheet).digest()).decode()}'" for sheet in sheets)
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self' {hashes}; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
