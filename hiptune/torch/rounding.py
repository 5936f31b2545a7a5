"""Quantizes plain weights by rounding each to the nearest value that its type has."""

from collections.abc import Callable, Sequence
from functools import partial
from math import gcd
from typing import Literal

import torch
from torch import Tensor

from hiptune.torch.weights import SHORTEST_GROUP, Weights, packed

Format = Literal["int4", "int8", "fp8"]

_GROUP = 128  # the int4 weights that share a scale, where the row's length allows
CHUNK = 2**24  # weights that are widened to fp32 at a time


def can_round(plain: Sequence[Tensor], form: Format) -> bool:
    """Kernels multiply quantized weights only with halves, and take no int4 groups that are very short."""
    halves = all(it.dtype in (torch.float16, torch.bfloat16) and not it.is_meta for it in plain)
    return halves and (form != "int4" or _group_size(plain) >= SHORTEST_GROUP)


def rounded(plain: Sequence[Tensor], form: Format) -> list[Weights]:
    """int4 gets a scale and a zero point for each group, of one size in all the tensors. 8 bits get one scale a row."""
    if form == "int4":
        quantize = partial(_in_groups, group=_group_size(plain))
    else:
        quantize = partial(_by_rows, dtype=torch.int8 if form == "int8" else torch.float8_e4m3fn)
    return [_in_chunks(tensor.detach(), quantize) for tensor in plain]


def _group_size(plain: Sequence[Tensor]) -> int:
    return gcd(_GROUP, *(tensor.shape[-1] for tensor in plain))


def _in_chunks(plain: Tensor, quantize: Callable[[Tensor], Weights]) -> Weights:
    chunks = plain.flatten(0, -2).split(max(1, CHUNK // plain.shape[-1]))
    weights = Weights.joined([quantize(chunk) for chunk in chunks])
    assert weights
    return weights.mapped(lambda tensor: tensor.unflatten(0, plain.shape[:-1]).contiguous())


def _in_groups(rows: Tensor, group: int) -> Weights:
    groups = rows.float().unflatten(1, (-1, group))
    low, high = groups.amin(2, keepdim=True).clamp(max=0), groups.amax(2, keepdim=True).clamp(min=0)
    scale = _nonzero(((high - low) / 15).to(rows.dtype))  # rounded first, so that the values make up for it
    zero = (-low / scale).round().clamp(0, 15)
    values = ((groups / scale).round() + zero).clamp(0, 15)
    return Weights(packed(values.flatten(1)), scale[..., 0], zero[..., 0].to(torch.uint8))


def _by_rows(rows: Tensor, dtype: torch.dtype) -> Weights:
    largest = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max
    scale = _nonzero(rows.abs().amax(1, keepdim=True).float() / largest)
    values = (rows / scale).clamp(-largest, largest)
    return Weights((values if dtype.is_floating_point else values.round()).to(dtype), scale)


def _nonzero(scale: Tensor) -> Tensor:
    return scale.where(scale > 0, 1)
