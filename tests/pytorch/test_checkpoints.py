"""Checkpoints as `from_pretrained` gives them, against what their makers' libraries compute."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from hiptune.torch.quantized import QuantizedLinear  # noqa: E402
from hiptune.torch.quantizing import read_checkpoint  # noqa: E402
from tests.pytorch import checkpoints  # noqa: E402

INT4, INT8, FP8 = {"num_bits": 4}, {"num_bits": 8}, {"num_bits": 8, "type": "float"}
BY_TOKEN = {"strategy": "token", "dynamic": True}
TOKENS = torch.arange(7)[None]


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
