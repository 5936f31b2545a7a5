"""The routes on a server with no workers of its own. Where a job must move, the test is its worker."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from hiptune.db import fleet
from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.model.job import TuneRequest, WorkerInfo
from hiptune.model.result import Search
from hiptune.model.task import Report
from hiptune.service.http.reading import MAX_BODY_BYTES
from tests.service.bare import AMD, NVIDIA, answer, refusal, serving, store
from tests.service.running import GEMM, PATIENCE, eventually


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("routes") / "hiptune.db") as running:
        running.join(AMD)
        yield running.http


def test_without_a_live_worker_tuning_is_unavailable_and_lookups_work(bare):
    assert refusal(bare.http.post("/tune", json=GEMM)) == (503, "no_worker", None)
    assert refusal(bare.http.get("/best", params=GEMM)) == (404, "not_tuned", None)
    bare.join(AMD)
    with bare.database.write() as connection:
        fleet.forget(connection, AMD.id)
    assert refusal(bare.http.post("/tune", json=GEMM)) == (503, "no_worker", "device")
    assert refusal(bare.http.get("/best", params=GEMM)) == (404, "not_tuned", None)
    assert [device["workers"] for device in bare.http.get("/devices").json()] == [0]
    assert bare.http.get("/healthz").json()["status"] == "ok"


def test_a_device_must_be_named_where_there_are_several(bare):
    older = WorkerInfo(id="older", device=describe("gfx90a"))
    bare.join(AMD, older, NVIDIA)
    for name in (None, "hip", "gfx1100"):
        response = bare.http.post("/tune", json=GEMM | {"device": name})
        assert refusal(response) == (422, "invalid", "device")
        assert AMD.device.key in response.json()["detail"]
    for name, worker in [("CUDA", NVIDIA), ("gfx90a", older), (AMD.device.key, AMD)]:
        job = bare.http.post("/tune?wait=0", json=GEMM | {"device": name}).json()
        assert job["device"]["key"] == worker.device.key


def test_a_wait_that_runs_out_gives_the_job(bare):
    bare.join(AMD)
    response = bare.http.post("/tune?wait=0.1", json=GEMM)
    assert response.status_code == 202
    assert bare.http.get(response.headers["location"]).json() == response.json()
    assert bare.http.get("/jobs?state=queued").json()["items"] == [response.json()]
    assert bare.http.get("/jobs?state=done").json()["items"] == []


def test_a_disconnect_does_not_cancel_and_a_delete_does(bare):
    bare.join(AMD)
    with pytest.raises(httpx.ReadTimeout):
        bare.http.post("/tune", json=GEMM, timeout=0.2)
    [job] = eventually(lambda: bare.http.get("/jobs?state=queued").json()["items"])
    claim = bare.dispatcher.claim(AMD)
    assert bare.http.delete(f"/jobs/{job['id']}?wait=0").status_code == 202
    bare.dispatcher.report(claim.lease, Report(answer=None))
    assert bare.http.get(f"/jobs/{job['id']}").json()["state"] == "cancelled"


def test_waiting_for_a_cancelled_job_is_a_conflict(bare):
    bare.join(AMD)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(bare.http.post, "/tune", json=GEMM)
        [job] = eventually(lambda: bare.http.get("/jobs").json()["items"])
        assert bare.http.delete(f"/jobs/{job['id']}").json()["state"] == "cancelled"
    assert refusal(waiter.result()) == (409, "cancelled", None)


def test_more_waiters_than_threads_share_a_job_and_all_hear_of_its_failure(bare):
    async def crowd():
        async with httpx.AsyncClient(base_url=bare.http.base_url, timeout=PATIENCE, trust_env=False) as http:
            waiters = [asyncio.create_task(http.post("/tune?wait=3600", json=GEMM)) for _ in range(60)]
            while bare.room.occupants < len(waiters):
                assert (await http.get("/healthz")).is_success  # which needs one of the 40 threads
            claim = bare.dispatcher.claim(AMD)
            bare.dispatcher.report(claim.lease, Report(answer=None, error="Every candidate crashed."))
            return await asyncio.gather(*waiters)

    bare.join(AMD)
    bare.http.post("/tune?wait=0", json=GEMM)
    responses = asyncio.run(asyncio.wait_for(crowd(), PATIENCE))
    [job] = bare.http.get("/jobs").json()["items"]
    assert {refusal(response) for response in responses} == {(409, "failed", None)}
    assert all(response.json()["job"] == job for response in responses)
    assert "Every candidate crashed." in responses[0].json()["detail"]


def gemm_with(text):
    return f'{{"op": "gemm", "shape": "8x8x8", {text}}}'.encode()


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        (b"", "body", "not JSON"),
        (b"op=gemm&shape=8x8x8", "body", '{"op": "gemm"'),
        (b"{op: gemm}", "body", "single quotes around"),
        (b"\xff\xfe\xfd", "body", "not JSON"),
        (b"[1]", "body", "JSON object"),
        (b"null", "body", "JSON object"),
        pytest.param(b"[" * 60_000, "body", "nested", id="deep"),
        (gemm_with('"m": [[[[[[[[[1]]]]]]]]]'), "body", "nested"),
        (gemm_with('"dtype": "\\ud800"'), "body", "surrogate"),
        (gemm_with('"\\udfff": 1'), "body", "surrogate"),
        (gemm_with('"\\udfff": 1, "\\udfff": 1'), "\udfff", "twice"),
        (gemm_with('"op": "conv"'), "op", "twice"),
        (gemm_with('"alpha": NaN'), "alpha", "finite"),
        (gemm_with('"batch": 1e999'), "batch", "finite"),
        (gemm_with('"batch": ' + "9" * 30), "batch", "less than"),
        pytest.param(gemm_with('"batch": ' + "9" * 5000), "batch", "finite", id="long integer"),
        pytest.param(gemm_with(f'"batch": "{"9" * 5000}"'), "batch", "integer", id="long string"),
        (gemm_with('"budget": {"seconds": Infinity}'), "budget.seconds", "less than"),
        (gemm_with('"trials": 5'), "trials", '"budget": {"trials"'),
        (gemm_with('"sampler": "grid"'), "sampler", "'exhaustive'"),
        (gemm_with('"wait": 0'), "wait", "?wait="),
        (gemm_with('"device": "\\u0000"'), "device", "none of the devices"),
        (gemm_with('"dtype": {"a": 1}'), "dtype", "fp32"),
        (gemm_with('"batch": "many"'), "batch", "should be a whole number, got 'many'"),
        (gemm_with('"budget": 16'), "budget", "should be a JSON object, got 16"),
        (gemm_with('"templates": "tiled_gemm"'), "templates", "should be a list, got"),
        (gemm_with('"templates": []'), "templates", "the list should have at least 1 item, got"),
        (b'{"op": "conv", "shape": "1x1x4,1x1x3", "pad": [1, 1, 1, 1]}', "pad", "at most 3 items, got"),
        (b'{"op": "conv", "shape": "1x1x4x4,1x1x3x3", "pad": "1,1"}', "pad", "written like 2x1"),
        (b'{"shape": "8x8x8"}', "op", "required, and is one of gemm"),
        (b'{"problem": {"op": "gemm"}}', "problem", "top level"),
    ],
)
def test_a_bad_body_names_its_field_and_cause(http, body, field, cause):
    response = http.post("/tune", content=body)
    assert refusal(response) == (422, "invalid", field)
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("request_line", "expected"),
    [
        ("GET /best", (422, "invalid", "op")),
        ("GET /best?op=gemm&shape=8x8", (422, "invalid", "shape")),
        ("GET /best?op=gemm&shape=%ff%00x8x8", (422, "invalid", "shape")),
        ("GET /best?op=gemm&shape=8x8x8&shape=9x9x9", (422, "invalid", "shape")),
        ("GET /best?op=gemm&shape=8x8x8&alpha=nan", (422, "invalid", "alpha")),
        ("GET /best?op=gemm&shape=8x8x8&device=", (422, "invalid", "device")),
        ("GET /best?op=gemm&shape=8x8x8&fallback=any", (422, "invalid", "fallback")),
        ("GET /best?op=gemm&shape=900000x900000x8&fallback=nearest", (422, "too_large", "shape")),
        ("GET /best?op=gemm&shape=900000x900000x8&tune=true", (422, "too_large", "shape")),
        ("GET /misses?limit=0", (422, "invalid", "limit")),
        ("GET /misses?device=cuda", (422, "invalid", "device")),
        ("GET /results?stale=perhaps", (422, "invalid", "stale")),
        ("GET /best?op=gemm&shape=8x8x8&tune=soon", (422, "invalid", "tune")),
        ("GET /templates?op=gemm", (422, "invalid", "m")),
        ("POST /tune?wait=-1", (422, "invalid", "wait")),
        ("POST /tune?wait=nan", (422, "invalid", "wait")),
        ("POST /tune?force=true", (422, "invalid", "force")),
        ("GET /results?limit=0", (422, "invalid", "limit")),
        ("GET /results?cursor=99999999999999999999999", (422, "invalid", "cursor")),
        ("GET /results?dtype=fp99", (422, "invalid", "dtype")),
        ("GET /results?op=matmul", (422, "invalid", "op")),
        ("GET /results?device=", (422, "invalid", "device")),
        ("GET /jobs?state=lost", (422, "invalid", "state")),
        ("GET /results/%00%ed%a0%80/source", (404, "not_found", "id")),
        ("GET /results/none/trials", (404, "not_found", "id")),
        ("GET /jobs/none", (404, "not_found", "id")),
        ("DELETE /jobs/none", (404, "not_found", "id")),
        ("GET /nowhere", (404, "not_found", None)),
        ("GET /tune", (405, "method_not_allowed", None)),
    ],
)
def test_a_bad_address_gets_an_error_in_the_one_form(http, request_line, expected):
    assert refusal(http.request(*request_line.split())) == expected


def test_the_body_limit_holds_with_or_without_a_length(http):
    assert refusal(http.post("/tune", content=b"{}".ljust(MAX_BODY_BYTES))) == (422, "invalid", "op")
    for body in (b"{}".ljust(MAX_BODY_BYTES + 1), iter([b" " * MAX_BODY_BYTES, b"{}"])):
        assert refusal(http.post("/tune", content=body)) == (413, "body_too_large", "body")


def test_the_schema_is_whole_and_its_examples_are_requests(http):
    response = http.get("/openapi.json")
    paths, schemas = response.json()["paths"], response.json()["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) <= schemas.keys()
    assert "HTTPValidationError" not in schemas
    for example in paths["/tune"]["post"]["requestBody"]["content"]["application/json"]["examples"].values():
        name = type(TuneRequest.parse(example["value"]).problem).__name__
        assert example["value"].keys() <= schemas[f"Tune{name}"]["properties"].keys()
    query = {each["name"]: each["example"] for each in paths["/best"]["get"]["parameters"] if "example" in each}
    assert refusal(http.get("/best", params=query))[1] == "not_tuned"
    assert "/openapi.json" in http.get("/docs").text


def test_a_result_is_due_if_it_is_stale_or_older_than_a_template_that_serves_it(bare):
    def stored(m, unknown, **changes):
        known = tuple(registry.templates().keys() - {unknown})
        search = Search(trials=1, failed=0, seconds=1, complete=True, known_templates=known)
        return store(bare.database, answer({"op": "transform", "k": 4, "batch": m}, search=search, **changes)).id

    bare.join(AMD)
    stored(1, None)
    stored(2, "tiled_gemm")
    due = [stored(3, "tensor_transform"), stored(4, None, template_sha256="old")]
    assert [it["id"] for it in bare.http.get("/results?due=true").json()["items"]] == due[::-1]
