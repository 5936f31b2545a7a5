"""Reads single nodes of a graph: products, sums and activations, in each of their spellings."""

import operator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.nn import functional

from hiptune.model.problem import Activation
from hiptune.torch.operation import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS, Operation
from hiptune.torch.rehearsal import Run
from hiptune.torch.tracing import in_place

_CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED = ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation")
_PADS = (functional.pad, torch._C._nn.pad)
_MATMULS = {
    **dict.fromkeys((torch.mm, torch.bmm, "mm", "bmm"), ("input", "mat2")),
    **dict.fromkeys((torch.matmul, operator.matmul, "matmul"), ("input", "other")),
    **dict.fromkeys((torch.addmm, "addmm"), ("input", "mat1", "mat2")),
    **dict.fromkeys((torch.baddbmm, "baddbmm"), ("input", "batch1", "batch2")),
}
_ACTIVATIONS: dict[Any, Activation] = {
    **dict.fromkeys((functional.relu, torch.relu, torch.relu_, "relu", "relu_"), "relu"),
    functional.relu6: "relu6",
    functional.silu: "silu",
}
_CLAMPS = {
    **dict.fromkeys((functional.hardtanh, functional.hardtanh_), ("input", "min_val", "max_val", "inplace")),
    **dict.fromkeys((torch.clamp, torch.clamp_, "clamp", "clamp_"), ("input", "min", "max")),
}


class Product(NamedTuple):
    operation: Operation
    a: fx.Node
    b: fx.Node
    bias: fx.Node | None
    padding: fx.Node | None = None  # a call of `F.pad` on `a`, whose zeros have joined the operation's own


def _target(node: fx.Node) -> Any:
    return node.target if node.op in ("call_function", "call_method") else None


def _bound(node: fx.Node, names: tuple[str, ...]) -> dict[str, Any] | None:
    """None if it has other arguments, such as `out` or an `alpha` that is not 1."""
    kwargs = {name: it for name, it in node.kwargs.items() if name not in ("alpha", "beta") or it != 1}
    if len(node.args) > len(names) or not kwargs.keys() <= set(names):
        return None
    return dict(zip(names, node.args, strict=False)) | kwargs


def product(node: fx.Node, run: Run) -> Product | None:
    target = _target(node)
    if node not in run.values or not all(each in run.values for each in node.all_input_nodes):
        return None  # such as a stride that is computed
    if target is functional.linear and (given := _bound(node, _CONVOLUTION[:3])):
        return Product(Operation("linear"), given["input"], given["weight"], given.get("bias"))
    if target in _MATMULS and (given := _bound(node, _MATMULS[target])):
        *bias, a, b = (given[name] for name in _MATMULS[target])
        return Product(Operation("matmul"), a, b, bias[0] if bias else None)
    if target in CONVOLUTIONS and (given := _bound(node, _CONVOLUTION)):
        return _convolution(node, given, Operation("forward"), run)
    if target in TRANSPOSED_CONVOLUTIONS and (given := _bound(node, _TRANSPOSED)):
        return _convolution(node, given, Operation("backward_data"), run)
    return None


def _convolution(node: fx.Node, given: dict[str, Any], operation: Operation, run: Run) -> Product:
    x, w, y = (run.values[each].meta for each in (given["input"], given["weight"], node))
    taps = tuple(w.shape[2:])

    def per_axis(name: str, default: int) -> tuple[int, ...]:
        value = given.get(name, default)
        values = (value,) if isinstance(value, int) else tuple(value)
        return values * (len(taps) // len(values))

    if isinstance(given.get("padding"), str):
        reach = [dilation * (extent - 1) for dilation, extent in zip(per_axis("dilation", 1), taps, strict=True)]
        totals = reach if given["padding"] == "same" else [0] * len(taps)
        sides = [(total // 2, total - total // 2) for total in totals]
    else:
        sides = [(pad, pad) for pad in per_axis("padding", 0)]
    image, padding = given["input"], None
    if operation.kind == "forward" and (zeros := _zero_padding(image, node, len(taps), run)):
        image, padding = image.all_input_nodes[0], image
        sides = [(before + more[0], after + more[1]) for (before, after), more in zip(sides, zeros, strict=True)]
    pad, pad_end = zip(*sides, strict=True)
    operation = replace(
        operation, filter=taps, groups=given.get("groups", 1),
        stride=per_axis("stride", 1), dilation=per_axis("dilation", 1),
        pad=pad, pad_end=() if pad_end == pad else pad_end,
        output_pad=per_axis("output_padding", 0) if operation.kind == "backward_data" else (),
    )  # fmt: skip
    # The result keeps PyTorch's layout. Where it lies the same in both, the operands decide.
    last = replace(operation, channels_last=True)
    telling = (last.fits(tensor) for tensor in (y, x, w) if last.fits(tensor) != operation.fits(tensor))
    return Product(last if next(telling, False) else operation, image, given["weight"], given.get("bias"), padding)


def _zero_padding(node: fx.Node, reader: fx.Node, rank: int, run: Run) -> list[tuple[int, int]] | None:
    """The zeros that `node` puts before and after each spatial axis, if `reader` can read its input instead."""
    given = _bound(node, ("input", "pad", "mode", "value")) if _target(node) in _PADS else None
    if not given or given.get("mode", "constant") != "constant" or given.get("value") or len(node.users) > 1:
        return None
    image, sides = given["input"], given["pad"]
    if node.all_input_nodes != [image] or image not in run.values:
        return None
    if len(sides) > 2 * rank or min(sides, default=0) < 0:
        return None
    between = node.next
    while between is not reader:
        if run.values[image].storage in run.writes.get(between, ()):
            return None
        between = between.next
    return [(0, 0)] * (rank - len(sides) // 2) + list(zip(sides[-2::-2], sides[::-2], strict=True))


def summands(node: fx.Node) -> tuple[Any, Any] | None:
    """The first is the one that a sum in place overwrites."""
    if _target(node) is in_place and node.args[0] == "iadd":
        return node.args[1], node.args[2]
    if _target(node) in (operator.add, torch.add, "add", "add_") and (given := _bound(node, ("input", "other"))):
        return given["input"], given["other"]
    return None


def activation(node: fx.Node) -> Activation | None:
    target = _target(node)
    if target is functional.gelu:
        return "gelu_tanh" if node.kwargs.get("approximate") == "tanh" else "gelu"
    if target in _CLAMPS and (given := _bound(node, _CLAMPS[target])):
        return "relu6" if [given.get(name) for name in _CLAMPS[target][1:3]] == [0, 6] else None
    return _ACTIVATIONS.get(target)
