"""The FastAPI application."""

from fastapi import FastAPI

from hiptune.service.core import Service
from hiptune.service.http.access import Access
from hiptune.service.http.errors import documented, handle_errors
from hiptune.service.http.gate import Gate
from hiptune.service.http.openapi import add_access, add_problem_schemas
from hiptune.service.http.routes import about, best, dashboard, exports, jobs, misses, results, tuning, uploads, workers
from hiptune.service.jobs.waiting import WaitingRoom
from hiptune.service.metrics import Meter
from hiptune.version import VERSION


def create_app(service: Service, room: WaitingRoom, access: Access) -> FastAPI:
    app = FastAPI(
        title="hiptune",
        summary="Tunes GPU kernels for one exact problem, verifies them, and serves the winners.",
        version=VERSION,
        responses=documented({422: "The input is wrong, or nothing serves it."}),
        docs_url=None,  # FastAPI's page loads from a CDN; the dashboard's routes serve ours
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(Gate, access)
    app.add_middleware(Meter)  # outermost, so that it counts refusals
    handle_errors(app)
    app.include_router(best.router(service))
    app.include_router(tuning.router(service, room))
    app.include_router(misses.router(service))
    app.include_router(results.router(service))
    app.include_router(jobs.router(service, room))
    for routes in (uploads, exports, workers, about, dashboard):
        app.include_router(routes.router(service))
    schema = app.openapi()  # FastAPI keeps the one that it built
    add_problem_schemas(schema["components"]["schemas"])
    add_access(schema)
    return app
