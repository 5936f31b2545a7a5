"""A range from its request to its calls, on the CPU backend. Operands are small integers, so comparisons are exact."""

import gzip
import json

import numpy as np
import pytest

from hiptune import Client, HiptuneError
from tests.client.test_kernel import numbers
from tests.exports.stored import run

N, K = 12, 10  # rows of b that no vector fits, so that they are packed
RANGE = {"op": "gemm", "m_min": 3, "m": 16, "n": N, "k": K, "beta": 1, "constant_weights": True}


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def result(client):
    return client.tune(RANGE, budget={"trials": 2}, templates=["tiled_gemm"])


@pytest.fixture(scope="module")
def kernel(client, result):
    return client.kernel(RANGE)


def test_a_result_lists_its_spans_and_is_the_last_one(result, server):
    last = result.spans[-1]
    assert (result.format, result.spans[0].m_min, last.m) == (2, 3, 16)
    assert (result.template, result.config, result.timing) == (last.template, last.config, last.timing)
    assert [launch.binds for launch in result.launches] == [True, *[False] * len(last.launches)]
    trials = server.http.get(f"/results/{result.id}/trials").json()
    assert [trial["span"] for trial in trials] == [[9, 16], [3, 8]]


def test_every_count_is_right_bound_or_not(kernel):
    b = numbers(K, N)
    layer = kernel.bind(b=b)
    for m in (0, *range(3, 17)):
        a, addend = numbers(m, K), numbers(m, N)
        expected = a @ b + addend
        np.testing.assert_array_equal(kernel(a, b, addend), expected)
        np.testing.assert_array_equal(layer(a[None], addend), expected[None])
        memory = np.full((m + 2, N), 7, np.float32)
        memory[:m] = addend
        layer(a=a, addend=memory[:m], out=memory[:m])
        np.testing.assert_array_equal(memory, np.concatenate([expected, np.full((2, N), 7)]))


def test_pytorch_calls_it_too(kernel):
    torch = pytest.importorskip("torch")
    for m in (0, 5):
        a, b, addend = (torch.tensor(numbers(*shape)) for shape in ((m, K), (K, N), (m, N)))
        assert torch.equal(kernel(a, b, addend), a @ b + addend)


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ((2, 2, 2), "m: this kernel serves 3 to 16 tokens, got 2"),
        ((17, 17, 17), "m: this kernel serves 3 to 16 tokens, got 17"),
        ((5, 4, 5), r"addend: expected shape \(1, 5, 12\) or \(5, 12\), got \(4, 12\)"),
        ((5, 5, 4), r"out: expected shape \(1, 5, 12\) or \(5, 12\), got \(4, 12\)"),
    ],
)
def test_a_wrong_count_of_rows_is_named(kernel, rows, complaint):
    with pytest.raises(HiptuneError, match=complaint):
        kernel(numbers(rows[0], K), numbers(K, N), numbers(rows[1], N), out=numbers(rows[2], N))


def test_a_layout_that_suits_one_count_is_not_trusted_with_another(kernel):
    layer, wide = kernel.bind(b=numbers(K, N)), numbers(6, 2 * K)
    layer(numbers(5, K), numbers(5, N))
    layer(wide[:0, :K], numbers(0, N))
    with pytest.raises(HiptuneError, match="a: expected strides"):
        layer(wide[:, :K], numbers(6, N))
    with pytest.raises(HiptuneError, match="addend: expected shape"):
        layer(numbers(6, K), numbers(5, N))
    with pytest.raises(HiptuneError, match="addend: expected shape"):
        layer(numbers(6, K), numbers(0, N))


def test_it_answers_no_other_problem_and_is_hidden_from_the_first_release(client, result, server):
    assert client.best(RANGE).id == result.id
    assert client.best(RANGE | {"m_min": None}) is None
    assert client.best(RANGE | {"m_min": 4}) is None
    for query, listed in (("", False), ("?format=2", True)):
        assert (result.id in {it["id"] for it in server.http.get(f"/results{query}").json()["items"]}) == listed


def test_it_guides_a_plain_problems_fallback_but_has_none_itself(client, result):
    plan = client.best(RANGE | {"m_min": None, "m": 6}, fallback="nearest")
    assert (plan.match, plan.spans) == ("nearest", ())
    with pytest.raises(HiptuneError, match="a range has no fallback plan"):
        client.best(RANGE | {"m": 20}, fallback="nearest")


def test_its_archive_passes_the_check_of_its_id(result, server):
    archive = server.http.get("/export").content
    assert server.http.post("/restore", content=archive).json()["added"] == 0
    lines = [json.loads(line) for line in gzip.decompress(archive).splitlines()]
    line = next(it for it in lines if it["kind"] == "result" and it["result"]["id"] == result.id)
    line["result"]["spans"][0]["launches"][0]["by_m"]["per"] += 1
    altered = gzip.compress("".join(f"{json.dumps(it)}\n" for it in lines).encode())
    assert "the id is not that of" in server.http.post("/restore", content=altered).json()["detail"]


def test_the_command_line_prints_its_spans_and_writes_each_module(result, server, tmp_path):
    words = f"'{json.dumps(RANGE)}' --url {server.url}"
    assert "span      m=3.." in run(f"best {words}").stdout
    run(f"compile {words} --arch {result.device.arch} --out {tmp_path}")
    modules = {path.name: path.read_bytes()[:4] for path in tmp_path.glob("*.so")}
    assert modules == {f"kernel{span.module}.so": b"\x7fELF" for span in result.spans}
