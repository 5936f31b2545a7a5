"""Prometheus metrics. Counters are this process's own, and gauges are read from the database at each scrape."""

import logging
import time
from collections.abc import Iterator

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hiptune.db import fleet, jobs
from hiptune.db.database import Database
from hiptune.model.errors import HiptuneError

MEDIA_TYPE = prometheus.CONTENT_TYPE_PLAIN_0_0_4

_METHODS = ("GET", "POST", "DELETE")

prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
_OURS = prometheus.CollectorRegistry()
prometheus.ProcessCollector(registry=_OURS)

HITS = prometheus.Counter("hiptune_hits", "Look-ups that found a stored result.", registry=_OURS)
MISSES = prometheus.Counter("hiptune_misses", "Look-ups that found none.", registry=_OURS)
FALLBACKS = prometheus.Counter("hiptune_fallbacks", "Misses answered with a plan.", ["match"], registry=_OURS)
JOBS = prometheus.Counter("hiptune_jobs_finished", "Jobs that ended.", ["device", "state"], registry=_OURS)
LAPSES = prometheus.Counter("hiptune_leases_lapsed", "Jobs whose worker fell silent.", ["device"], registry=_OURS)
TRIALS = prometheus.Counter("hiptune_trials", "Trials of reported searches.", ["device", "outcome"], registry=_OURS)
_REQUESTS = prometheus.Histogram(
    "hiptune_request_seconds",
    "HTTP requests, until the end of their answers.",
    ["method", "route", "status"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
    registry=_OURS,
)

log = logging.getLogger(__name__)


class Meter:
    """Times requests by their route's template, so that nothing a client sends makes a new series."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            method = scope["method"] if scope["method"] in _METHODS else "other"
            route = getattr(scope.get("route"), "path", "none")
            seconds = time.perf_counter() - started
            _REQUESTS.labels(method, route, status).observe(seconds)
            if log.isEnabledFor(logging.DEBUG):  # with no query or header, where a token may be
                fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 6)}
                log.debug("Request", extra=fields | {"client": scope["client"] and scope["client"][0]})


class _Gauges(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("hiptune_database_up", "Whether the database can be read.")
        queue = GaugeMetricFamily("hiptune_jobs", "Jobs still to finish.", labels=["device", "state"])
        workers = GaugeMetricFamily("hiptune_workers", "Live workers.", labels=["device"])
        try:
            with self._database.read() as connection:
                counts = {"queued": jobs.queued(connection), "running": jobs.running(connection)}
                devices, live = fleet.known_devices(connection), fleet.live_workers(connection)
        except HiptuneError:  # the counters matter most in an outage
            up.add_metric([], 0)
        else:
            up.add_metric([], 1)
            for device in devices:
                workers.add_metric([device.key], live[device.key])
                for state, count in counts.items():
                    queue.add_metric([device.key, state], count[device.key])
        yield from (up, queue, workers)


def exposition(database: Database) -> bytes:
    return prometheus.generate_latest(_OURS) + prometheus.generate_latest(_Gauges(database))
