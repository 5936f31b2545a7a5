"""Metrics and logs."""

import json
import logging
import os
import socket
import subprocess

import pytest
from sqlalchemy import update

from hiptune.cli.logs import formatter
from hiptune.db import jobs, tables
from hiptune.model.errors import HiptuneError
from hiptune.model.job import TuneRequest
from hiptune.model.result import Trial
from hiptune.model.task import Report
from hiptune.service.jobs import journal
from tests.service.bare import AMD, TOKENS, answer, bearer, sample, serving, store
from tests.service.running import GEMM, PATIENCE, Served

DEVICE = {"device": AMD.device.key}


def growth(http, name, **labels):
    """Counters belong to the process, which other tests share."""
    before = sample(http, name, **labels)
    return lambda: sample(http, name, **labels) - before


def test_look_ups_are_counted_and_no_request_makes_a_label(bare):
    bare.join(AMD)
    store(bare.database, answer(GEMM))
    grown = [growth(bare.http, f"hiptune_{name}_total") for name in ("hits", "misses", "fallbacks")]
    requests = growth(bare.http, "hiptune_request_seconds_count", route="/jobs/{id}", status="404")
    for query in [GEMM] * 3 + [GEMM | {"dtype": "fp64"}, GEMM | {"dtype": "fp64", "fallback": "nearest"}]:
        bare.http.get("/best", params=query)
    for line in ("GET /jobs/chosen", "GET /chosen", "PURGE /jobs"):
        bare.http.request(*line.split())
    assert ([each() for each in grown], requests()) == ([3, 2, 1], 1)
    assert not any(word in bare.http.get("/metrics").text for word in ("chosen", "PURGE"))


@pytest.mark.both_engines
def test_a_jobs_life_is_told_once_and_any_process_shows_the_queue(bare, location, caplog):
    def queue():
        return [sample(other.http, "hiptune_jobs", state=state, **DEVICE) for state in ("queued", "running")]

    caplog.set_level(logging.INFO, "hiptune")
    bare.join(AMD)
    grown = [
        growth(bare.http, "hiptune_jobs_finished_total", state="failed", **DEVICE),
        growth(bare.http, "hiptune_leases_lapsed_total", **DEVICE),
        growth(bare.http, "hiptune_trials_total", outcome="crashed", **DEVICE),
    ]
    with serving(location) as other:
        [job_id] = {bare.http.post("/tune?wait=0", json=GEMM).json()["id"] for _ in range(2)}
        assert (queue(), sample(other.http, "hiptune_workers", **DEVICE)) == ([1, 0], 1)
        lost = bare.dispatcher.claim(AMD).lease
        assert queue() == [0, 1]
    with bare.database.write() as connection:
        connection.execute(update(tables.jobs).values(lease_until=0))
    lease = bare.dispatcher.claim(AMD).lease
    trial = Trial(template="t", config={}, outcome="crashed", template_sha256="h", compiler="c")
    for each in (lost, lease, lease):
        bare.dispatcher.report(each, Report(answer=None, trials=(trial,), error="No luck."))
    assert [each() for each in grown] == [1, 1, 1]
    assert caplog.messages == ["Job queued", "Job claimed", "Lease lapsed", "Job claimed", "Job finished"]
    told = {"job": job_id, "worker": AMD.id, "outcome": "failed", "error": "No luck."} | DEVICE
    assert told.items() <= vars(caplog.records[-1]).items()


def test_what_was_rolled_back_is_not_told(bare, caplog):
    def fail():
        with journal.write(bare.database) as connection:
            jobs.submit(connection, TuneRequest.parse(GEMM), AMD.device.key, 0)
            raise HiptuneError("The disk is full.")

    caplog.set_level(logging.INFO, "hiptune")
    bare.join(AMD)
    with pytest.raises(HiptuneError):
        fail()
    assert caplog.messages == []


def test_metrics_outlive_the_database(bare, monkeypatch):
    def fail():
        raise HiptuneError("The database failed.", "storage")

    assert sample(bare.http, "hiptune_database_up") == 1
    monkeypatch.setattr(bare.database, "read", fail)
    assert "hiptune_database_up 0" in bare.http.get("/metrics").text


def test_no_text_can_forge_a_line():
    forged = "a\nERROR b\rERROR c\u2028ERROR d\x1b[2K\ud800"
    fields = {"msg": "%s", "args": (forged,), "error": forged, "exc_info": (ValueError, ValueError(forged), None)}
    record = logging.makeLogRecord(fields | {"name": "any", "levelname": "INFO"})
    first, *rest = formatter("text").format(record).splitlines()
    assert "any: a\\nERROR b" in first
    assert rest[0] == "    ValueError: a"
    assert all(line.startswith("    ") for line in rest)
    assert all(line.isprintable() for line in [first, *rest])
    [line] = formatter("json").format(record).splitlines()
    assert json.loads(line)["event"] == forged


def test_a_real_service_logs_json_from_start_to_stop_and_keeps_its_secrets(tmp_path):
    tokens = {"HIPTUNE_TUNE_TOKEN": f"another-secret-for-these-tests, {TOKENS['tune']}", "HIPTUNE_READ_TOKEN": ""}
    options = ("--log-format", "json", "--log-level", "debug")
    with Served(tmp_path / "a.db", "cpu", *options, env=os.environ | tokens, stderr=subprocess.PIPE) as served:
        assert served.http.get("/jobs", params={"token": TOKENS["tune"]}).status_code == 401
        served.http.headers.update(bearer("tune"))
        served.tune(GEMM)
        with socket.create_connection(("127.0.0.1", served.http.base_url.port), PATIENCE) as connection:
            connection.sendall(b"not HTTP\r\n\r\n")
            connection.recv(1)
        served.stop()
        log = served.stderr.read()
        assert "secret" not in log + served.stdout.read()
    records = [json.loads(line) for line in log.splitlines()]
    events = {record["event"]: record for record in records}
    assert (records[0]["event"], records[-1]["event"]) == ("Service started", "Service stopped")
    assert events["Job finished"].keys() >= {"timestamp", "level", "job", "device", "outcome", "seconds"}
    assert events["Invalid HTTP request received."]["logger"] == "uvicorn.error"
    assert (records[1]["event"], records[1]["status"]) == ("Request", 401)
