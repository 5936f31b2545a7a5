"""Optimized models on a GPU. Fallback warnings are errors here, so a test that passes has run our kernels."""

import pytest

from hiptune import Client
from tests.pytorch.models import QUICK, Block, assert_same, assert_same_gradients, images, network, nn, no_tf32, torch
from tests.service.running import Served

hiptune_torch = pytest.importorskip("hiptune.torch")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU build of PyTorch")]

HALF = {"atol": 0.02, "rtol": 0.02}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("gpu") / "hiptune.db", "auto") as served, Client(served.url) as client:
        yield client


@pytest.fixture
def tuned(client):
    return lambda model, x: hiptune_torch.optimize(model, x, client=client, **QUICK)


@pytest.fixture
def x():
    return images(4, 64, 14, 14, device="cuda", dtype=torch.half)


def test_eager_and_compiled(tuned, x):
    model = network(64).cuda().half().eval()
    ours = tuned(model, x)
    assert [(it.choice, it.gain > 0) for it in hiptune_torch.report(ours).layers] == [("hiptune", True)] * 2
    assert_same(ours, model, x, **HALF)
    assert_same(torch.compile(ours, fullgraph=True), model, x, **HALF)


def test_early_starts_among_pytorchs_kernels_in_reused_memory(tuned, x):
    def mixed(x, pause=lambda: None):
        for step in [block, block, torch.tanh, block, torch.clone, block, torch.tanh_] * 3:
            x = step(x)  # which takes memory that the kernels before it have just read
            pause()
        return x

    block, graph = tuned(Block(64).cuda().half().eval(), x), torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.graph(graph):
            replayed = mixed(x)
        for _ in range(5):
            expected = mixed(x.normal_(), torch.cuda.synchronize)
            torch.cuda._sleep(20_000_000)  # so that all of the launches queue up
            queued = mixed(x)
            graph.replay()
            assert torch.equal(queued, expected)
            assert torch.equal(replayed, expected)


def test_a_switch_flipped_later_stops_the_tf32_kernel(tuned):
    model, x = nn.Conv2d(32, 32, 3, device="cuda").eval(), images(2, 32, 12, 12, device="cuda")
    ours = tuned(model, x)
    assert [layer.problem.dtype for layer in hiptune_torch.report(ours).layers] == ["tf32"]
    assert_same(ours, model, x, **HALF)
    with no_tf32(), pytest.warns(hiptune_torch.FallbackWarning):
        assert_same(ours, model, x, atol=2e-5, rtol=0)


def test_one_training_steps_gradients(tuned):
    model, x = network().cuda(), images(4, 8, 6, 6, device="cuda").requires_grad_()
    with no_tf32():
        ours = tuned(model, x)
        assert_same_gradients(ours, model, x)
    assert [layer.choice for layer in hiptune_torch.report(ours).layers] == ["hiptune"] * 6


def test_a_llama_generates_eagerly_and_in_the_cuda_graphs_of_a_static_cache(client):
    from tests.pytorch.test_transformers import EXAMPLE, assert_generates_alike, built, counts, prompts

    model = built().cuda()
    ours = hiptune_torch.optimize(model, EXAMPLE["input_ids"].cuda(), tokens=(1, 16), client=client, **QUICK)
    for cache in ("dynamic", "static", "static"):  # a graph is replayed only after it has been run and recorded
        prompt = {name: it.cuda() for name, it in prompts(3, 7).items()}
        assert_generates_alike(ours, model, prompt, cache_implementation=cache)
    assert [(tuned > 3, fallen_back) for tuned, fallen_back in counts(ours).values()] == [(True, 0)] * 9
