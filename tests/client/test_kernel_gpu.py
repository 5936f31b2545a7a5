"""`Client.kernel` with PyTorch on a GPU. Operands are small integers, so every comparison is exact."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hiptune import Client, HiptuneError
from tests import oracle
from tests.service.running import Served

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs a GPU build of PyTorch")
    return module


@pytest.fixture(scope="module")
def client(torch, tmp_path_factory):
    with Served(tmp_path_factory.mktemp("gpu") / "hiptune.db", "auto") as served, Client(served.url) as client:
        yield client


@pytest.fixture(scope="module")
def gemm(client):
    return client.kernel(client.tune({"op": "gemm", "shape": "96x80x64"}, budget={"trials": 2}).problem)


@pytest.fixture
def numbers(torch):
    torch.manual_seed(0)
    return lambda *shape: torch.randint(-3, 4, shape, device="cuda").float()


def test_a_call_from_any_thread(torch, gemm, numbers):
    a, b = numbers(96, 64), numbers(64, 80)
    assert torch.equal(gemm(a, b), a @ b)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(gemm, a, b).result(), a @ b)
    with pytest.raises(HiptuneError, match="a: expected device cuda:0, got cpu"):
        gemm(a.cpu(), b)


def test_launches_follow_the_current_stream(torch, gemm, numbers):
    a, b, late = numbers(96, 64), numbers(64, 80), numbers(96, 64)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # on any other stream, the kernel would run before the copy
        a.copy_(late)
        product = gemm(a, b)
    torch.cuda.synchronize()
    assert torch.equal(product, late @ b)


def test_a_graph_replays_a_plan_with_a_workspace_and_an_addend(torch, client, numbers):
    problem = {"op": "conv", "shape": "2x8x12x12,16x8x3x3", "pad": 1, "beta": 1}
    client.tune(problem, budget={"trials": 1}, templates=["explicit_gemm"])
    conv = client.kernel(problem)
    assert conv.result.workspace_bytes
    x, w, y = numbers(2, 8, 12, 12), numbers(16, 8, 3, 3), numbers(2, 16, 12, 12)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # with no call before it
        fresh = conv(x, w, y)
        conv(x, w, y, out=y)
    del conv
    for _ in range(2):
        x.copy_(numbers(*x.shape))
        expected = y.cpu() + torch.nn.functional.conv2d(x.cpu(), w.cpu(), padding=1)
        graph.replay()
        torch.testing.assert_close(y.cpu(), expected)
        assert torch.equal(fresh, y)


def test_a_fallback_plan_is_compiled_and_verified_here(torch, client, gemm, numbers):
    kernel = client.kernel({"op": "gemm", "shape": "131x80x64"}, fallback="nearest")
    a, b = numbers(131, 64), numbers(64, 80)
    assert kernel.result.match == "nearest"
    assert torch.equal(kernel(a, b), a @ b)


def test_a_graph_of_experts_follows_routing_that_changes_after_its_capture(torch, client, numbers):
    fields = {"op": "moe", "shape": "32x16x8x5x2", "m_min": 17, "activation": "relu"}
    problem = client.tune(fields, budget={"trials": 2}).problem.at(27)
    operands = {operand.name: numbers(*operand.shape) for operand in problem.inputs}
    operands["indices"] = indices = operands["indices"].int()
    layer, graph = client.kernel(fields), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer(**operands)
    for low, high in ((0, 5), (4, 5), (-2, 8)):
        indices.random_(low, high)
        graph.replay()
        expected = oracle.compute(problem, {name: it.cpu().numpy() for name, it in operands.items()})
        assert out.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_range_serves_any_count_directly_or_in_a_graph(torch, client, numbers, dtype):
    problem = {"op": "gemm", "shape": "700x384x256", "m_min": 1, "dtype": dtype, "constant_weights": True}
    result, dtype = client.tune(problem, budget={"trials": 27}), getattr(torch, dtype)
    b = numbers(256, 384)
    layer = client.kernel(problem).bind(b=b.to(dtype))
    for m in {0, 77, 333, *(end for span in result.spans for end in (span.m_min, span.m))}:
        a, memory = numbers(m, 256), numbers(m + 256, 384).to(dtype)
        expected = torch.cat([(a @ b).to(dtype), memory[m:]])
        layer(a.to(dtype), out=memory[:m])
        assert torch.equal(memory, expected)
    a, graph = numbers(201, 256).to(dtype), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer(a)
    graph.replay()
    assert torch.equal(out, (a.float() @ b).to(dtype))
