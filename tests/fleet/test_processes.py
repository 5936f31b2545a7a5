"""A fleet of real processes, and what becomes of its jobs when one of them is killed."""

import asyncio
import os
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from hiptune.client.connection import Connection
from hiptune.client.dispatcher import HttpDispatcher
from hiptune.kernels import registry
from hiptune.model.task import Report
from hiptune.service.fleet.member import UNCALLED_SECONDS
from tests.servers import free_port, wait_for
from tests.service.bare import AMD, answer, refusal
from tests.service.running import ENDLESS, GEMM, PATIENCE, QUICK

pytestmark = pytest.mark.slow


def soon(look):
    """Before a worker would look for a job by itself, so it is the broker that must have called it."""
    return wait_for(look, UNCALLED_SECONDS - 5)


def submit(cluster, body):
    return cluster.http.post("/tune?wait=0", json=body).headers["location"]


def under_way(cluster, path, attempts=1):
    soon(lambda: (job := cluster.get(path)) and job["attempts"] == attempts and job["progress"]["best_us"])


def holder(cluster, nodes):
    [worker_id] = [worker_id for worker_id, job_id in cluster.alive().items() if job_id]
    return next(node for node in nodes if node.said(f"Worker: {worker_id}"))


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_a_search_outlives_its_service_its_broker_its_database_and_its_child(cluster, redis, postgres):
    service, worker = cluster.serve(), cluster.worker()
    cluster.wait_for_workers(1)
    path = submit(cluster, GEMM | ENDLESS)
    under_way(cluster, path)
    service.kill()
    worker.sandbox().kill()
    for server in (redis, postgres):
        server.kill()
        server.start()
    service = cluster.serve()
    before = soon(lambda: cluster.get(path))["progress"]["trials"]
    soon(lambda: cluster.get(path)["progress"]["trials"] > before)
    job = cluster.http.delete(path).json()
    assert (job["state"], job["attempts"]) == ("cancelled", 1)
    assert cluster.is_whole(job["result"])

    redis.kill()
    soon(lambda: service.said("Cannot use the broker"))
    path = submit(cluster, GEMM | QUICK)
    redis.start()
    assert cluster.is_whole(soon(lambda: cluster.get(path)["result"]))
    for node in (worker, service):
        node.terminate()
        assert node.wait(PATIENCE) == 0
    assert cluster.leftovers() == []


def test_a_killed_workers_job_goes_on_elsewhere_and_a_stopped_ones_costs_no_attempt(cluster):
    cluster.serve()
    workers = [cluster.worker(), cluster.worker()]
    cluster.wait_for_workers(2)
    path = submit(cluster, GEMM | ENDLESS)
    under_way(cluster, path)
    holder(cluster, workers).kill()
    under_way(cluster, path, attempts=2)
    heir = holder(cluster, workers)
    os.kill(psutil.Process(heir.pid).threads()[-1].id, signal.SIGTERM)  # which lands on that thread
    assert heir.wait(PATIENCE) == 0
    job = cluster.get(path)
    assert (job["state"], job["attempts"], cluster.alive(), cluster.leftovers()) == ("queued", 1, {}, [])
    assert refusal(cluster.http.post("/tune", json=GEMM)) == (503, "no_worker", "device")


def test_each_gpu_has_a_process_that_is_replaced_and_that_ends_with_its_parent(cluster, head):
    cluster.url = cluster.http.base_url = str(head.http.base_url)
    parent = cluster.worker("--ordinal", "0", "--ordinal", "0")
    cluster.wait_for_workers(2)
    first = cluster.alive().keys()
    next(process for process in parent.family() if "spawn_main" in " ".join(process.cmdline())).kill()
    soon(lambda: cluster.alive().keys() - first)
    parent.kill()
    soon(lambda: not parent.family())
    assert cluster.alive().keys() < first  # all but the killed one have said goodbye


@pytest.mark.both_engines
def test_a_crowd_at_two_services_shares_its_searches(cluster):
    async def ask(number):
        body = {"op": "gemm", "shape": f"{1 + number // 10}x8x8"}
        async with httpx.AsyncClient(timeout=PATIENCE, trust_env=False, verify=no_certificates) as http:
            return await http.post(f"{urls[number % 2]}/tune?wait={PATIENCE}", json=body)

    async def crowd():
        return await asyncio.gather(*map(ask, range(200)))

    def work(number):
        me = AMD.model_copy(update={"id": str(number)})
        with closing(Connection(urls[number % 2], None)) as connection:
            service = HttpDispatcher(connection, {name: it.sha256 for name, it in registry.templates().items()})
            while not answered.wait(0.2):
                if claim := service.claim(me):
                    searched.append(claim.task.problem.m)
                    service.report(claim.lease, Report(answer=answer(claim.task.problem), promote=True))

    no_certificates = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # or each client would load them all
    port, searched, answered = free_port(), [], threading.Event()
    urls, services = [cluster.url, f"http://127.0.0.1:{port}"], [cluster.serve(), cluster.serve(port)]
    soon(lambda: all(service.said("Serving") for service in services))
    with ThreadPoolExecutor() as pool:
        workers = pool.map(work, range(4))
        try:
            cluster.wait_for_workers(4)
            responses = asyncio.run(crowd())
        finally:
            answered.set()
        list(workers)
    assert [response.json().get("problem", {}).get("m") for response in responses] == [1 + n // 10 for n in range(200)]
    assert sorted(searched) == list(range(1, 21))
