"""Turns a model's layers into `QuantizedLinear` ones: those of a quantized checkpoint, and those that it rounds."""

from collections import Counter

import torch
from torch import Tensor, nn

from hiptune.model.errors import invalid
from hiptune.torch import checkpoints
from hiptune.torch.experts import expert_layers
from hiptune.torch.quantized import QuantizedLinear, refuse_state
from hiptune.torch.rounding import Format, can_round, rounded
from hiptune.torch.weights import Weights


def read_checkpoint(model: nn.Module) -> None:
    """Must come before the model's first call, on which compressed-tensors would expand every layer."""
    dtype = _activations_dtype(model)
    found = _checkpoint_layers(model, dtype)
    if not found:
        return
    if model.training:
        raise invalid("model", "has quantized weights, which cannot be trained; call eval() first")
    _forget_the_checkpoint(model)
    while found:  # so that each layer's former weights are freed as soon as it has the new ones
        _convert(*found.popitem(), dtype)


def round_layers(model: nn.Module, form: Format, uses: Counter[int]) -> None:
    """`uses` are a rehearsal's. Experts are rounded when they are installed."""
    plain = _plain_layers(model, form, uses)
    if not plain and not any(can_round(list(it.parameters()), form) for it in expert_layers(model).values()):
        raise invalid("weights", "the model has no plain linear layer in float16 or bfloat16 that can be rounded")
    while plain:
        layer, weight = plain.popitem()
        _convert(layer, rounded([weight], form)[0], weight.dtype)


def _activations_dtype(model: nn.Module) -> torch.dtype:
    """That of the first parameter that is not quantized, as a rule the embedding. Failing that, of the first scales."""
    tensors = (*model.parameters(), *model.buffers())
    return next((it.dtype for it in tensors if it.is_floating_point() and it.itemsize > 1), torch.float32)


def _checkpoint_layers(model: nn.Module, dtype: torch.dtype) -> dict[nn.Module, Weights]:
    found = {}
    for name, layer in model.named_modules():
        try:
            if weights := checkpoints.read(layer, dtype):
                found[layer] = weights
        except checkpoints.Unreadable as error:
            raise invalid("model", f"{name or 'it'} {error}") from None
    return found


def _forget_the_checkpoint(model: nn.Module) -> None:
    for module in model.modules():
        if hook := vars(module).pop("ct_decompress_hook", None):
            hook.remove()
        if getattr(module, "hf_quantizer", None):  # or `generate` would not compile a GPTQ or AWQ model
            module.hf_quantizer = None


def _plain_layers(model: nn.Module, form: Format, uses: Counter[int]) -> dict[nn.Module, Tensor]:
    """Those to round, with their weights as a `Linear` holds them. A weight that other code reads stays as it is."""
    spared, found = {*_heads(model), *_routers(model)}, {}
    for layer in model.modules():
        transposed = (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D")
        if (transposed or type(layer) is nn.Linear) and layer not in spared and type(layer.weight) is nn.Parameter:
            weight = layer.weight.T if transposed else layer.weight
            if uses[id(layer.weight)] <= uses[id(layer)] and can_round([weight], form):
                found[layer] = weight
    return found


def _heads(model: nn.Module) -> list[nn.Module]:
    """An error in the last layer reaches the logits undiluted, and a tied one shares the embedding's memory anyway."""
    return [it.get_output_embeddings() for it in model.modules() if hasattr(it, "get_output_embeddings")]


def _routers(model: nn.Module) -> list[nn.Module]:
    """They are small, and an error in one sends a token to other experts."""
    return [
        layer
        for name, experts in expert_layers(model).items()
        for layer in model.get_submodule(name.rpartition(".")[0]).modules()
        if getattr(layer, "out_features", 0) in (1, getattr(experts, "num_experts", 1))
    ]


def _convert(layer: nn.Module, weights: Weights, dtype: torch.dtype) -> None:
    """In place, so that the layer keeps its hooks, and every module that holds it."""
    new = QuantizedLinear(weights.for_device(), layer.bias, dtype).eval()
    hooks = {name: vars(layer)[name] for name in vars(new) if "hook" in name}
    layer.__class__, layer.__dict__ = QuantizedLinear, vars(new) | hooks
    refuse_state(layer)
