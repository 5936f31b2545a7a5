"""A layer's weights in the form that kernels read, whether plain or quantized."""

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hiptune.model.gemm import GROUP_SIZES

SHORTEST_GROUP, *_, LONGEST_GROUP = GROUP_SIZES  # of weights that share a scale, unless a whole row does


class Weights(NamedTuple):
    """`(values − zero)·scale`, with a row for each output as in a `Linear`. Experts have an axis before the rows.

    `values` of type `uint8` are int4, two to a byte with the first in the low nibble. `scale` and `zero` have a column
    for each group of inputs. One scale for a whole row is in fp32, and those of groups have the activations' type.
    """

    values: Tensor
    scale: Tensor | None = None
    zero: Tensor | None = None  # if None, 8 for int4 and otherwise 0

    @property
    def is_int4(self) -> bool:
        return bool(self.values.dtype == torch.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weights that these stand for."""
        *rows, depth = self.values.shape
        return (*rows, 2 * depth if self.is_int4 else depth)

    @property
    def fields(self) -> dict[str, Any]:
        """Those of a problem that say how its weights are quantized."""
        if self.scale is None:
            return {}
        fields = {"b_dtype": "int4" if self.is_int4 else str(self.values.dtype), "b_zero": self.zero is not None}
        if self.scale.dtype == torch.float32:
            return fields | {"b_scale": "column"}
        return fields | {"b_scale": "group", "group_size": self.shape[-1] // self.scale.shape[-1]}

    @property
    def operands(self) -> dict[str, Tensor]:
        """Those of a `gemm` with `trans_b`."""
        return self.mapped(Tensor.t).named("b")

    def named(self, name: str) -> dict[str, Tensor]:
        """As the operand `name` and those that go with it."""
        names = (name, f"{name}_scale", f"{name}_zero")
        return {each: tensor for each, tensor in zip(names, self, strict=True) if tensor is not None}

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Weights":
        return Weights(*(None if tensor is None else change(tensor) for tensor in self))

    def split(self, sizes: Sequence[int]) -> list["Weights"]:
        """Views of so many rows each."""
        columns = [[None] * len(sizes) if tensor is None else tensor.split(list(sizes), -2) for tensor in self]
        return [Weights(*part) for part in zip(*columns, strict=True)]

    @staticmethod
    def joined(parts: Sequence["Weights"]) -> "Weights | None":
        """The rows of all the parts, or None if they are not quantized alike."""
        columns = list(zip(*parts, strict=True))
        if any(len({it is None or (it.dtype, it.device, it.shape[-1]) for it in each}) > 1 for each in columns):
            return None
        return Weights(*(None if each[0] is None else torch.cat(each, -2) for each in columns))

    def expanded(self, dtype: torch.dtype) -> Tensor:
        """The weights themselves, for PyTorch to multiply."""
        if self.scale is None:
            return self.values.to(dtype)
        values = unpacked(self.values) if self.is_int4 else self.values
        groups = values.float().unflatten(-1, (self.scale.shape[-1], -1))
        zero = 8 * self.is_int4 if self.zero is None else self.zero[..., None]
        return ((groups - zero) * self.scale[..., None]).flatten(-2).to(dtype)

    def for_kernels(self, group_size: int, dtype: torch.dtype) -> "Weights | None":
        """The same weights, with scales as the class describes them. None if no kernel takes such groups.

        A group that is too long, or does not divide the row, is cut into shorter ones that repeat its scale.
        """
        depth = self.shape[-1]
        values, scale, zero = self
        assert scale is not None
        if group_size >= depth:
            return Weights(values, scale.float(), zero).mapped(Tensor.contiguous)
        shorter = gcd(group_size, depth, LONGEST_GROUP)
        if shorter < SHORTEST_GROUP:
            return None
        groups = torch.arange(0, depth, shorter, device=values.device) // group_size
        weights = Weights(values, scale.to(dtype)[..., groups], None if zero is None else zero[..., groups])
        return weights.mapped(Tensor.contiguous)

    def for_device(self) -> "Weights":
        """gfx942 has an instruction that converts only its own kind of fp8."""
        device = self.values.device
        amd = device.type == "cuda" and torch.version.hip
        if amd and torch.cuda.get_device_properties(device).gcnArchName.startswith("gfx942"):
            return self.as_fnuz()
        return self

    def as_fnuz(self) -> "Weights":
        """In `fp8_e4m3fnuz` the same bits mean half as much, but those of −0 mean NaN."""
        if self.scale is None or self.values.dtype != torch.float8_e4m3fn:
            return self
        bits = self.values.view(torch.uint8)
        return Weights(bits.where(bits != 0x80, 0).view(torch.float8_e4m3fnuz), 2 * self.scale)


def packed(nibbles: Tensor) -> Tensor:
    """Numbers from 0 to 15, two to a byte along the last axis."""
    nibbles = nibbles.to(torch.uint8)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def unpacked(pairs: Tensor) -> Tensor:
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)
