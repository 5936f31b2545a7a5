import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hiptune import Client, HiptuneError
from hiptune.client import connection
from tests.service.running import GEMM

CONV = {"op": "conv", "shape": "1x2x7x6,4x2x3x3", "stride": [2, 1], "alpha": 1e-7, "bias": True}


@contextmanager
def answering(status, body):
    """A server that gives one answer to everything, and the headers that it was sent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{other.server_port}", received
        finally:
            other.shutdown()


def test_tune_polls_to_the_end_and_best_then_finds_it(server, monkeypatch):
    monkeypatch.setattr(connection, "WAIT_SECONDS", 0.01)
    monkeypatch.setenv("HIPTUNE_URL", server.url)
    with Client() as client:
        assert client.best(CONV) is None
        result = client.tune(CONV, budget={"trials": 2}, seed=1)
        assert result.search.trials == 2
        assert client.best(CONV) == client.best(result.problem, device="cpu") == result
        assert client.tune(result.problem) == result
        assert client.tune(CONV | {"budget": {"trials": 1}}, force=True).search.trials == 1


def test_the_sampler_reaches_the_job(server):
    with Client(server.url) as client:
        client.tune(GEMM, budget={"trials": 1}, sampler="random", force=True)
    assert server.http.get("/jobs?limit=1").json()["items"][0]["options"]["sampler"] == "random"


def test_refusals_keep_their_code_and_field(server):
    with Client(server.url) as client:
        for call, field in [
            (lambda: client.tune(GEMM, device="gfx942"), "device"),
            (lambda: client.tune(GEMM, budget={"trials": 0}), "budget.trials"),
            (lambda: client.tune(GEMM, sampler="grid"), "sampler"),
            (lambda: client.best(GEMM, fallback="any"), "fallback"),
            (lambda: client.kernel(GEMM, fallback="any"), "fallback"),
            (lambda: client.tune("gemm"), "problem"),
            (lambda: client.best(GEMM | {"dtype": "int7"}), "dtype"),
            (lambda: client.kernel(GEMM, backend="tpu"), "backend"),
            (lambda: Client("127.0.0.1:8000"), "url"),
            (lambda: Client("http://127.0.0.1:65536"), "url"),
            (lambda: Client(server.url, token="from-a-file\n"), "token"),
            (lambda: Client(server.url, token="é"), "token"),
        ]:
            with pytest.raises(HiptuneError) as caught:
                call()
            assert (caught.value.code, caught.value.field) == ("invalid", field)


def test_an_absent_service_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with Client(url) as client, pytest.raises(HiptuneError, match=url) as caught:
            client.best(GEMM)
    assert caught.value.code == "unreachable"


def test_the_token_is_sent_and_another_servers_404_is_no_miss(monkeypatch):
    monkeypatch.setenv("HIPTUNE_TOKEN", "for-this-test")
    with answering(404, "<h1>Not here</h1>") as (url, received), Client(url) as client:
        with pytest.raises(HiptuneError, match="404"):
            client.best(GEMM)
        assert received[0]["authorization"] == "Bearer for-this-test"


def test_a_later_format_is_refused_and_a_later_field_ignored(server):
    result = server.tune(GEMM)
    with answering(200, json.dumps(result | {"news": 1})) as (url, _), Client(url) as client:
        assert client.best(GEMM).id == result["id"]
    later = answering(200, json.dumps(result | {"format": 3}))
    with later as (url, _), Client(url) as client, pytest.raises(HiptuneError, match="format"):
        client.best(GEMM)


def test_imports_stay_light(server):
    server.tune(GEMM)
    script = f"""
import sys, hiptune
assert "pydantic" not in sys.modules and "httpx" not in sys.modules
hiptune.Client("{server.url}").kernel({GEMM})
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"hiptune.service", "hiptune.db", "optuna", "sqlalchemy", "fastapi", "torch"}
