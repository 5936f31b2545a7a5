"""What each of a worker's calls costs the service, on SQLite and PostgreSQL.

Run `python -m benchmarks.service.writes`.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from benchmarks.kernels.rows import suite
from benchmarks.service import stock
from hiptune.db.database import Database
from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.job import TuneRequest, TuneSettings, WorkerInfo
from hiptune.model.result import Trial
from hiptune.model.task import Progress, Report
from hiptune.service.core import Service
from hiptune.service.jobs.dispatch import RemoteDispatcher
from tests.servers import Postgres

_BEATS, _TRIALS_PER_BEAT = 8, 13  # a fleet's search with the default budget
_BINARY = bytes(range(256)) * 150  # of an H100's average size
_WORKER = WorkerInfo(id="benchmark", device=describe("sm_90"))


def main(jobs: Annotated[int, typer.Option(min=5)] = 40) -> None:
    """Medians of calls in this process, one at a time, so without HTTP. No commit waits for the disk."""
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for engine, location in (("SQLite", Path(folder, "hiptune.db")), ("PostgreSQL", postgres.new_database())):
            with closing(Database(location)) as database:
                for call, costs in _costs(Service(database, has_fleet=True), jobs).items():
                    wall_ms, cpu_ms = (1000 * median(column) for column in zip(*costs, strict=True))
                    print(f"{engine}, {call}: {wall_ms:.1f} ms, with {cpu_ms:.1f} of the service's CPU time")


def _costs(service: Service, jobs: int) -> dict[str, list[tuple[float, float]]]:
    costs = defaultdict(list)

    @contextmanager
    def timed(call: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        costs[call].append((time.perf_counter() - wall, time.process_time() - cpu))

    device, layer = _WORKER.device, suite(["resnet-3x3-56-fp16"])[0].problem
    default = registry.default_candidate(layer, device)
    template, space = default.template, registry.spaces(layer, device)[default.template]
    origin = {"template": template.name, "template_sha256": template.sha256, "compiler": device.compiler}
    configs = map(space.config, range(_BEATS * _TRIALS_PER_BEAT))
    trials = tuple(Trial(config=config, outcome="ok", time_us=100 / 7, **origin) for config in configs)
    dispatcher = RemoteDispatcher(service.database, service.catalog, service.doorbell, service.leases)
    for step in range(jobs):
        problem = stock.resized(layer, step)
        answer = stock.answer(problem, device, default).model_copy(update={"binary": _BINARY})
        with timed("an idle worker's announcement"):
            dispatcher.announce(_WORKER)
        with timed("a submission"):
            service.submit(TuneRequest(problem=problem, settings=TuneSettings()))
        with timed("a claim"):
            claim = dispatcher.claim(_WORKER)
        assert claim
        for first in range(0, len(trials), _TRIALS_PER_BEAT):
            with timed(f"a heartbeat with {_TRIALS_PER_BEAT} trials"):
                dispatcher.heartbeat(claim.lease, Progress(), trials[first : first + _TRIALS_PER_BEAT])
        with timed("a report"):
            dispatcher.report(claim.lease, Report(answer=answer, promote=True))
        service.job(claim.lease.job_id).outcome()
    return costs


if __name__ == "__main__":
    typer.run(main)
