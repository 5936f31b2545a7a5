"""`compare` times the vendor's library beside a result. On the CPU backend, that is PyTorch's own."""

import psutil
import pytest

from hiptune import Client, HiptuneError
from hiptune.model.result import Comparison, Timing
from hiptune.model.task import Options, Report, Task
from hiptune.service.workers import comparing
from hiptune.service.workers.searcher import Searcher
from tests.service.bare import AMD, answer, store
from tests.service.running import GEMM, Served

TIMING = Timing(median_us=2, min_us=2, max_us=2, samples=3, default_us=None, tflops=1, gbytes_per_s=1)
MEASURED = Comparison(vendor_us=6, compared_us=3, vendor="rocBLAS")


def with_pytorch(served):
    family = psutil.Process(served.pid).children(recursive=True)
    return [it for it in family if any("libtorch" in region.path for region in it.memory_maps())]


def test_a_stored_result_is_compared_without_a_search(server):
    pytest.importorskip("torch")
    problem = {"op": "gemm", "shape": "9x20x12", "bias": True}
    before = server.tune(problem)
    after = server.tune(problem | {"compare": True})
    added = {name: after["timing"].pop(name) for name in ("vendor_us", "compared_us", "vendor")}
    assert after == before
    assert min(added["vendor_us"], added["compared_us"]) > 0
    assert added["vendor"].startswith("PyTorch 2.")
    assert not with_pytorch(server)
    again = server.http.post("/tune", json=problem | {"compare": True})
    assert again.headers["Hiptune-Stored"] == "true"
    assert again.json()["timing"].items() >= added.items()
    for newest, listed in [(1, False), (2, True)]:  # the first release's client refuses an unknown option
        jobs = server.http.get("/jobs", params={"format": newest}).json()["items"]
        assert any("compare" in job["options"] for job in jobs) == listed


def test_a_search_ends_with_a_note_where_the_vendor_has_no_call(server):
    pytest.importorskip("torch")
    with Client(server.url) as client:
        problem = {"op": "gemm", "shape": "2x4x4x4", "dtype": "int8"}
        timing = client.tune(problem, budget={"trials": 1}, compare=True).timing
    assert timing.vendor_us is None
    assert "no batched product of 8-bit" in timing.vendor_note


def test_a_worker_without_pytorch_says_so_before_it_searches(monkeypatch):
    monkeypatch.setattr(comparing, "find_spec", lambda name: None)
    searcher = object.__new__(Searcher)  # with no tuner, so a search would fail in another way
    searcher.start(Task(problem=answer(GEMM).result.problem, options=Options(compare=True)))
    with pytest.raises(HiptuneError, match="compare: the worker has no PyTorch"):
        searcher.report()


def claimed(bare, **settings):
    bare.join(AMD)
    job = bare.http.post("/tune?wait=0", json=GEMM | {"compare": True} | settings).headers["location"]
    return job, bare.dispatcher.claim(AMD)


def test_a_failed_comparison_fails_the_job_and_keeps_the_result(bare):
    (job, claim), found = claimed(bare), answer(GEMM, timing=TIMING)
    assert not claim.task.compare_only
    bare.dispatcher.report(claim.lease, Report(answer=found, promote=True, error="compare: no GPU."))
    assert [bare.http.get(job).json()[name] for name in ("state", "error")] == ["failed", "compare: no GPU."]
    assert bare.http.get("/best", params=GEMM).json()["id"] == found.result.id


def test_a_comparison_lasts_through_a_later_search_with_the_same_winner(bare):
    bare.join(AMD)
    found = answer(GEMM, timing=TIMING)
    store(bare.database, found)
    _, claim = claimed(bare)
    assert (claim.task.compare_only, claim.task.incumbent.result.id) == (True, found.result.id)
    compared = found.model_copy(update={"result": found.result.with_comparison(MEASURED)})
    bare.dispatcher.report(claim.lease, Report(answer=compared, compare_only=True))
    _, claim = claimed(bare, force=True)
    assert not claim.task.compare_only
    bare.dispatcher.report(claim.lease, Report(answer=found, promote=True))
    assert bare.http.get("/best", params=GEMM).json()["timing"]["vendor_us"] == 6


@pytest.mark.gpu("cuda")
def test_on_a_gpu(tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU build of PyTorch")
    linear = {"op": "gemm", "shape": "256x1024x1024", "trans_b": True}
    cases = [
        (linear | {"dtype": "bf16", "gated": True, "activation": "silu", "constant_weights": True}, "cuBLAS "),
        (linear | {"dtype": "int8", "a_scale": "row", "b_scale": "column"}, "cuBLAS "),
        ({"op": "conv", "shape": "8x64x28x28,64x64x3x3", "pad": 1, "dtype": "fp16", "layout": "nhwc"}, "cuDNN 9."),
    ]
    with Served(tmp_path / "hiptune.db", "cuda") as served, Client(served.url) as client:
        for problem, library in cases:
            timing = client.tune(problem, budget={"trials": 4}, compare=True).timing
            print(timing)
            assert (timing.vendor or timing.vendor_note).startswith(library)
            assert 0.5 < timing.compared_us / timing.median_us < 2  # the tuner's timer and this one agree
            assert 0.05 < timing.vendor_us / timing.compared_us < 20
        refused = client.tune(linear | {"dtype": "fp8", "shape": "64x40x40"}, budget={"trials": 1}, compare=True)
        assert "refuses the problem" in refused.timing.vendor_note
        assert not with_pytorch(served)
