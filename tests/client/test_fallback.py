"""Shapes that were never tuned, from Python, on the CPU backend."""

import numpy as np
import pytest

from hiptune import Client, HiptuneError
from hiptune.client.connection import Connection
from tests.service.running import GEMM


@pytest.fixture
def client(server):
    server.tune(GEMM)
    with Client(server.url) as client:
        yield client


def test_an_untuned_shape_runs_on_the_nearest_plan(client):
    problem = {"op": "gemm", "shape": "37x20x12"}
    with pytest.raises(HiptuneError, match="not been tuned"):
        client.kernel(problem)
    kernel = client.kernel(problem, fallback="nearest")
    assert (kernel.result.match, kernel.result.id) == ("nearest", client.best(problem, fallback="nearest").id)
    assert kernel.result.compile_options == client.best(GEMM).compile_options
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32) for shape in [(37, 12), (12, 20)])
    np.testing.assert_array_equal(kernel(a, b), a @ b)
    assert client.best(problem) is None


def test_a_plan_that_computes_the_wrong_thing_is_never_loaded(client, monkeypatch):
    problem = {"op": "gemm", "shape": "39x20x12"}
    doubling = client.best(problem | {"alpha": 2}, fallback="nearest")
    source = Connection.source
    monkeypatch.setattr(Connection, "source", lambda connection, _: source(connection, doubling))
    with pytest.raises(HiptuneError) as caught:
        client.kernel(problem, fallback="nearest")
    assert caught.value.code == "wrong_result"


def test_tune_queues_the_miss_without_waiting(client, server):
    assert client.best({"op": "gemm", "shape": "41x20x12"}, tune=True) is None
    [job] = server.http.get("/jobs?limit=1").json()["items"]
    assert job["problem"]["m"] == 41
    server.http.delete(f"/jobs/{job['id']}")
