import json

from hiptune.model.ops import parse_problem
from hiptune.service.http.routes import uploads
from hiptune.workloads.uploaded import FREE_LINES
from tests.service.bare import AMD, NVIDIA, answer, refusal, store
from tests.workloads.expecting import CONV, CONV_FIELDS, GEMM_FIELDS, ROCBLAS

HUGE = {"op": "gemm", "shape": "900000x900000x8"}
TINY = {"op": "gemm", "shape": "1x1x1"}
LOG = "\r\n".join([ROCBLAS, f"{CONV} -F 1 -O NHWC", ROCBLAS, f"{ROCBLAS} -r c", json.dumps(HUGE), json.dumps(TINY)])


def test_an_upload_queues_what_it_can_the_heaviest_first(bare, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_QUEUED", 3)
    bare.join(AMD, NVIDIA)
    stored = store(bare.database, answer(GEMM_FIELDS))
    chunks = (bytes([byte]) for byte in LOG.encode())
    batch = bare.http.post("/imports?layout=nhwc&device=gfx942&trials=3", content=chunks).json()
    huge, conv, gemm, tiny = batch["problems"]
    assert (huge["job"], huge["result"], "GiB" in huge["error"]) == (None, None, True)
    assert gemm == {"problem": stored.problem.model_dump(), "count": 2, "job": None, "result": stored.id, "error": None}
    assert "heaviest 3" in tiny["error"]
    [job] = bare.http.get("/jobs").json()["items"]
    assert (job["id"], job["device"]["arch"], job["options"]["budget"]["trials"]) == (conv["job"], "gfx942", 3)
    assert parse_problem(job["problem"]) == parse_problem(CONV_FIELDS | {"layout": "nhwc"})
    [note] = batch["notes"]
    assert note == {"line": 4, "kind": "skipped", "reason": note["reason"], "count": 1}


def test_reading_alone_needs_no_device_and_takes_the_dashboards_own_request(bare):
    headers = {"Origin": str(bare.http.base_url), "Content-Type": "text/plain"}
    batch = bare.http.post("/imports?tune=false", content=LOG, headers=headers).json()
    assert [(it["job"], it["result"], it["error"]) for it in batch["problems"]] == [(None, None, None)] * 3
    assert [note["line"] for note in batch["notes"]] == [2, 4]


def test_bad_uploads_are_refused(bare, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 1000)
    bare.join(AMD)
    for query, content, expected in [
        ("", {"content": "hello"}, (422, "invalid", "file")),
        ("", {"content": "x" * 1001}, (413, "body_too_large", "body")),
        ("", {"content": iter([b"x" * 600] * 2)}, (413, "body_too_large", "body")),
        ("", {"files": {"file": LOG}}, (415, "media_type", "body")),
        ("", {"content": LOG, "headers": {"Origin": "http://other.example"}}, (403, "cross_site", None)),
        ("layout=chwn", {"content": LOG}, (422, "invalid", "layout")),
        ("onnx_dim=batch", {"content": LOG}, (422, "invalid", "onnx_dim")),
        ("device=sm_90", {"content": LOG}, (422, "invalid", "device")),
        ("seconds=nan", {"content": LOG}, (422, "invalid", "budget.seconds")),
        ("wait=1", {"content": LOG}, (422, "invalid", "wait")),
    ]:
        assert refusal(bare.http.post(f"/imports?{query}", **content)) == expected
    assert bare.http.get("/jobs").json()["items"] == []


def test_an_upload_of_countless_tiny_items_is_refused(bare):
    graph = b"\x3a\x80\x80\x80\x08" + b"\x0a\x00" * 2**23  # of as many empty nodes, which would take a gibibyte
    for content, cause in [(b"\n" * (2 * FREE_LINES), "lines, which is the limit"), (b"\x08\x09" + graph, "memory")]:
        response = bare.http.post("/imports?tune=false", content=content)
        assert (refusal(response), cause in response.json()["detail"]) == ((422, "invalid", "file"), True)
