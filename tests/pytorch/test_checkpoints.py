"""Checkpoints as `from_pretrained` gives them, against what their makers' libraries compute."""

import copy

import pytest

from hiptune import HiptuneError

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from hiptune.torch.quantized import QuantizedLinear  # noqa: E402
from hiptune.torch.quantizing import read_checkpoint  # noqa: E402
from hiptune.torch.weights import Weights  # noqa: E402
from tests.pytorch import checkpoints  # noqa: E402
from tests.pytorch.test_rounding import assert_close, forms  # noqa: E402
from tests.pytorch.test_transformers import EXAMPLE, counts, prompts  # noqa: E402

INT4, INT8, FP8 = {"num_bits": 4}, {"num_bits": 8}, {"num_bits": 8, "type": "float"}
BY_TOKEN = {"strategy": "token", "dynamic": True}
TOKENS = torch.arange(7)[None]
GROUPS = {"group_size": 32}


def quantized(model):
    model = copy.deepcopy(model)
    read_checkpoint(model)
    return model


def quantized_layers(model):
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)}


def assert_holds(model, expected, fields):
    layers = quantized_layers(model)
    assert len(layers) == 7
    for name, layer in layers.items():
        assert layer.weights.fields.items() >= fields.items()
        torch.testing.assert_close(layer.weight, expected[name].to(layer.dtype), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("weights", "activations", "fields"),
    [
        (INT4 | {"group_size": 32}, None, {"b_dtype": "int4", "group_size": 32, "b_zero": False}),
        (INT4 | {"group_size": 64, "symmetric": False}, None, {"b_dtype": "int4", "b_zero": True}),
        (INT4 | {"strategy": "channel"}, FP8 | BY_TOKEN, {"b_dtype": "int4", "b_scale": "column"}),
        (INT8 | {"group_size": 64, "symmetric": False}, None, {"b_dtype": "torch.int8", "b_zero": True}),
        (INT8 | {"strategy": "channel"}, INT8 | BY_TOKEN, {"b_dtype": "torch.int8", "b_scale": "column"}),
        (FP8 | {"strategy": "tensor"}, FP8 | BY_TOKEN, {"b_dtype": "torch.float8_e4m3fn", "b_scale": "column"}),
        (FP8 | {"strategy": "block", "block_structure": [48, 64]}, FP8 | BY_TOKEN, {"group_size": 64}),
    ],
    ids=["W4A16", "W4A16-zeros", "W4A8", "W8A16-zeros", "W8A8", "fp8", "fp8-blocks"],
)
def test_compressed_tensors_weights_are_those_that_its_library_expands(tmp_path, weights, activations, fields):
    pytest.importorskip("compressed_tensors")
    dtype = torch.bfloat16 if weights.get("symmetric", True) else torch.float16
    theirs = checkpoints.load(checkpoints.compressed_tensors(tmp_path, dtype, weights, activations), dtype)
    ours = quantized(theirs)
    ours(TOKENS)
    theirs(TOKENS)  # which expands them
    expected = {name: theirs.get_submodule(name).weight for name in quantized_layers(ours)}
    assert_holds(ours, expected, fields)
    assert_holds(quantized(theirs), expected, fields)


@pytest.mark.parametrize(
    ("method", "settings", "fields"),
    [
        ("gptq", {"sym": True}, {"b_dtype": "int4", "group_size": 64, "b_zero": False}),
        ("gptq", {"group_size": -1}, {"b_dtype": "int4", "b_scale": "column", "b_zero": True}),
        ("gptq", {"bits": 8}, {"b_dtype": "torch.int8", "b_zero": True}),
        ("awq", {}, {"b_dtype": "int4", "group_size": 64, "b_zero": True}),
    ],
    ids=["gptq", "gptq-rows", "gptq-8", "awq"],
)
def test_gptq_and_awq_weights_are_those_that_gptqmodel_packed(tmp_path, method, settings, fields):
    pytest.importorskip("gptqmodel")
    expected = checkpoints.gptq_or_awq(tmp_path, method, **settings)
    assert_holds(quantized(checkpoints.load(tmp_path, torch.float16)), expected, fields)


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_gptq_and_awq_models_give_gptqmodels_logits(tmp_path, method, optimize):
    pytest.importorskip("gptqmodel")
    checkpoints.gptq_or_awq(tmp_path / "saved", method)
    ours = optimize(checkpoints.load(tmp_path / "saved", torch.float16), EXAMPLE, tokens=(1, 16), inplace=True)
    # Its default kernels for the CPU multiply in bf16.
    plain = (
        transformers.GPTQConfig(4, backend="gptq_torch")
        if method == "gptq"
        else transformers.AwqConfig(backend="torch_awq")
    )
    theirs = checkpoints.load(tmp_path / "saved", torch.float16, quantization_config=plain)
    assert_close(ours, theirs, prompts(7, 7))
    assert_close(optimize(theirs, EXAMPLE, tokens=(1, 16)), theirs, prompts(7, 7))
    assert list(forms(ours).values()) == ["int4"] * 4 + [None]


def test_gptqs_activation_order_is_refused_by_name(tmp_path, optimize):
    pytest.importorskip("gptqmodel")
    checkpoints.gptq_or_awq(tmp_path / "saved", "gptq", desc_act=True)
    with pytest.raises(HiptuneError, match=r"layers.0.self_attn.\w+ has GPTQ's activation order \(desc_act\)"):
        optimize(checkpoints.load(tmp_path / "saved", torch.float16), EXAMPLE)


def test_a_checkpoint_generates_without_being_expanded(tmp_path, optimize):
    pytest.importorskip("compressed_tensors")
    folder = checkpoints.compressed_tensors(tmp_path / "saved", torch.float16, INT4 | GROUPS)
    ours = optimize(checkpoints.load(folder, torch.float16), EXAMPLE, tokens=(1, 16), inplace=True)
    assert_close(ours, checkpoints.load(folder, torch.float16), prompts(7, 7))
    ours.generate(**prompts(3, 5), max_new_tokens=2)
    assert list(counts(ours).values()) == [(3, 0)] * 5
    held = {it.untyped_storage().data_ptr(): it.untyped_storage().nbytes() for it in ours.model.layers.buffers()}
    weights = sum(layer.in_features * layer.out_features for layer in quantized_layers(ours).values())
    assert sum(held.values()) == weights // 2 + 2 * weights // 32
    assert {it.ndim for it in ours.model.layers.parameters()} == {1}


@pytest.mark.parametrize(
    ("weights", "form"),
    [(INT4 | GROUPS, "int4"), (INT8 | {"strategy": "channel"}, "int8"), (FP8 | {"strategy": "tensor"}, "fp8_e4m3")],
)
def test_experts_that_transformers_expanded_are_quantized_again_exactly(tmp_path, weights, form, optimize):
    pytest.importorskip("compressed_tensors")
    model = checkpoints.qwen_with_linear_experts(torch.bfloat16)
    folder = checkpoints.compressed_tensors(tmp_path / "saved", torch.bfloat16, weights, model=model)
    theirs = checkpoints.load(folder, torch.bfloat16)
    ours = optimize(theirs, EXAMPLE)
    assert forms(ours)["model.layers.0.mlp.experts"] == form
    held, expanded = ours.model.layers[0].mlp.experts.hiptune, theirs.model.layers[0].mlp.experts
    assert torch.equal(Weights(held.up, held.up_scale).expanded(torch.bfloat16), expanded.gate_up_proj)
    assert torch.equal(Weights(held.down, held.down_scale).expanded(torch.bfloat16), expanded.down_proj)

    expanded.down_proj.data[2].normal_()  # as after fine-tuning
    assert forms(optimize(theirs, EXAMPLE))["model.layers.0.mlp.experts"] is None


@pytest.mark.parametrize(
    ("weights", "dtype", "message"),
    [
        (INT4 | GROUPS, torch.float32, "needs a model in float16 or bfloat16"),
        ({"num_bits": 2} | GROUPS, torch.float16, "has 2-bit int weights"),
        (INT4 | {"group_size": 8}, torch.float16, "has groups of 8 weights in rows of 128"),
    ],
)
def test_a_checkpoint_that_no_kernel_reads_is_refused_and_left_whole(tmp_path, weights, dtype, message, optimize):
    pytest.importorskip("compressed_tensors")
    model = checkpoints.load(checkpoints.compressed_tensors(tmp_path / "saved", dtype, weights), dtype)
    with pytest.raises(HiptuneError, match=f"model.layers.0.self_attn.q_proj .*{message}"):
        optimize(model, EXAMPLE, inplace=True)
    assert model(TOKENS).logits.isfinite().all()


def test_fp8_weights_mean_the_same_in_amds_type():
    bits = torch.tensor([[it for it in range(256) if it & 0x7F != 0x7F]], dtype=torch.uint8)  # all but NaN
    values = bits.view(torch.float8_e4m3fn)
    converted = Weights(values, torch.tensor([[0.75]])).as_fnuz()
    assert converted.values.dtype == torch.float8_e4m3fnuz
    assert torch.equal(converted.values.float() * converted.scale, values.float() * 0.75)


@pytest.mark.parametrize("form", [None, "int8"])
def test_weights_that_a_mapped_file_left_unaligned_run_tuned(form, optimize):
    model, x = torch.nn.Sequential(torch.nn.Linear(32, 8)).half().eval(), torch.randn(3, 32).half()
    for each in model.parameters():
        each.data = torch.cat([each.new_zeros(4), each.flatten()])[4:].view_as(each)
    expected = model(x)
    torch.testing.assert_close(optimize(model, x, weights=form, inplace=True)(x), expected, atol=0.02, rtol=0)
    assert counts(model) == {"0": (1, 0)}
