"""A server in this process with no workers of its own, so that a test can be its worker."""

import hashlib
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hiptune.db import fleet, results
from hiptune.db.database import Database
from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.job import WorkerInfo
from hiptune.model.ops import parse_problem
from hiptune.model.result import Result, Search
from hiptune.model.task import Artifact
from hiptune.service.core import Service
from hiptune.service.http.access import Access
from hiptune.service.http.server import Server, listen, url_of
from hiptune.service.jobs.dispatch import DatabaseDispatcher
from tests.service.running import PATIENCE

AMD = WorkerInfo(id="amd", device=describe("gfx942"))
NVIDIA = WorkerInfo(id="nvidia", device=describe("sm_90"))
TOKENS = {kind: f"secret-for-these-tests-to-{kind}" for kind in ("read", "tune", "worker")}


@contextmanager
def serving(location, has_fleet=False, access=None, max_queued=None):
    with closing(Database(location)) as database, listen("127.0.0.1", 0) as listener:
        service = Service(database, has_fleet, max_queued)
        server = Server(service, access)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()

        def join(*workers):
            with database.write() as connection:
                for worker in workers:
                    fleet.announce(connection, worker)
            service.catalog.refresh()

        dispatcher = DatabaseDispatcher(database, service.catalog, service.doorbell, service.leases)
        try:
            with httpx.Client(base_url=url_of(listener), timeout=PATIENCE, trust_env=False) as http:
                yield SimpleNamespace(
                    http=http, join=join, database=database, dispatcher=dispatcher, service=service, room=server.room
                )
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def bare(location):
    with serving(location) as running:
        yield running


@pytest.fixture
def guarded(location):
    """Its `http` sends no token."""
    with serving(location, has_fleet=True, access=Access({kind: [it] for kind, it in TOKENS.items()})) as running:
        yield running


def bearer(kind):
    return {"Authorization": f"Bearer {TOKENS[kind]}"}


def refusal(response):
    body = response.json()
    assert body.keys() - {"job"} == {"detail", "code", "field"}
    return response.status_code, body["code"], body["field"]


def sample(http, name, **labels):
    """The sum of a metric's series that have these labels."""
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = [it for family in families for it in family.samples if it.name == name]
    return sum(it.value for it in samples if labels.items() <= it.labels.items())


def answer(fields, index=1, device=AMD.device, **changes):
    """A result as a search would give it, had the config at `index` of the likeliest template won."""
    problem = parse_problem(fields)
    template, space = next(iter(registry.spaces(problem, device).items()))
    program = template.program(problem, device, space.config(index))
    result = Result(
        **dict(program.plan), id=f"{problem.key}{device.arch}{index}", problem=problem, device=device.identity,
        created_at=datetime.now(UTC), compiler=device.compiler, compile_options=(),
        source_sha256=hashlib.sha256(program.source.encode()).hexdigest(),
        template=template.name, template_sha256=template.sha256, config=space.config(index), timing=None,
        search=Search(trials=1, failed=0, seconds=1, complete=True),
    )  # fmt: skip
    return Artifact(result=result.model_copy(update=changes), source=program.source, binary=b"code")


def store(database, artifact):
    with database.write() as connection:
        results.save(connection, artifact)
        results.promote(connection, artifact.result, None)
    return artifact.result
