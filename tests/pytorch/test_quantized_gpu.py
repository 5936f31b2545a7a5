"""Quantized layers and experts on a GPU. Fallback warnings are errors, so a test that passes has run our kernels."""

import pytest

from tests.pytorch import checkpoints
from tests.pytorch.models import QUICK, torch
from tests.pytorch.test_checkpoints import FP8, INT4, INT8
from tests.pytorch.test_experts import qwen
from tests.pytorch.test_gpu import client, hiptune_torch, pytestmark  # noqa: F401
from tests.pytorch.test_rounding import FORMS, roundable
from tests.pytorch.test_transformers import counts


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=0.02 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize("form", [None, *FORMS])
def test_a_qwen3_moe_in_eager_mode_compiled_and_in_a_graph(form, client):  # noqa: F811
    """Every token takes all the experts, so that no rounding error can send it to another one."""
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128, "num_experts_per_tok": 4, "initializer_range": 0.02}
    model, tokens = roundable(qwen(**sizes), form or "int8").cuda(), torch.randint(64, (2, 24), device="cuda")
    ours = hiptune_torch.optimize(model, {"input_ids": tokens}, tokens=(1, 64), weights=form, client=client, **QUICK)
    with torch.no_grad():
        for each in (ours, torch.compile(ours, fullgraph=True)):
            for part in (tokens[:1, :1], tokens):
                assert_close(each(part).logits, model(part).logits)
        x, graph = torch.randn(1, 5, 256, device="cuda", dtype=torch.half), torch.cuda.CUDAGraph()
        ours.model.layers[0].mlp(x)
        with torch.cuda.graph(graph):
            replayed = ours.model.layers[0].mlp(x)
        x.normal_()
        graph.replay()
        assert_close(replayed, model.model.layers[0].mlp(x))


@pytest.mark.parametrize(
    "weights",
    [
        INT4 | {"group_size": 64, "symmetric": False},
        INT8 | {"strategy": "channel"},
        FP8 | {"strategy": "block", "block_structure": [64, 64]},
    ],
    ids=["int4", "int8", "fp8"],
)
def test_a_checkpoint_that_is_optimized_in_place_gives_its_librarys_logits(weights, client, tmp_path):  # noqa: F811
    pytest.importorskip("compressed_tensors")
    folder = checkpoints.compressed_tensors(tmp_path, torch.float16, weights)
    ours, theirs = (checkpoints.load(folder, torch.float16).cuda() for _ in range(2))
    tokens = torch.randint(64, (2, 8), device="cuda")
    hiptune_torch.optimize(ours, {"input_ids": tokens}, tokens=(1, 16), inplace=True, client=client, **QUICK)
    with torch.no_grad():
        for part in (tokens[:1, :1], tokens[:1, :7], tokens):
            assert_close(ours(part).logits, theirs(part).logits)
    assert list(counts(ours).values()) == [(3, 0)] * 5
