"""What one fused call computes, in PyTorch's own terms."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hiptune.model.problem import Activation

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda tensor: tensor,
    "relu": functional.relu,
    "relu6": functional.relu6,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)
TRANSPOSED_CONVOLUTIONS = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)


def gate(both: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
    """The activation of each row's first half, times its second half."""
    gates, values = both.chunk(2, -1)
    return activation(gates) * values


@dataclass(frozen=True)
class Operation:
    """`activation(product(a, b) + bias + addend)`. The last three kinds are the directions of a convolution."""

    kind: Literal["matmul", "linear", "forward", "backward_data", "backward_weight"]
    activation: Activation = "none"
    in_place: bool = False  # the addend was added in place, so it cannot widen the result's dtype
    filter: tuple[int, ...] = ()
    stride: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    output_pad: tuple[int, ...] = ()
    groups: int = 1
    channels_last: bool = False
    pad_end: tuple[int, ...] = ()  # empty while it equals `pad`
    gated: bool = False  # the activation of a linear layer's first outputs multiplies as many more. It has no addend

    @property
    def rank(self) -> int:
        """The spatial axes, of which a matrix product has none."""
        return len(self.filter)

    @property
    def text(self) -> str:
        """The custom op's argument. It means the same in every process, as a compiler's cache needs."""
        return json.dumps(list(asdict(self).values()), separators=(",", ":"))

    @property
    def bare(self) -> "Operation":
        return replace(self, activation="none", in_place=False, gated=False)

    def strides(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Those of a dense tensor in this operation's layout, which its result always has."""
        axes = list(range(len(shape)))
        if self.channels_last and len(shape) == self.rank + 2:
            axes.append(axes.pop(1))
        strides, step = [0] * len(shape), 1
        for axis in reversed(axes):
            strides[axis], step = step, step * shape[axis]
        return tuple(strides)

    def fits(self, tensor: Tensor) -> bool:
        axes = zip(tensor.shape, tensor.stride(), self.strides(tensor.shape), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in axes)

    def laid_out(self, tensor: Tensor) -> Tensor:
        if self.fits(tensor):
            return tensor
        return tensor.new_empty_strided(tensor.shape, self.strides(tensor.shape)).copy_(tensor)

    def finished(self, product: Tensor, addend: Tensor | None) -> Tensor:
        if addend is not None:
            product = (product + addend).to(product.dtype) if self.in_place else product + addend
        if self.gated:
            return gate(product, ACTIVATIONS[self.activation])
        return ACTIVATIONS[self.activation](product)


@cache
def parse(text: str) -> Operation:
    return Operation(*(tuple(it) if isinstance(it, list) else it for it in json.loads(text)))  # type: ignore[arg-type]


class Call(NamedTuple):
    operation: Operation
    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    addend: Tensor | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self[1:] if tensor is not None]

    @property
    def regular(self) -> bool:
        """False for an image with no batch axis, and for a vector in place of a matrix."""
        if self.operation.rank:
            return bool(self.a.ndim == self.operation.rank + 2)
        return bool(self.b.ndim == 2 or min(self.a.ndim, self.b.ndim) >= 2)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a regular call's product."""
        it, a, b = self.operation, self.a.shape, self.b.shape
        if it.kind == "linear":
            return (*a[:-1], b[0] // 2 if it.gated else b[0])
        if it.kind == "matmul":
            return (*torch.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], b[-1])
        if it.kind == "backward_weight":
            return (b[1], a[1] // it.groups, *it.filter)
        pads = map(sum, zip(it.pad, it.pad_end or it.pad, strict=True))
        axes = zip(a[2:], b[2:], it.stride, pads, it.dilation, strict=True)
        if it.kind == "forward":
            return (a[0], b[0], *((i + p - d * (f - 1) - 1) // s + 1 for i, f, s, p, d in axes))
        reach = ((o - 1) * s + d * (f - 1) + 1 - p for o, f, s, p, d in axes)
        return (a[0], b[1] * it.groups, *(extent + more for extent, more in zip(reach, it.output_pad, strict=True)))

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Call":
        return Call(self.operation, *(None if tensor is None else change(tensor) for tensor in self[1:]))

    def with_rows(self, rows: int) -> "Call":
        """A meta call on one matrix `b`, with dense operands of that many rows."""
        a, addend = (None if it is None else it.new_empty(rows, it.shape[-1]) for it in (self.a, self.addend))
        return self._replace(a=a, addend=addend)

    def in_pytorch(self) -> Tensor:
        """The unfused sequence."""
        return self.operation.finished(self._product(), self.addend)

    def _product(self) -> Tensor:
        it, a, b, bias, _ = self
        if it.kind == "linear":
            return functional.linear(a, b, bias)
        if it.kind == "matmul":
            if bias is None:
                return a @ b
            return torch.addmm(bias, a, b) if a.ndim == b.ndim == 2 >= bias.ndim else a @ b + bias
        if it.pad_end:  # PyTorch's convolutions pad both ends alike
            sides = [side for pair in reversed(list(zip(it.pad, it.pad_end, strict=True))) for side in pair]
            unpadded = self._replace(operation=replace(it, pad=(0,) * it.rank, pad_end=()))
            if it.kind == "backward_data":
                return functional.pad(unpadded._product(), [-side for side in sides])
            return unpadded._replace(a=functional.pad(a, sides))._product()
        if it.kind == "forward":
            return CONVOLUTIONS[it.rank - 1](a, b, bias, it.stride, it.pad, it.dilation, it.groups)
        if it.kind == "backward_data":
            settings = (it.stride, it.pad, it.output_pad, it.groups, it.dilation)
            return TRANSPOSED_CONVOLUTIONS[it.rank - 1](a, b, bias, *settings)
        weights = a.new_empty_strided(self.shape, it.strides(self.shape))  # read only for its layout
        window = (it.stride, it.pad, it.dilation, False, [0] * it.rank, it.groups)
        return torch.ops.aten.convolution_backward(b, a, weights, None, *window, [False, True, False])[1]

    def gradient(self, operand: int, dy: Tensor) -> "Call":
        """The call that gives the gradient of `a` (0) or `b` (1), before any sum over broadcast axes."""
        it, a, b = self.operation.bare, self.a, self.b
        if not it.rank:
            matmul = Operation("matmul")
            if operand == 0:
                return Call(matmul, dy, b if it.kind == "linear" else b.mT)
            if b.ndim == 2:
                a, dy = a.reshape(-1, a.shape[-1]), dy.reshape(-1, dy.shape[-1])
            return Call(matmul, dy.mT, a) if it.kind == "linear" else Call(matmul, a.mT, dy)
        # Each direction computes one of these three tensors from the other two.
        x, w, y = {"forward": (a, b, dy), "backward_data": (dy, b, a), "backward_weight": (a, dy, b)}[it.kind]
        wanted = {"forward": "xw", "backward_data": "yw", "backward_weight": "xy"}[it.kind][operand]
        if wanted == "x":
            read = Call(replace(it, kind="backward_data", output_pad=(0,) * it.rank), y, w).shape
            unread = tuple(int(whole - part) for whole, part in zip(x.shape[2:], read[2:], strict=True))
            return Call(replace(it, kind="backward_data", output_pad=unread), y, w)
        if wanted == "w":
            return Call(replace(it, kind="backward_weight", output_pad=()), x, y)
        return Call(replace(it, kind="forward", output_pad=()), x, w)


def on_meta(tensor: Tensor) -> Tensor:
    """A tensor's dtype and layout, without its memory."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
