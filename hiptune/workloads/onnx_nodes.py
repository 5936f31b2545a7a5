"""ONNX's convolutions and matrix products as problems."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

from hiptune.workloads.convolutions import reaches, unpadded_transposed_extents, untransposed, with_end_pads
from hiptune.workloads.workload import Call, Fields, Unserved

Shape = list[int]


@dataclass(frozen=True)
class Node:
    dtype: str
    inputs: list[Shape]
    attributes: dict[str, Any]


def _conv(node: Node) -> Call:
    (_, c, *_), (k, group_channels, *_), *bias = node.inputs
    fields: Fields = _window(node) | {"c": c, "k": k, "bias": bool(bias)}
    _must_match(c, group_channels * fields["groups"])
    axes = zip(fields["input"], fields["stride"], reaches(fields), strict=True)
    same = [max(reach - (extent % stride or stride), 0) for extent, stride, reach in axes]
    fields["pad"], totals = _pads(node, same)
    return Call([with_end_pads(fields, [total - before for total, before in zip(totals, fields["pad"], strict=True)])])


def _conv_transpose(node: Node) -> Call:
    (_, c, *_), (weight_channels, group_outputs, *_), *bias = node.inputs
    _must_match(c, weight_channels)
    fields = _window(node)
    rank = len(fields["input"])
    unpadded = unpadded_transposed_extents(fields, node.attributes.get("output_padding", [0] * rank))
    scaled = [extent * stride for extent, stride in zip(fields["input"], fields["stride"], strict=True)]
    wanted = node.attributes.get("output_shape", scaled)[-rank:]
    pads, totals = _pads(node, [full - extent for full, extent in zip(unpadded, wanted, strict=True)])
    fields |= {"c": c, "k": group_outputs * fields["groups"], "pad": pads, "bias": bool(bias)}
    outputs = [full - total for full, total in zip(unpadded, totals, strict=True)]
    return Call([untransposed(fields, outputs)])


def _window(node: Node) -> Fields:
    (n, _, *extents), (_, _, *taps), *_ = node.inputs
    given, ones = node.attributes, [1] * len(extents)
    return {
        "op": "conv", "dtype": node.dtype, "direction": "forward", "n": n, "input": extents, "filter": taps,
        "groups": given.get("group", 1), "stride": given.get("strides", ones), "dilation": given.get("dilations", ones),
    }  # fmt: skip


def _pads(node: Node, automatic: Shape) -> tuple[Shape, Shape]:
    """The padding before each axis, and on both its sides together, which is `automatic` if the node asks."""
    mode, rank = node.attributes.get("auto_pad"), len(automatic)
    if mode == b"SAME_UPPER":
        return [total // 2 for total in automatic], automatic
    if mode == b"SAME_LOWER" or "output_shape" in node.attributes:
        return [total - total // 2 for total in automatic], automatic
    pads = node.attributes.get("pads", [0] * 2 * rank)
    return pads[:rank], [before + after for before, after in zip(pads[:rank], pads[rank:], strict=True)]


def _gemm(node: Node) -> Call:
    a, b, *addends = node.inputs
    trans_a, trans_b = bool(node.attributes.get("transA")), bool(node.attributes.get("transB"))
    trans_a &= len(a) > 1
    (*rows, k), (depth, n) = [*a[:-2], a[-1], a[-2]] if trans_a else a, b[::-1] if trans_b else b
    _must_match(k, depth)
    fields = {
        "op": "gemm",
        "dtype": node.dtype,
        "m": prod(rows),
        "n": n,
        "k": k,
        "trans_a": trans_a,
        "trans_b": trans_b,
    }
    if trans_a:  # the rows of several transposed matrices do not form one
        fields |= {"m": rows[-1], "batch": prod(rows[:-1]), "stride_b": 0}
    fields["alpha"] = node.attributes.get("alpha", 1)
    if addends and (beta := node.attributes.get("beta", 1)):
        *addend_rows, addend_columns = addends[0] or [1]
        if (prod(addend_rows), addend_columns) == (1, n) and beta == 1:
            fields["bias"] = True
        elif (prod(addend_rows), addend_columns) == (prod(rows), n):
            fields["beta"] = beta
        else:
            raise Unserved("a Gemm's C is served as a bias with beta 1, or with the shape of the result")
    return Call([fields])


def _matmul(node: Node) -> Call:
    a, b = node.inputs
    *batch_a, m, k = [1, *a] if len(a) == 1 else a
    *batch_b, depth, n = [*b, 1] if len(b) == 1 else b
    _must_match(k, depth)
    fields = {"op": "gemm", "dtype": node.dtype, "m": m, "n": n, "k": k, "batch": prod(batch_b)}
    if prod(batch_b) == 1:  # all the rows meet one matrix, as in a linear layer
        fields["m"] = prod(batch_a) * m
    elif prod(batch_a) == 1:
        fields["stride_a"] = 0
    elif prod(batch_a) != prod(batch_b) or any(x != y for x, y in zip(batch_a[::-1], batch_b[::-1], strict=False)):
        raise Unserved("a MatMul that broadcasts along only some of its batch axes is not served")
    return Call([fields])


def _must_match(ours: int, theirs: int) -> None:
    if ours != theirs:
        raise Unserved(f"the operands disagree about the extent that is summed over: {ours} and {theirs}")


# All that the readers take account of, or that the shapes already say.
ATTRIBUTES = frozenset({
    "auto_pad", "pads", "strides", "dilations", "group", "kernel_shape", "output_padding", "output_shape",
    "alpha", "beta", "transA", "transB", "broadcast",
})  # fmt: skip
READERS: dict[str, Callable[[Node], Call]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
