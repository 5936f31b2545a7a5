"""What is refused before a job is made, and what is let through."""

import re
import subprocess
import tracemalloc

import pytest

from hiptune.devices.backends import discover
from hiptune.devices.targets import describe
from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from hiptune.model.task import DEFAULT_SECONDS, Budget, Options
from hiptune.tuner.admission import admit, memory_needed
from tests.problems import listed

GIB = 2**30
ORDINARY = [
    {"op": "gemm", "shape": "512x512x512"},
    {"op": "gemm", "shape": "512x512x512", "dtype": "fp64"},
    {"op": "gemm", "shape": "512x512x512", "dtype": "bf16", "trans_b": True},
    {"op": "conv", "shape": "4x64x28x28,64x64x3x3", "pad": 1},
    {"op": "conv", "shape": "4x64x28x28,64x64x3x3", "direction": "backward_weight", "dtype": "fp16"},
    {"op": "im2col", "shape": "4x32x56x56,3x3"},
    {"op": "transform", "shape": "500x8"},
]
# Each is too slow for its own reason, and took over 20 s to tune with one trial on two cores.
SLOW = {
    "arithmetic": {"op": "gemm", "shape": "2048x2048x2048"},
    "elements": {"op": "im2col", "shape": "256x32x56x56,3x3", "pad": 1, "dtype": "fp16"},
    "reference": {"op": "transform", "shape": "16x32"},
    "empty tiles": {"op": "gemm", "shape": "2000000x1x1x1"},
}


def cpu(cores=2):
    """The same on every machine that runs the tests."""
    fixed = {"compute_units": cores, "memory_bytes": 16 * GIB, "cache_bytes": 2**25, "fma_per_clock": 16}
    return discover("cpu")[0].model_copy(update=fixed | {"memory_gbytes_per_s": 20.0})


def refusal(fields, device, templates=None, **budget):
    try:
        admit(parse_problem(fields), Options(budget=Budget(**budget), templates=templates), device)
    except HiptuneError as error:
        return error
    return None


@pytest.mark.parametrize("fields", ORDINARY, ids=lambda fields: "-".join(map(str, fields.values())))
def test_an_ordinary_problem_is_admitted_on_one_core_even_with_a_tiny_budget(fields):
    assert refusal(fields, cpu(1)) is None
    assert refusal(fields, cpu(1), seconds=1e-3) is None


def test_an_h100_admits_every_listed_problem():
    problems = [*listed("suite.jsonl"), *listed("hard-shapes.jsonl")]
    assert [error.detail for problem in problems if (error := refusal(problem, describe("sm_90")))] == []


@pytest.mark.parametrize(
    "fields",
    [
        {"op": "gemm", "shape": "200000x200000x8"},
        {"op": "gemm", "shape": "8x8x8", "lda": 2**33},  # all but 64 elements are gaps
        {"op": "conv", "shape": "4096x64x224x224,64x64x3x3"},
        {"op": "im2col", "shape": "256x64x224x224,7x7"},
        {"op": "transform", "shape": "1000000x32"},
    ],
    ids=["gemm", "gaps", "conv", "im2col", "transform"],
)
def test_a_problem_larger_than_the_memory_is_refused(fields):
    for device in (cpu(), describe("sm_90")):
        error = refusal(fields, device, seconds=3600)
        assert (error.code, error.field) == ("too_large", "shape")
        assert device.name in error.detail
        needed, available = map(float, re.findall(r"([0-9.]+) GiB", error.detail))
        assert needed > device.memory_bytes / GIB >= available


def test_memory_counts_the_copies_that_tuning_makes():
    fields, device = {"op": "gemm", "shape": "32768x32768x32768"}, describe("gfx1100")
    # Three operands of 4 GiB, twice; both ends of the output's intervals; a sixteenth of 24 GiB.
    assert memory_needed(parse_problem(fields), device) == (24 + 8 + 1.5) * GIB
    assert refusal(fields, device).code == "too_large"
    assert refusal(fields | {"dtype": "fp16"}, device) is None


@pytest.mark.parametrize("case", SLOW)
def test_a_problem_too_slow_for_the_cpu_is_refused_with_a_budget_that_would_do(case):
    error = refusal(SLOW[case], cpu())
    assert (error.code, error.field) == ("too_large", "budget.seconds")
    needed, allowed = map(int, re.findall(r"([0-9]+) s\b", error.detail))
    assert allowed == DEFAULT_SECONDS
    assert refusal(SLOW[case], cpu(), seconds=needed - 1).field == "budget.seconds"
    assert refusal(SLOW[case], cpu(), seconds=needed) is None
    assert refusal(SLOW[case], cpu(64)) is None
    assert refusal(SLOW[case], describe("gfx942"), seconds=1) is None


def test_more_cores_do_not_shorten_one_long_sum():
    assert refusal({"op": "conv", "shape": "1x1x2000099,1x1x2000000"}, cpu(1024), ["implicit_gemm"]) is None
    error = refusal({"op": "conv", "shape": "1x1x100000099,1x1x100000000"}, cpu(1024), ["implicit_gemm"])
    assert error.field == "budget.seconds"


def test_a_budget_of_trials_alone_allows_a_minute():
    assert refusal({"op": "gemm", "shape": "1536x1536x1536"}, cpu()).field == "budget.seconds"
    assert refusal({"op": "gemm", "shape": "1536x1536x1536"}, cpu(), trials=2) is None
    assert "the 60 s allowed. Raise it" in refusal({"op": "gemm", "shape": "4096x4096x4096"}, cpu(), trials=2).detail


def test_a_larger_budget_is_not_advised_where_none_would_do():
    assert "allowed. Send a smaller problem" in refusal({"op": "gemm", "shape": "16384x16384x16384"}, cpu()).detail


def test_templates_that_are_unknown_or_do_not_apply_are_refused():
    for name, code in [("no_such_template", "invalid"), ("winograd", "unsupported")]:
        error = refusal(ORDINARY[0], cpu(), [name])
        assert (error.code, error.field) == (code, "templates")


def test_a_refusal_allocates_no_operand_and_starts_no_process(monkeypatch):
    device = cpu()
    monkeypatch.delattr(subprocess, "Popen")
    tracemalloc.start()
    try:
        errors = [refusal({"op": "gemm", "shape": f"{side}x{side}x{side}"}, device) for side in (2**14, 2**18)]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [error.field for error in errors] == ["budget.seconds", "shape"]
    assert peak_bytes < GIB / 4  # the smallest operand has 1 GiB
