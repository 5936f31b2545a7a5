"""Kills a busy fleet's processes at random, and checks that nothing is lost.

Run `python -m benchmarks.service.chaos`.
"""

import itertools
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import httpx
import psutil
import typer

from hiptune.cli.signals import unwind_on_sigterm
from tests.cluster import Cluster, Node
from tests.servers import Postgres, Redis, wait_for

MAX_RESUME_SECONDS = 30.0
WORKERS = 3
REQUESTS, PROBLEMS = 200, 20
PAUSE_SECONDS = (1.0, 6.0)  # between two kills
DRAIN_SECONDS = 600


class Chaos:
    """Keeps one worker free, so that a job's resumption never waits for another job to end."""

    def __init__(self, cluster: Cluster, servers: dict[str, Redis | Postgres], seed: int) -> None:
        self._cluster, self._servers, self._random = cluster, servers, random.Random(seed)
        self._service = cluster.serve()
        self._workers = [cluster.worker() for _ in range(WORKERS)]
        self._sizes = itertools.count(PROBLEMS + 1)
        self._orphans: dict[tuple[str, str], float] = {}  # when each worker died, and the job that it held
        self.accepted: list[str] = []
        self.kills = Counter[str]()
        self.resumptions: list[float] = []
        cluster.wait_for_workers(WORKERS)

    def crowd(self) -> int:
        """Ask for a few problems many times at once, and say how many requests got a result."""

        def ask(number: int) -> bool:
            body = _gemm(1 + number % PROBLEMS, trials=1)
            return self._cluster.http.post("/tune?wait=600", json=body, timeout=600).status_code == httpx.codes.OK

        with ThreadPoolExecutor(REQUESTS) as pool:
            return sum(pool.map(ask, range(REQUESTS)))

    def strike(self) -> None:
        """Let the fleet work for a while, then kill something and start it again."""
        until = time.monotonic() + self._random.uniform(*PAUSE_SECONDS)
        wait_for(lambda: self._look() and time.monotonic() > until, DRAIN_SECONDS, "The service's return")
        blows: dict[str, Callable[[], bool]] = {
            "service": self._kill_service,
            "worker": self._kill_worker,
            "trial's child": self._kill_child,
            **{name: lambda server=server: _restart(server) for name, server in self._servers.items()},
        }
        victim = self._random.choice(list(blows))
        self.kills[victim] += blows[victim]()

    def drain(self) -> None:
        wait_for(lambda: self._look(feed=False) and not self._unfinished(), DRAIN_SECONDS, "The last job's end")

    def _look(self, feed: bool = True) -> bool:
        """Note resumptions and queue more work. False while the service is down."""
        unfinished = self._unfinished()
        if unfinished is None or not (alive := self._cluster.alive()):
            return False
        for worker_id, job_id in list(self._orphans):
            if job_id not in unfinished or any(it == job_id and id != worker_id for id, it in alive.items()):
                self.resumptions.append(time.monotonic() - self._orphans.pop((worker_id, job_id)))
        if feed and len(unfinished) < WORKERS - 1:
            response = self._cluster.http.post("/tune?wait=0", json=_gemm(next(self._sizes), trials=8))
            if response.status_code == httpx.codes.ACCEPTED:
                self.accepted.append(response.json()["id"])
        time.sleep(0.2)  # our own polling must leave the cores to the fleet
        return True

    def _unfinished(self) -> set[str] | None:
        page = self._cluster.get("/jobs?limit=20")
        return page and {job["id"] for job in page["items"] if job["state"] in ("queued", "running")}

    def _busy(self) -> tuple[Node, str, str] | None:
        """A worker in mid-search, with its id and its job's."""
        held = [(id, job_id) for id, job_id in self._cluster.alive().items() if job_id]
        found = [(node, id, job_id) for id, job_id in held for node in self._workers if node.said(f"Worker: {id}")]
        return self._random.choice(found) if found else None

    def _kill_service(self) -> bool:
        self._service.kill()
        self._service.wait()
        self._service = self._cluster.serve()
        return True

    def _kill_worker(self) -> bool:
        if busy := self._busy():
            node, worker_id, job_id = busy
            node.kill()
            self._orphans[worker_id, job_id] = time.monotonic()
            self._workers[self._workers.index(node)] = self._cluster.worker()
        return busy is not None

    def _kill_child(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            if (busy := self._busy()) and (child := busy[0].sandbox()):
                child.kill()
                return True
        return False


def main(
    kills: Annotated[int, typer.Option(min=1)] = 100,
    postgres: Annotated[bool, typer.Option(help="Use PostgreSQL, and kill it too.")] = False,
    seed: int = 0,
) -> None:
    """Exits with 1 if anything was lost or left behind, or a job resumed too late."""
    with ExitStack() as stack:
        folder, redis = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Redis())
        servers: dict[str, Redis | Postgres] = {"Redis": redis}
        db = str(folder / "chaos.db")
        if postgres:
            servers["PostgreSQL"] = server = stack.enter_context(Postgres())
            db = server.new_database()
        cluster = stack.enter_context(Cluster(folder, db, redis.url))
        cluster.environment["HIPTUNE_CACHE_DIR"] = str(folder / "cache")
        chaos = Chaos(cluster, servers, seed)

        answered, searches = chaos.crowd(), sum(job["attempts"] for job in _all(cluster, "/jobs"))
        print(f"{REQUESTS} requests at once for {PROBLEMS} problems: {answered} results from {searches} searches")
        started = time.monotonic()
        while chaos.kills.total() < kills:
            chaos.strike()
        chaos.drain()
        print(f"{kills} kills in {time.monotonic() - started:.0f} s: {dict(chaos.kills)}")
        faults = _audit(cluster, chaos)
        faults["requests unanswered"], faults["searches too many"] = REQUESTS - answered, searches - PROBLEMS
    for fault, count in faults.items():
        print(f"{count:4} {fault}")
    if any(faults.values()):
        raise typer.Exit(1)


def _audit(cluster: Cluster, chaos: Chaos) -> dict[str, int]:
    """Print what became of the jobs, stop the fleet, and count each kind of fault."""
    jobs, results = {job["id"]: job for job in _all(cluster, "/jobs")}, _all(cluster, "/results")
    ends = Counter(jobs[id]["error"] or jobs[id]["state"] for id in chaos.accepted if id in jobs)
    print(f"{len(chaos.accepted)} jobs accepted meanwhile: {dict(ends)}")
    if times := chaos.resumptions:
        print(f"{len(times)} killed workers' jobs went on after {median(times):.1f} s, at most {max(times):.1f} s")
    accounted = {id for id, job in jobs.items() if job[{"done": "result"}.get(job["state"], "error")]}
    faults = {
        "jobs lost": len(set(chaos.accepted) - accounted),
        f"of {len(results)} results damaged": sum(not cluster.is_whole(result) for result in results),
        f"jobs resumed after more than {MAX_RESUME_SECONDS:.0f} s": sum(it > MAX_RESUME_SECONDS for it in times),
    }
    for node in reversed(cluster.nodes):
        node.terminate()
        node.wait()
    with suppress(TimeoutError):
        wait_for(lambda: not cluster.leftovers(), 5)
    return faults | {
        "processes left": len(cluster.leftovers()),
        "processes that ended by themselves": sum(node.returncode > 0 for node in cluster.nodes),
        'logs with "database is locked"': sum(node.said("database is locked") for node in cluster.nodes),
    }


def _restart(server: Redis | Postgres) -> bool:
    server.kill()
    server.start()
    return True


def _gemm(m: int, trials: int) -> dict[str, Any]:
    return {"op": "gemm", "shape": f"{m}x48x32", "budget": {"trials": trials}}


def _all(cluster: Cluster, path: str) -> list[dict[str, Any]]:
    pages = [cluster.get(path)]
    while cursor := pages[-1]["next"]:
        pages.append(cluster.get(f"{path}?cursor={cursor}"))
    return [item for page in pages for item in page["items"]]


if __name__ == "__main__":
    unwind_on_sigterm()
    typer.run(main)
