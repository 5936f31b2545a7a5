"""A full queue, too many transfers, and requests that never end."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import repeat

import pytest

from hiptune import Client
from hiptune.cli import batches
from hiptune.client.connection import Connection
from hiptune.model.job import TuneSettings
from hiptune.model.ops import parse_problem
from hiptune.model.task import Report
from hiptune.service import core
from hiptune.service.http import reading
from hiptune.service.http.routes import exports, uploads
from hiptune.service.http.server import MAX_HEAD_BYTES
from hiptune.service.jobs import waiting
from hiptune.workloads.workload import Entry
from tests.service.bare import AMD, NVIDIA, answer, refusal, serving, store
from tests.service.running import PATIENCE, eventually


def gemm(m):
    return {"op": "gemm", "shape": f"{m}x8x8"}


@pytest.fixture
def small(location, monkeypatch):
    """A service with room for two jobs."""
    monkeypatch.setattr(core, "admit", lambda *_: time.sleep(0.02))  # in which requests overtake each other
    with serving(location, max_queued=2) as running:
        running.join(AMD, NVIDIA)
        running.ask = lambda m, device="hip": running.http.post("/tune?wait=0", json=gemm(m) | {"device": device})
        yield running


@contextmanager
def begun(http, head):
    """A request that its sender never finishes."""
    with socket.create_connection(("127.0.0.1", http.base_url.port), PATIENCE) as connection:
        connection.sendall(head.encode())
        yield connection


def upload(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\nExpect: 100-continue\r\n\r\n"


@pytest.mark.both_engines
def test_a_crowd_fills_the_queue_exactly_and_only_new_jobs_are_refused(small):
    with ThreadPoolExecutor(8) as crowd:
        answers = dict(zip(range(1, 9), crowd.map(small.ask, range(1, 9)), strict=True))
    queued = [m for m, it in answers.items() if it.status_code == 202]
    assert len(queued) == 2
    full = small.ask(9)
    assert (refusal(full), full.headers["retry-after"]) == ((429, "queue_full", None), "10")
    assert small.ask(queued[0]).json()["id"] == answers[queued[0]].json()["id"]
    store(small.database, answer(gemm(10)))
    assert (small.ask(10).status_code, small.ask(9, "cuda").status_code) == (200, 202)
    small.dispatcher.claim(AMD)
    assert small.ask(9).status_code == 202


def test_misses_take_half_of_the_queue_and_are_still_answered(small):
    def look(m, **more):
        return small.http.get("/best", params=gemm(m) | {"device": "hip", "tune": True} | more)

    assert [look(m).status_code for m in (1, 1, 2)] == [404, 404, 429]
    assert look(2, fallback="nearest").json()["match"] == "default"
    with Client(str(small.http.base_url)) as client:
        assert client.best(gemm(2), device="hip", tune=True) is None
    assert small.ask(2).status_code == 202


def test_an_upload_says_which_problems_found_no_room(small):
    lines = "\n".join(parse_problem(gemm(m)).model_dump_json() for m in (1, 2, 3))
    problems = small.http.post("/imports?device=hip", content=lines).json()["problems"]
    assert [bool(it["job"]) for it in problems] == [True, True, False]
    assert "is full" in problems[2]["error"]


def test_a_batch_waits_for_room(small, monkeypatch, capsys):
    monkeypatch.setattr(batches, "RETRY_AFTER_SECONDS", 0.05)
    small.ask(1), small.ask(2)
    entries, settings = [Entry(problem=parse_problem(gemm(3)), count=1)], TuneSettings(device="hip")
    with closing(Connection(str(small.http.base_url), None)) as link, ThreadPoolExecutor() as pool:
        batch = pool.submit(batches.tune_entries, link, entries, settings, False)
        eventually(lambda: "queue is full" in capsys.readouterr().err or batch.done())
        for m in (1, 2, 3):
            claim = eventually(lambda: small.dispatcher.claim(AMD))
            small.dispatcher.report(claim.lease, Report(answer=answer(gemm(m))))
        assert batch.result()


@pytest.mark.parametrize("path", ["/tune", "/imports", "/restore", "/workers/report"])
def test_a_body_is_refused_by_its_length_alone_or_when_it_stalls(location, monkeypatch, path):
    monkeypatch.setattr(reading, "STALL_SECONDS", 0.01)
    with serving(location, has_fleet=True) as running:
        with begun(running.http, upload(path, 2**40)) as connection:
            assert connection.recv(12) == b"HTTP/1.1 413"
        with begun(running.http, upload(path, 9).replace("Expect", "X")) as connection:
            assert connection.recv(12) == b"HTTP/1.1 408"


def test_headers_have_an_end(bare):
    with begun(bare.http, "GET / HTTP/1.1\r\nX: ".ljust(MAX_HEAD_BYTES + 1, "x")) as connection:
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_only_so_many_files_arrive_at_once(bare):
    for path, places in {"/imports": uploads.MAX_UPLOADS, "/restore": exports.MAX_RESTORES}.items():
        with ExitStack() as senders:
            for _ in range(places):
                assert senders.enter_context(begun(bare.http, upload(path, 9))).recv(12) == b"HTTP/1.1 100"
            assert refusal(bare.http.post(path)) == (429, "busy", None)
        eventually(lambda path=path: bare.http.post(path, files={"a": ""}).status_code == 415)


@pytest.mark.parametrize("stalls", [False, True])
def test_an_export_holds_its_place_until_its_reader_leaves_or_stalls(location, monkeypatch, stalls):
    monkeypatch.setattr(exports, "MAX_EXPORTS", 1)
    monkeypatch.setattr(exports, "STALL_SECONDS", 0.2 if stalls else PATIENCE)
    monkeypatch.setattr(exports, "dump", lambda _: (chunk for chunk in repeat(bytes(2**20))))

    def status():
        with running.http.stream("GET", "/export") as response:
            return response.status_code

    with serving(location) as running, begun(running.http, "GET /export HTTP/1.1\r\nHost: localhost\r\n\r\n") as reader:
        assert reader.recv(12) == b"HTTP/1.1 200"
        if not stalls:
            assert status() == 429
            reader.close()
        eventually(lambda: status() == 200)


def test_a_full_waiting_room_cuts_the_wait_short(small, monkeypatch):
    monkeypatch.setattr(waiting, "MAX_WAITING", 0)
    monkeypatch.setattr(waiting, "CROWDED_SECONDS", 0.01)
    assert small.http.post("/tune?wait=3600", json=gemm(1) | {"device": "hip"}).status_code == 202
