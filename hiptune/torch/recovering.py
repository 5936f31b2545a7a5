"""Recovers the quantized weights of a compressed-tensors checkpoint's experts, which transformers expands on loading.

The scales are gone by then. But a group's largest weight is its scale times one of the type's largest numbers, so only
a few scales are possible. One is accepted only if it gives back each weight of the group exactly.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from hiptune.model.gemm import GROUP_SIZES
from hiptune.torch.checkpoints import TYPES, nearest
from hiptune.torch.rounding import CHUNK
from hiptune.torch.weights import Weights, packed

_LEVELS = 16  # of the type's largest numbers are tried, since calibration may leave the very largest unused


def schemes_of(model: nn.Module) -> list[Any]:
    """Those of the model's checkpoint that its experts may have had."""
    settings = (getattr(getattr(it, "config", None), "quantization_config", None) for it in model.modules())
    found = next((it for it in settings if getattr(it, "quantization_config", None)), None)
    if found is None or getattr(found, "dequantize", False):
        return []
    schemes = [group.weights for group in found.quantization_config.config_groups.values()]
    return [it for it in schemes if it and it.symmetric and (it.type, it.num_bits) in TYPES]


def recovered(up: Tensor, down: Tensor, schemes: Sequence[Any]) -> list[Weights] | None:
    """None unless one of the schemes gives both exactly."""
    for scheme in schemes if up.dtype in (torch.float16, torch.bfloat16) else ():
        # The gate and the up projection were layers of their own.
        first = _matrices(up.detach().unflatten(1, (2, -1)).flatten(0, 1), scheme)
        if first and (second := _matrices(down.detach(), scheme)):
            return [first.mapped(lambda tensor: tensor.unflatten(0, (-1, 2)).flatten(1, 2)), second]
    return None


def _matrices(matrices: Tensor, scheme: Any) -> Weights | None:
    count, rows, depth = matrices.shape
    by_rows = scheme.strategy in ("tensor", "channel")
    height, length = scheme.block_structure or (rows if scheme.strategy == "tensor" else 1, scheme.group_size)
    length = depth if by_rows else length
    if not (by_rows or length in GROUP_SIZES) or rows % height or depth % length or depth % 2:
        return None
    parts = []
    for chunk in matrices.split(max(1, CHUNK // (rows * depth))):
        tiles = chunk.reshape(-1, height, depth // length, length).transpose(1, 2)
        if (scale := _scales(tiles.reshape(-1, height * length), scheme)) is None:
            return None
        scale = scale.view(-1, depth // length).repeat_interleave(height, 0)
        values = nearest(chunk.reshape(*scale.shape, length).float() / scale[..., None], 0, scheme).flatten(1)
        parts.append(
            Weights(packed(values + 8) if scheme.num_bits == 4 else values, scale.float() if by_rows else scale)
        )
    weights = Weights.joined(parts)
    return weights and weights.mapped(lambda tensor: tensor.unflatten(0, (count, rows)))


def _scales(groups: Tensor, scheme: Any) -> Tensor | None:
    """One for each row, in the weights' type. The largest weight was rounded, so a scale may be off in its last bit."""
    scales, left = groups.new_ones(len(groups)), groups.any(1).nonzero()[:, 0]
    for level, off in product(_levels(scheme), (0, -1, 1)):
        weights = groups[left]
        guess = (weights.abs().amax(1, keepdim=True).float() / level).to(groups.dtype)
        scale = (guess.view(torch.int16) + off).view(groups.dtype).float()
        exact = ((nearest(weights / scale, 0, scheme).float() * scale).to(groups.dtype) == weights).all(1)
        scales[left[exact]] = scale[exact, 0].to(groups.dtype)
        if not len(left := left[~exact]):
            return scales
    return None


def _levels(scheme: Any) -> list[float]:
    """From the largest magnitude down."""
    if scheme.type == "float":
        finite = torch.arange(0x7F, dtype=torch.uint8).view(torch.float8_e4m3fn)
        return [*reversed(finite.float().tolist())][:_LEVELS]
    return [*range(2 ** (scheme.num_bits - 1), 0, -1)][:_LEVELS]
