"""Reads the layers that transformers makes of compressed-tensors, GPTQ and AWQ checkpoints.

The makers' libraries are never imported: a layer is known by its attributes, and its weights only change places.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from hiptune.torch.weights import SHORTEST_GROUP, Weights, packed, unpacked

Reader = Callable[[nn.Module], tuple[Weights, int]]  # gives the length of the groups too

TYPES = (("int", 4), ("int", 8), ("float", 8))  # in compressed-tensors' words

# gptqmodel's layers that load a checkpoint as it is. The others, such as Marlin's, reorder it for their own kernels.
_GPTQ_LAYERS = ("TorchLinear", "TritonV2Linear", "TorchAtenLinear", "TorchCpuAvx512Linear", "TorchFusedLinear")
_AWQ_LAYERS = (
    "AwqTorchLinear", "AwqGEMMLinear", "AwqGEMMTritonLinear",
    "TorchAtenAwqLinear", "TorchCpuAvx512AwqLinear", "TorchFusedAwqLinear",
)  # fmt: skip
_ACTIVATION_ORDER = "has GPTQ's activation order (desc_act), whose groups are scattered along a row"


class Unreadable(Exception):
    """Its text says why, and follows a layer's name."""


def read(layer: nn.Module, dtype: torch.dtype) -> Weights | None:
    """The weights of a checkpoint's quantized layer, for activations of `dtype`. None for any other module."""
    reader = _reader(layer)
    if reader is None:
        return None
    if dtype not in (torch.float16, torch.bfloat16):
        raise Unreadable(f"is quantized, which needs a model in float16 or bfloat16, and this one is in {dtype}")
    if any(tensor.is_meta for tensor in (*layer.parameters(), *layer.buffers())):
        raise Unreadable("is offloaded, and quantized weights must stay on their device")
    weights, group_size = reader(layer)
    if found := weights.for_kernels(group_size, dtype):
        return found
    rows = f"groups of {group_size} weights in rows of {weights.shape[-1]}"
    raise Unreadable(f"has {rows}, and both must be multiples of {SHORTEST_GROUP}")


def _reader(layer: nn.Module) -> Reader | None:
    kinds = {kind.__name__ for kind in type(layer).__mro__}
    if getattr(getattr(layer, "quantization_scheme", None), "weights", None):
        return _compressed_tensors
    if "CompressedTensorsFP8Linear" in kinds:  # what transformers makes with `use_optimized_inference`
        return lambda layer: (Weights(layer.weight.detach(), layer.weight_scale.detach().T), layer.in_features)
    if "GPTQQuantLinear" in kinds:
        return _gptq
    return _awq if "AWQuantLinear" in kinds else None


def _compressed_tensors(layer: nn.Module) -> tuple[Weights, int]:
    """The library keeps the `Linear`, and changes its parameters. Its integers are signed, with zero points alike."""
    scheme = layer.quantization_scheme.weights
    _check_scheme(layer, scheme)
    outputs, inputs, bits = layer.out_features, layer.in_features, scheme.num_bits
    height, length = {
        "tensor": (outputs, inputs), "channel": (1, inputs),
        "group": (1, scheme.group_size), "block": scheme.block_structure,
    }[scheme.strategy]  # fmt: skip

    def for_each_row(tensor: Tensor) -> Tensor:
        return torch.atleast_2d(tensor.detach()).repeat_interleave(height, 0)[:outputs]

    scale, zero = for_each_row(layer.weight_scale), None
    if not scheme.symmetric:
        zero = layer.weight_zero_point.detach()
        if zero.dtype == torch.int32:
            zero = _signed(_numbers(zero.T, bits), bits).T
        zero = for_each_row(zero)
    if hasattr(layer, "weight_packed"):  # each number plus half its range, so 4-bit ones are int4 already
        values = _bytes(layer.weight_packed)[:, : inputs * bits // 8]
        values = values if bits == 4 else _signed(values, bits)
    else:
        values = layer.weight.detach()
        if values.itemsize > 1:  # the model's first call expanded them, and kept the scales
            groups = torch.arange(inputs, device=values.device) // length
            values = nearest(values.float() / scale[:, groups], 0 if zero is None else zero[:, groups], scheme)
        values = packed(values + 8) if bits == 4 else values
    return Weights(values, scale, (zero + 8).to(torch.uint8) if bits == 4 and zero is not None else zero), length


def _check_scheme(layer: nn.Module, scheme: Any) -> None:
    if type(layer) is not nn.Linear:
        raise Unreadable(f"is a quantized {type(layer).__name__}, and only Linear layers can stay quantized")
    if (scheme.type, scheme.num_bits) not in TYPES:
        raise Unreadable(f"has {scheme.num_bits}-bit {scheme.type} weights; int4, int8 and fp8 are supported")
    if hasattr(layer, "weight_g_idx"):
        raise Unreadable(_ACTIVATION_ORDER)
    if scheme.strategy not in ("tensor", "channel", "group", "block") or scheme.dynamic:
        raise Unreadable(f"has {'dynamic' if scheme.dynamic else scheme.strategy} scales, which no kernel takes")
    if torch.uint8 in (scheme.scale_dtype, layer.weight_scale.dtype):
        raise Unreadable(
            "has the exponents of an MX format as scales; int4, int8 and fp8 with plain ones are supported"
        )
    if scheme.type == "float" and not scheme.symmetric:
        raise Unreadable("has fp8 weights with zero points, which no kernel takes")
    if scheme.num_bits == 4 and layer.in_features % 2:
        raise Unreadable(f"has rows of {layer.in_features} int4 weights, and they must fill whole bytes")
    if any(layer.children()):
        raise Unreadable("has a transform of its input or output, such as a Hadamard rotation")
    if layer.quantization_status in ("initialized", "calibration"):
        raise Unreadable("is not calibrated yet")


def nearest(steps: Tensor, zero: Tensor | int, scheme: Any) -> Tensor:
    """The numbers of the scheme's type for weights that have been divided by their scales."""
    if scheme.type == "float":
        largest = torch.finfo(torch.float8_e4m3fn).max
        return steps.clamp(-largest, largest).to(torch.float8_e4m3fn)
    half = 2 ** (scheme.num_bits - 1)
    return (steps + zero).round().clamp(-half, half - 1).to(torch.int8)


def _gptq(layer: nn.Module) -> tuple[Weights, int]:
    """A word holds neighbouring inputs' weights, or neighbouring outputs' zero points.

    A file's zero points are too small by one, which gptqmodel has put right while loading.
    """
    _check_layer(layer, _GPTQ_LAYERS, 'GPTQConfig(bits, backend="gptq_torch")')
    inputs, bits = layer.in_features, layer.bits
    if not torch.equal(layer.g_idx.long().cpu(), torch.arange(inputs) // layer.group_size):
        raise Unreadable(_ACTIVATION_ORDER)
    values = _numbers(layer.qweight.T, bits)[:, :inputs]
    return _unsigned(layer, values, _numbers(layer.qzeros, bits)[:, : layer.out_features].T)


def _awq(layer: nn.Module) -> tuple[Weights, int]:
    """A word holds eight outputs' weights or zero points: first those of the even outputs, then those of the odd."""
    _check_layer(layer, _AWQ_LAYERS, 'AwqConfig(backend="torch_awq")')

    def rows(words: Tensor) -> Tensor:
        return _numbers(words, 4).unflatten(1, (-1, 2, 4)).mT.flatten(1).T[: layer.out_features]

    return _unsigned(layer, rows(layer.qweight), rows(layer.qzeros))


def _check_layer(layer: nn.Module, plain: tuple[str, ...], config: str) -> None:
    if layer.bits not in ((4, 8) if plain is _GPTQ_LAYERS else (4,)):
        raise Unreadable(f"has {layer.bits}-bit weights; GPTQ's 4 and 8 bits and AWQ's 4 are supported")
    # Those for the CPU reorder their weights on the first call, into tensors of other types.
    if type(layer).__name__ not in plain or {layer.qweight.dtype, layer.qzeros.dtype} != {torch.int32}:
        remedy = f"load the model with quantization_config={config}"
        raise Unreadable(f"is a {type(layer).__name__}, whose weights lie in an order of its own; {remedy}")
    if layer.adapter or getattr(layer, "online_full_had", False) or getattr(layer, "online_partial_had", False):
        raise Unreadable("has an adapter or a Hadamard rotation, which no kernel applies")


def _unsigned(layer: nn.Module, values: Tensor, zero: Tensor) -> tuple[Weights, int]:
    """A symmetric checkpoint stores its zero points too, but a kernel need not read them."""
    symmetric = bool((zero == 2 ** (layer.bits - 1)).all())
    values, zero = (packed(values), zero) if layer.bits == 4 else (_signed(values, 8), _signed(zero, 8))
    return Weights(values, layer.scales.detach().T, None if symmetric else zero), layer.group_size


def _bytes(words: Tensor) -> Tensor:
    return words.detach().flatten().view(torch.uint8).view(len(words), -1)


def _numbers(words: Tensor, bits: int) -> Tensor:
    """Those in each row of words, from the lowest bits up."""
    return unpacked(_bytes(words)) if bits == 4 else _bytes(words)


def _signed(numbers: Tensor, bits: int) -> Tensor:
    return (numbers - 2 ** (bits - 1)).view(torch.int8)
