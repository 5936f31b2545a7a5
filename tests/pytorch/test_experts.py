"""Layers of experts in transformers' models, on `moe`."""

import copy

import pytest

from hiptune import Client
from tests.pytorch.models import torch
from tests.pytorch.test_transformers import (
    EXAMPLE,
    NEW_TOKENS,
    assert_generates_alike,
    built,
    counts,
    graphs_for_two_lengths,
    prompts,
)

hiptune_torch = pytest.importorskip("hiptune.torch")
transformers = pytest.importorskip("transformers")

EXPERTS = "model.layers.0.mlp.experts"


def qwen(**more):
    sizes = {"num_hidden_layers": 1, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    return built("qwen3_moe", **sizes | more)


def lines(model):
    return {layer.name: layer for layer in hiptune_torch.report(model).layers}


def test_a_qwen3_moe_generates_from_any_prompt_with_every_product_tuned(optimize, launches):
    model = qwen(num_hidden_layers=2)
    ours = optimize(model, EXAMPLE, tokens=(1, 24))
    for lengths in [(1,), (9,), (5, 5), (3, 8, 6)]:
        assert_generates_alike(ours, model, prompts(*lengths))
    assert_generates_alike(ours, model, prompts(2, 7), cache_implementation="static")
    each = ["self_attn.q_proj+k_proj+v_proj", "self_attn.o_proj", "mlp.gate", "mlp.experts"]
    names = [*(f"model.layers.{layer}.{name}" for layer in range(2) for name in each), "lm_head"]
    assert counts(ours) == dict.fromkeys(names, (5 * NEW_TOKENS, 0))
    assert launches[lines(ours)[EXPERTS].problem] == 2 * 5 * NEW_TOKENS


def test_a_qwen3_moe_generates_on_a_compiled_moe_kernel(server, tmp_path):
    model, options = qwen(), {"tokens": (1, 8), "inplace": True, "budget": {"trials": 1}, "cache": tmp_path}
    ours, example = copy.deepcopy(model), (torch.randn(1, 32), torch.tensor([[0, 3]]), torch.rand(1, 2))
    with Client(server.url) as client:
        experts = hiptune_torch.optimize(ours.get_submodule(EXPERTS), example, client=client, **options)
    for lengths in [(7,), (2, 4), (1, 2, 2)]:
        assert_generates_alike(ours, model, prompts(*lengths))
    assert counts(experts) == {"": (3 * NEW_TOKENS, 0)}


def test_one_compiled_graph_has_the_experts_for_every_length(optimize):
    ours = optimize(model := qwen(), EXAMPLE, tokens=(1, 24))
    graphs = graphs_for_two_lengths(ours, model)
    assert (len(graphs), counts(ours)[EXPERTS]) == (1, (2, 0))


def test_more_tokens_than_the_range_fall_back(optimize):
    model = qwen()
    ours = optimize(model, EXAMPLE, tokens=(1, 8))
    with pytest.warns(hiptune_torch.FallbackWarning):
        assert_generates_alike(ours, model, prompts(9))
    assert counts(ours)[EXPERTS] == (NEW_TOKENS - 1, 1)


def test_plain_experts_are_saved_and_loaded(optimize, tmp_path):
    model, other = qwen(), qwen()
    ours = optimize(model, EXAMPLE, tokens=(1, 8), inplace=True)
    ours.load_state_dict(other.state_dict())
    ours.save_pretrained(tmp_path / "saved")
    for each in (ours, transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")):
        assert_generates_alike(each, other, prompts(5))


@pytest.mark.parametrize(
    ("kind", "more", "reason"),
    [
        ("gpt_oss", {"num_local_experts": 4}, "Its experts have biases"),
        ("qwen3_moe", {"num_experts": 4, "moe_intermediate_size": 16, "hidden_act": "tanh"}, "its activation is none"),
    ],
)
def test_the_report_says_why_experts_stay_pytorchs(kind, more, reason, optimize):
    model = built(kind, num_hidden_layers=1, num_experts_per_tok=2, head_dim=8, **more)
    ours = optimize(model, EXAMPLE, tokens=(1, 8))
    assert lines(ours)[EXPERTS].choice == "pytorch"
    assert reason in lines(ours)[EXPERTS].reason
    assert_generates_alike(ours, model, prompts(5))
