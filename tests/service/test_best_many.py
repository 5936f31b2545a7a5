"""`POST /best`."""

import json

import pytest

from hiptune import Client, HiptuneError
from hiptune.client import connection
from hiptune.model.ops import parse_problem
from hiptune.service.http.routes.best import MAX_LIST_BYTES
from tests.service.bare import AMD, NVIDIA, answer, bearer, refusal, store

TUNED, UNTUNED = {"op": "transform", "shape": "2x4"}, {"op": "transform", "shape": "3x4"}


@pytest.mark.both_engines
def test_a_list_is_answered_in_order_with_only_a_read_token(guarded):
    guarded.join(AMD, NVIDIA)
    guarded.http.headers.update(bearer("read"))
    store(guarded.database, answer(TUNED))
    best = guarded.http.get("/best", params=TUNED | {"device": "hip"}).json()
    assert guarded.http.post("/best?device=hip", json=[UNTUNED, TUNED, UNTUNED]).json() == [None, best, None]
    assert [miss["count"] for miss in guarded.http.get("/misses").json()] == [2]
    assert guarded.http.post("/best?device=cuda", json=[TUNED]).json() == [None]
    assert refusal(guarded.http.post("/best", json=[TUNED])) == (422, "invalid", "device")
    assert guarded.http.post("/best", json=[]).json() == []


def test_a_thousand_problems_fit_and_a_bad_list_names_its_fault(bare):
    bare.join(AMD)
    volume = parse_problem({"op": "conv", "shape": "64x512x32x56x56,512x512x3x3x3", "pad": 1}).model_dump(mode="json")
    assert bare.http.post("/best", content=json.dumps([volume] * 1000, indent=4)).json() == [None] * 1000
    for body, field in [([TUNED] * 1001, "body"), (TUNED, "body"), ([[0] * 300_000], "body"), ([7], "0.problem")]:
        assert refusal(bare.http.post("/best", json=body)) == (422, "invalid", field)
    assert refusal(bare.http.post("/best", json=[TUNED, {"op": "gemm"}])) == (422, "invalid", "1.m")
    assert refusal(bare.http.post("/best?tune=true", json=[TUNED])) == (422, "invalid", "tune")
    assert refusal(bare.http.post("/best", content=bytes(MAX_LIST_BYTES + 1))) == (413, "body_too_large", "body")
    assert len(bare.http.get("/misses").json()) == 1


def test_the_client_sends_a_long_list_in_parts(bare, monkeypatch):
    monkeypatch.setattr(connection, "MAX_LOOKUPS", 2)
    bare.join(AMD)
    store(bare.database, answer(TUNED))
    with Client(str(bare.http.base_url)) as client:
        best = client.best(TUNED)
        assert client.best_many(iter([TUNED, UNTUNED, best.problem])) == [best, None, best]
        with pytest.raises(HiptuneError, match="Problem 2: op"):
            client.best_many([TUNED, TUNED, {}])
