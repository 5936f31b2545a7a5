"""Tiny models of transformers, with random weights."""

import pytest

from hiptune import Client
from tests.pytorch.models import QUICK, nn, torch

hiptune_torch = pytest.importorskip("hiptune.torch")
transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 64}
EXAMPLE = {"input_ids": torch.arange(1, 9)[None]}
NEW_TOKENS = 3
LLAMA = ["self_attn.q_proj+k_proj+v_proj", "self_attn.o_proj", "mlp.gate_proj+up_proj", "mlp.down_proj"]


def built(kind="llama", auto=transformers.AutoModelForCausalLM, **more):
    """With weights so large that each layer has a say in the next token."""
    ids = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    options = SIZES | ids | {"num_key_value_heads": 2, "initializer_range": 0.3} | more
    return auto.from_config(transformers.AutoConfig.for_model(kind, **options)).eval()


def prompts(*lengths):
    """Padded on the left."""
    mask = torch.arange(max(lengths)).flip(0) < torch.tensor(lengths)[:, None]
    return {"input_ids": torch.randint(1, 64, mask.shape) * mask, "attention_mask": mask.long()}


def assert_generates_alike(ours, model, prompt, **options):
    options |= {"max_new_tokens": NEW_TOKENS, "return_dict_in_generate": True, "output_logits": True}
    found, expected = (it.generate(**prompt, **options) for it in (ours, model))
    assert found.sequences.tolist() == expected.sequences.tolist()
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-3, rtol=1e-3)


def counts(model):
    return {name: (it.tuned, it.fallen_back) for name, it in hiptune_torch.report(model).calls.items()}


def llama_counts(tuned):
    names = [f"model.layers.{layer}.{name}" for layer in range(2) for name in LLAMA]
    return dict.fromkeys([*names, "lm_head"], (tuned, 0))


def test_a_llama_generates_from_any_prompt_with_every_product_tuned(optimize):
    model = built()
    ours = optimize(model, EXAMPLE, tokens=(1, 24))
    for lengths in [(1,), (9,), (5, 5), (3, 8, 6)]:
        assert_generates_alike(ours, model, prompts(*lengths))
    assert_generates_alike(ours, model, prompts(2, 7), cache_implementation="static")
    assert_generates_alike(ours, model, prompts(4), use_cache=False)
    assert_generates_alike(ours, model, prompts(4, 2), num_beams=2)
    assert counts(ours) == llama_counts(7 * NEW_TOKENS)


@pytest.mark.parametrize("kind", ["gpt2", "bloom"])
def test_products_written_as_functions_are_ranges_and_attention_is_left_alone(kind, optimize):
    model = built(kind, num_hidden_layers=1)
    ours = optimize(model, EXAMPLE, tokens=(1, 16))
    assert_generates_alike(ours, model, prompts(3, 5))
    assert list(counts(ours).values()) == [(NEW_TOKENS, 0)] * 5


def test_a_llama_generates_on_compiled_kernels_and_its_misses_reach_the_service(server, tmp_path, capsys):
    model = built(intermediate_size=32)
    with Client(server.url) as client:
        ours = hiptune_torch.optimize(model, EXAMPLE, tokens=(1, 8), client=client, cache=tmp_path, **QUICK)
        assert "hiptune: Tuning 3 of 3: gemm fp32" in capsys.readouterr().err
        for lengths in [(7,), (2, 4), (1, 2, 2)]:
            assert_generates_alike(ours, model, prompts(*lengths))
        assert counts(ours) == llama_counts(3 * NEW_TOKENS)
        assert hiptune_torch.send_misses(ours, client) == []

        with pytest.warns(hiptune_torch.FallbackWarning, match="outside the tuned range of 1 to 8"):
            assert_generates_alike(ours, model, prompts(9))
        assert "Fell back 2×: model.layers.*.mlp.down_proj ×2: The number of rows" in str(hiptune_torch.report(ours))
        missed = hiptune_torch.send_misses(ours, client)
        assert [(it.m, it.n, it.gated) for it in missed] == [(9, 64, False), (9, 32, False), (9, 32, True)]
        assert hiptune_torch.send_misses(ours, client) == []
    assert [it["count"] for it in server.http.get("/misses", params={"format": 2}).json()] == [1] * 3


def graphs_for_two_lengths(ours, model):
    graphs = []
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph)
    with torch.no_grad():
        for prompt in (prompts(3, 7), prompts(4, 2, 6)):
            torch.testing.assert_close(compiled(**prompt).logits, model(**prompt).logits, atol=1e-3, rtol=1e-3)
    return graphs


def test_one_compiled_graph_serves_every_length(optimize):
    ours = optimize(model := built(), EXAMPLE, tokens=(1, 24))
    assert len(graphs_for_two_lengths(ours, model)) == 1
    assert counts(ours) == llama_counts(2)


def test_a_mask_or_a_static_cache_loses_no_layer(optimize):
    model = built()
    ours = optimize(model, EXAMPLE)
    for more in (dict, lambda: prompts(8), lambda: {"cache": transformers.StaticCache(model.config, 12)}):
        ours(**EXAMPLE | more())
    assert counts(ours) == llama_counts(3)


def test_an_examples_cache_is_left_as_it_was(optimize):
    model = built()
    cache = model(**EXAMPLE).past_key_values
    example = {"input_ids": torch.tensor([[3]]), "cache": cache}
    ours = optimize(model, example)
    assert cache.get_seq_length() == 8
    ours(**example)
    assert counts(ours) == llama_counts(1)


@pytest.mark.parametrize("tied", [False, True])
def test_in_place_there_is_one_copy_of_the_weights_and_it_saves(tied, optimize, tmp_path):
    model, prompt = built(tie_word_embeddings=tied), prompts(5)
    before, expected = list(model.parameters()), model(**prompt).logits
    assert optimize(model, EXAMPLE, tokens=(1, 8), inplace=True) is model
    assert list(map(id, model.parameters())) == list(map(id, before))
    assert [it.untyped_storage().nbytes() for it in before] == [it.nbytes for it in before]
    model.save_pretrained(tmp_path / "saved")
    for each in (model, transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")):
        torch.testing.assert_close(each(**prompt).logits, expected, atol=1e-3, rtol=1e-3)
    assert counts(model) == llama_counts(1)


def test_a_folded_model_is_saved_for_its_original_class(optimize, tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic")
    model, x = transformers.ResNetModel(config), torch.randn(2, 3, 16, 16)
    model(3 * x + 1)  # which moves the norms' statistics
    ours = optimize(model.eval(), x)
    assert not any(isinstance(it, nn.BatchNorm2d) for it in ours.modules())
    ours.save_pretrained(tmp_path / "saved")
    loaded = transformers.ResNetModel.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(loaded(x).last_hidden_state, model(x).last_hidden_state, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["bert", "vit"])
def test_an_encoders_layer_is_four_products(kind, optimize, launches):
    model = built(kind, transformers.AutoModel, num_hidden_layers=1, image_size=32)
    inputs = prompts(5, 8) if kind == "bert" else {"pixel_values": torch.randn(2, 3, 32, 32)}
    ours = optimize(model, inputs)
    with torch.no_grad():
        torch.testing.assert_close(ours(**inputs).to_tuple(), model(**inputs).to_tuple(), atol=1e-3, rtol=1e-3)
    ran = [(it.n, it.beta, it.activation) for it in launches.elements() if it.op == "gemm"]
    assert ran == [(96, 0, "none"), (32, 1, "none"), (48, 0, "gelu"), (32, 1, "none"), (32, 0, "none")]
