"""The routes under `/workers/`, the courier, and how a worker gets its report through."""

import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis
from sqlalchemy import update

from hiptune import HiptuneError
from hiptune.client import dispatcher
from hiptune.db import jobs, tables
from hiptune.model.fleet import MAX_TRIALS_PER_MESSAGE
from hiptune.model.task import Progress, Report
from hiptune.service.fleet.broker import Broker
from hiptune.service.fleet.courier import Courier
from hiptune.service.http.routes.workers import MAX_MESSAGE_BYTES, MAX_REPORT_BYTES
from hiptune.service.jobs import journal
from hiptune.service.jobs.leases import GRACE_SECONDS, Leases
from hiptune.service.workers import searcher, worker
from tests.service.bare import AMD, NVIDIA, answer, refusal, serving
from tests.service.running import GEMM, eventually
from tests.service.test_claims import shown, trial

SECOND = AMD.model_copy(update={"id": "second"})


def submit(head, **more):
    return head.http.post("/tune?wait=0", json=GEMM | {"device": "hip"} | more).headers["location"]


def standing(head, path):
    job = head.http.get(path).json()
    return job["state"], job["attempts"]


def lapse(head):
    with head.database.write() as connection:
        connection.execute(update(tables.jobs).values(lease_until=0))


@pytest.mark.both_engines
def test_every_request_may_be_repeated(head):
    for _ in range(2):
        head.remote.announce(AMD)
    path = submit(head)
    submit(head, seed=1)
    claim = head.remote.claim(AMD)
    assert head.remote.claim(AMD) == claim
    found = answer(GEMM).model_copy(update={"binary": bytes(range(256))})
    for _ in range(2):
        assert head.remote.heartbeat(claim.lease, Progress(), [trial(1)])
    for _ in range(2):
        head.remote.report(claim.lease, Report(answer=found, promote=True, trials=(trial(1),)))
    assert (standing(head, path), shown(head, found.result.id)) == (("done", 1), [trial(1)])
    following = head.remote.claim(AMD)
    incumbent = following.task.incumbent
    assert (incumbent.result.id, incumbent.source, incumbent.binary) == (found.result.id, found.source, found.binary)
    assert following.task.earlier == (trial(1),)
    assert head.remote.claim(AMD) == following
    for _ in range(2):
        head.remote.leave(AMD)
    assert standing(head, f"/jobs/{following.lease.job_id}") == ("queued", 0)


@pytest.mark.both_engines
def test_devices_show_who_is_alive_and_busy(head):
    for each in (AMD, SECOND, NVIDIA):
        head.remote.announce(each)
    head.remote.leave(NVIDIA)
    submit(head)
    job_id = head.remote.claim(SECOND).lease.job_id
    assert {it["backend"]: (it["workers"], it["alive"]) for it in head.http.get("/devices").json()} == {
        "hip": (2, [{"id": "amd", "job_id": None}, {"id": "second", "job_id": job_id}]),
        "cuda": (0, []),
    }
    assert refusal(head.http.post("/tune", json=GEMM | {"device": "cuda"})) == (503, "no_worker", "device")


def test_a_worker_of_another_release_or_with_other_templates_is_refused(head, monkeypatch):
    changed = dispatcher.HttpDispatcher(head.link, head.service.catalog.templates | {"im2col": "x", "extra": "y"})
    with pytest.raises(HiptuneError, match=r"differ in the templates extra, im2col\."):
        changed.claim(AMD)
    monkeypatch.setattr(dispatcher, "VERSION", "0.0.1")
    with pytest.raises(HiptuneError, match=r"this worker runs 0\.0\.1"):
        head.remote.announce(AMD)
    assert head.http.get("/devices").json() == []


def test_a_result_for_another_job_is_refused(head):
    head.remote.announce(AMD)
    submit(head)
    lease = head.remote.claim(AMD).lease
    for wrong in (answer(GEMM | {"shape": "8x8x8"}), answer(GEMM, device=NVIDIA.device)):
        with pytest.raises(HiptuneError, match="another problem or device"):
            head.remote.report(lease, Report(answer=wrong, promote=True))
    assert head.http.get("/results").json()["items"] == []


def test_what_is_no_worker_is_refused(head, tmp_path):
    with serving(tmp_path / "alone.db") as alone:
        for route in ("announce", "claim", "heartbeat", "report", "leave"):
            path = f"/workers/{route}"
            for body in (b"", b"{}", b"[" * 9999, b'{"id": "\\ud800"}', b"\xff"):
                assert refusal(head.http.post(path, content=body))[:2] == (422, "invalid")
            assert refusal(head.http.post(path, json={}, headers={"origin": "null"}))[0] == 403
            assert "without --broker" in alone.http.post(path, json={}).json()["detail"]


def test_each_queue_is_kept_as_long_as_its_jobs_and_workers_need(head, redis):
    def lengths():
        courier.round()
        with Redis.from_url(redis.url) as client:
            return [client.llen(f"hiptune.{each.device.key}") for each in (AMD, NVIDIA)]

    courier = Courier(head.service, Broker(redis.url))
    for each in (AMD, SECOND, NVIDIA):
        head.remote.announce(each)
    submit(head)
    assert lengths() == lengths() == [1, 0]
    for more in ({"seed": 1}, {"seed": 2}, {"device": "cuda"}):
        submit(head, **more)
    assert lengths() == [2, 1]
    redis.kill()
    with pytest.raises(HiptuneError, match="Cannot use the broker"):
        courier.round()
    redis.start()
    assert lengths() == [2, 1]


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on by so many seconds."""
    skipped, real = [], time.time
    monkeypatch.setattr(time, "time", lambda: real() + sum(skipped))
    return skipped.append


def restarted(head, redis):
    """The courier of a service that has just started."""
    head.service.leases = Leases(head.database, has_fleet=True)
    return Courier(head.service, Broker(redis.url))


def run_for(courier, later, seconds):
    for _ in range(int(seconds) + 1):
        courier.round()
        later(1)
    courier.round()


@pytest.mark.both_engines
@pytest.mark.parametrize("down", ["service", "database"])
def test_outages_in_a_row_share_one_grace_so_only_the_dead_worker_loses_its_job(head, redis, later, monkeypatch, down):
    def unreachable(database):
        raise HiptuneError("The database failed.", "storage")

    head.remote.announce(AMD)
    dead, living = submit(head), submit(head, seed=1)
    head.remote.claim(AMD)
    lease, states = head.remote.claim(SECOND).lease, []
    courier = Courier(head.service, Broker(redis.url))
    for _ in range(3):
        if down == "database":
            with monkeypatch.context() as patch:
                patch.setattr(journal, "write", unreachable)
                with pytest.raises(HiptuneError):
                    courier.round()
        later(60)
        if down == "service":
            courier = restarted(head, redis)
        courier.round()
        later(2)
        assert head.remote.heartbeat(lease, Progress(), [])
        courier.round()
        states.append(standing(head, dead)[0])
    assert (states[0], states[-1], standing(head, living)) == ("running", "queued", ("running", 1))


@pytest.mark.both_engines
def test_a_lease_outlives_the_services_outage_but_attempts_are_capped(head, redis, later):
    head.remote.announce(AMD)
    path = submit(head)
    head.remote.claim(AMD)
    later(60)
    courier = restarted(head, redis)
    assert head.remote.claim(SECOND) is None
    courier.round()
    assert standing(head, path) == ("running", 1)
    for expected in [("queued", 1), ("queued", 2), ("failed", 3)]:
        head.remote.claim(AMD)
        lapse(head)
        courier.round()
        assert standing(head, path) == expected


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
@pytest.mark.parametrize("frozen_at", ["the start", "the look for lapsed leases"])
def test_a_frozen_database_takes_no_job_from_a_living_worker(head, redis, postgres, later, monkeypatch, frozen_at):
    def freeze(work, *arguments):
        with ThreadPoolExecutor(1) as thread:
            with postgres.frozen():
                stuck = thread.submit(work, *arguments)
                with pytest.raises(TimeoutError):
                    stuck.result(0.2)
                later(12)
            stuck.result()

    head.remote.announce(AMD)
    dead, living = submit(head), submit(head, seed=1)
    head.remote.claim(AMD)
    lease, courier, real = head.remote.claim(SECOND).lease, restarted(head, redis), jobs.requeue_lapsed
    if frozen_at == "the start":
        freeze(courier.round)
    else:
        with monkeypatch.context() as patch:
            patch.setattr(jobs, "requeue_lapsed", lambda *arguments: freeze(real, *arguments))
            courier.round()
    courier.round()
    assert head.remote.heartbeat(lease, Progress(), [])
    run_for(courier, later, GRACE_SECONDS)
    assert (standing(head, dead), standing(head, living)) == (("queued", 1), ("running", 1))


@pytest.mark.both_engines
def test_right_after_an_outage_a_worker_still_counts_as_alive(head, redis, later):
    head.remote.announce(AMD)
    later(60)
    assert head.http.post("/tune?wait=0", json=GEMM).status_code == 202
    run_for(Courier(head.service, Broker(redis.url)), later, GRACE_SECONDS)
    assert refusal(head.http.post("/tune?wait=0", json=GEMM)) == (503, "no_worker", "device")


@pytest.mark.both_engines
def test_a_worker_that_stops_with_the_service_costs_no_attempt_but_one_that_dies_later_does(head, redis, later):
    def restart():
        with Courier(head.service, Broker(redis.url)):
            lease = head.remote.claim(AMD).lease
        later(60)
        return lease, restarted(head, redis)

    head.remote.announce(AMD)
    path = submit(head)
    for _ in range(jobs.MAX_ATTEMPTS):
        run_for(restart()[1], later, GRACE_SECONDS)
        assert standing(head, path) == ("queued", 0)
    lease, courier = restart()
    assert head.remote.heartbeat(lease, Progress(), [])
    lapse(head)
    courier.round()
    assert standing(head, path) == ("queued", 1)


@pytest.mark.parametrize(
    ("route", "start", "item", "end"),
    [
        ("report", b'{"report": {"answer": null, "trials": [', b"{},", b"{}]}}"),
        ("report", b'{"unknown": [', b"[],", b"[]]}"),
        ("heartbeat", b'{"trials": [', b"{},", b"{}]}"),
        ("heartbeat", b'{"trials": [{"config": {', b'"":0,', b'"":0}}]}'),
        ("announce", b'{"templates": {', b'"":0,', b'"":0}}'),
    ],
)
def test_a_huge_list_of_tiny_items_is_refused_before_it_is_parsed(head, route, start, item, end):
    body = start + item * 1_000_000 + end
    tracemalloc.start()
    try:
        response = head.http.post(f"/workers/{route}", content=body)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refusal(response)[2] == "body"
    assert "values" in response.json()["detail"]
    assert peak < 8 * len(body)


def test_a_message_over_its_size_is_refused(head):
    for route, limit in (("heartbeat", MAX_MESSAGE_BYTES), ("report", MAX_REPORT_BYTES)):
        assert refusal(head.http.post(f"/workers/{route}", content=bytes(limit + 1))) == (413, "body_too_large", "body")


@pytest.mark.parametrize("trouble", ["outage", "refusal"])
def test_a_report_waits_out_an_outage_and_fails_its_job_if_it_is_always_refused(head, monkeypatch, trouble):
    class InstantTuner:
        def __init__(self, device, ordinal):
            self.close = lambda: None

        def tune(self, task, on_progress, cancelled, on_trial):
            outage.extend(range(5 * worker.MAX_REFUSALS if trouble == "outage" else 0))
            return Report(
                answer=answer(GEMM, device=AMD.device if trouble == "outage" else NVIDIA.device), trials=tried
            )

    def send(*arguments, **content):
        if outage:
            outage.pop()
            raise HiptuneError("Cannot reach a service.", "unreachable")
        return real(*arguments, **content)

    # More than one message may hold, each as large as a real one can be.
    wide = {"config": dict.fromkeys("abcdefghijklmnopqrst", 1), "outcome": "compile_error", "detail": "\x1b" * 2000}
    count = 4 * MAX_TRIALS_PER_MESSAGE if trouble == "outage" else 1
    tried = tuple(trial(number, template=str(number), **wide) for number in range(count))
    outage, real, stopping = [], head.link.send, threading.Event()
    monkeypatch.setattr(head.link, "send", send)
    monkeypatch.setattr(searcher, "new_tuner", InstantTuner)
    monkeypatch.setattr(worker, "RETRY_SECONDS", 0)
    head.remote.announce(AMD)
    path = submit(head)
    thread = threading.Thread(target=worker.Worker(head.remote, AMD, 0).run, args=[stopping], daemon=True)
    thread.start()
    eventually(lambda: head.http.get(path).json()["finished_at"])
    stopping.set()
    thread.join()
    assert standing(head, path) == ("done" if trouble == "outage" else "failed", 1)
    job = head.http.get(path).json()
    if trouble == "outage":
        assert tuple(shown(head, job["result"]["id"])) == tried
    else:
        assert "could not be stored: report: its result" in job["error"]
