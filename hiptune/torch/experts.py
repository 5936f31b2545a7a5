"""Runs the expert layers of transformers' models on `moe`, as an implementation in its `ExpertsInterface`."""

import copy
from collections.abc import Collection
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Activation
from hiptune.torch.bound import Bound
from hiptune.torch.operation import ACTIVATIONS, gate
from hiptune.torch.quantized import refuse_state
from hiptune.torch.recovering import recovered, schemes_of
from hiptune.torch.rehearsal import Rehearsal
from hiptune.torch.rounding import Format, can_round, rounded

IMPLEMENTATION = "hiptune"

# What transformers' flags say of a layer, and the value that `moe` needs.
_FLAGS = (
    ("has_bias", False, "Its experts have biases, which moe does not add."),
    ("has_gate", True, "Its experts have no gate, and those of moe do."),
    ("has_post_expert_norm", False, "Its experts end in a norm, which moe does not compute."),
    ("is_transposed", False, "Its weights lie transposed, and moe reads them as a Linear holds them."),
)


class _Unfit(Exception):
    """Its text is a sentence that says why a layer stays as it is."""


class _Seen(NamedTuple):
    """What only a call tells of a layer."""

    top_k: int
    dtype: torch.dtype  # in which it multiplies


@dataclass(frozen=True)
class _Holder:
    layer: nn.Module

    @property
    def weights(self) -> dict[str, Tensor]:
        return {"up": self.layer.gate_up_proj, "down": self.layer.down_proj}

    def release(self) -> None:
        del self.layer.gate_up_proj, self.layer.down_proj


class _PlainExperts(Bound):
    """Reads the layer's own parameters at each call, so that they can be saved, loaded and replaced."""

    def __init__(self, fields: dict[str, Any], holder: _Holder) -> None:
        super().__init__(fields, holder.weights, [holder])
        self._holder = holder

    def _weights(self) -> dict[str, Tensor]:
        return self._holder.weights if self.names else {}


def expert_layers(model: nn.Module) -> dict[str, nn.Module]:
    """The modules that hold all their experts' weights in one tensor, whether or not `moe` can compute them."""
    return {
        name: module
        for name, module in model.named_modules()
        if hasattr(module, "_apply_gate")
        or (type(module).__name__.endswith("Experts") and any(it.ndim == 3 for it in module.parameters(recurse=False)))
    }


def install(model: nn.Module, rehearsal: Rehearsal, form: Format | None) -> dict[str, str]:
    """Gives each expert layer a `Bound`, with weights rounded to `form`. Returns the reason for each that gets none."""
    layers, left = expert_layers(model), {}
    if not layers:
        return {}
    seen, schemes = _watched(layers.values(), rehearsal), schemes_of(model)
    for name, layer in layers.items():
        try:
            _install(layer, _fields(layer, seen.get(layer)), schemes, form)
        except _Unfit as reason:
            left[name] = str(reason)
    rehearsal.begin()
    return left


def _watched(layers: Collection[nn.Module], rehearsal: Rehearsal) -> dict[nn.Module, _Seen]:
    seen = {}

    def note(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = args[0] if args else kwargs["hidden_states"]
        indices = next(it for it in (*args, *kwargs.values()) if not it.is_floating_point())
        autocast = torch.is_autocast_enabled(x.device.type)
        seen[layer] = _Seen(indices.shape[-1], torch.get_autocast_dtype(x.device.type) if autocast else x.dtype)

    with ExitStack() as hooks:
        for layer in layers:
            if hasattr(layer, "is_concatenated"):
                hooks.enter_context(layer.register_forward_pre_hook(note, with_kwargs=True))
        rehearsal.run(nullcontext())
    return seen


def _fields(layer: nn.Module, seen: _Seen | None) -> dict[str, Any]:
    """Those of the layer's problem, less its rows."""
    if not hasattr(layer, "is_concatenated"):
        raise _Unfit("It does not go through transformers' ExpertsInterface.")
    for flag, needed, reason in _FLAGS:
        if getattr(layer, flag, needed) != needed:
            raise _Unfit(reason)
    if layer.training:
        raise _Unfit("It is in training mode, and moe is for inference.")
    up, down = layer.gate_up_proj, layer.down_proj
    if not all(map(_is_plain, (up, down))):
        raise _Unfit("Its weights are not plain tensors: another library has quantized, sharded or offloaded them.")
    if seen is None:
        raise _Unfit("The example does not reach it, so the number of experts that a token takes is unknown.")
    if seen.dtype != up.dtype:
        raise _Unfit(f"It multiplies in {seen.dtype}, but its weights are in {up.dtype}.")
    fields = dict(zip(("experts", "hidden", "width"), down.shape, strict=True))
    fields |= {"op": "moe", "dtype": str(up.dtype), "top_k": seen.top_k, "activation": _activation(layer)}
    try:
        parse_problem(fields | {"m": 1})
    except HiptuneError as error:
        raise _Unfit(f"It is past the limits of moe, in {error.detail}") from None
    return fields


def _is_plain(weight: Any) -> bool:
    return type(weight) is nn.Parameter and weight.itemsize > 1 and not weight.is_meta and weight.is_contiguous()


def _activation(layer: nn.Module) -> Activation:
    """Told by its results, since models write one gate in many ways. A clamp shows at the large values."""
    width = layer.down_proj.shape[-1]
    drawn = torch.empty(1 + 4096 // width, 2 * width, dtype=torch.float32, device="cpu")
    both = drawn.uniform_(-12, 12, generator=torch.Generator()).sinh().to(layer.down_proj.device)
    found, factor = layer._apply_gate(both.clone()), 1 + both[:, width:].abs()
    for name, activation in ACTIVATIONS.items():
        if found.shape == factor.shape and torch.allclose(found / factor, gate(both, activation) / factor, 1e-5, 1e-5):
            return name
    raise _Unfit(f"Its gate is clamped or scaled, or its activation is none of {', '.join(ACTIVATIONS)}.")


def _install(layer: nn.Module, fields: dict[str, Any], schemes: list[Any], form: Format | None) -> None:
    """Weights that a checkpoint has quantized are not rounded again."""
    from transformers.integrations.moe import ExpertsInterface

    holder = _Holder(layer)
    plain = list(holder.weights.values())
    quantized = recovered(plain[0], plain[1], schemes)
    if not quantized and form and can_round(plain, form):
        quantized = rounded(plain, form)
    if quantized:
        up, down = (weights.for_device() for weights in quantized)
        layer.hiptune = Bound(fields | up.fields, up.named("up") | down.named("down"))
        holder.release()
        refuse_state(layer)
    else:
        layer.hiptune = _PlainExperts(fields, holder)
    ExpertsInterface.register(IMPLEMENTATION, _forward)
    # The model's layers share one config, and some of them may not fit `moe`.
    layer.config = copy.copy(layer.config)
    layer.config._experts_implementation_internal = IMPLEMENTATION


def _forward(layer: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    return layer.hiptune(x=hidden_states, indices=top_k_index.to(torch.int32), routing=top_k_weights.float())
