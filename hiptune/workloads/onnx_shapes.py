"""The type and shape of each tensor of an ONNX model."""

from contextlib import suppress
from copy import deepcopy
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

SMALL = 1024  # elements; a larger constant is a weight, whose values no shape depends on

_ARITHMETIC = frozenset({
    "Add", "Cast", "Ceil", "Concat", "Constant", "ConstantOfShape", "Div", "Equal", "Expand", "Floor", "Gather",
    "Identity", "Max", "Min", "Mod", "Mul", "Neg", "Range", "ReduceProd", "Reshape", "Shape", "Slice", "Split",
    "Squeeze", "Sub", "Unsqueeze", "Where",
})  # fmt: skip


class Tensors:
    """ONNX's own inference stops at a shape that the model computes, as attention does, so this does those sums.

    The shapes that a model declares for its inner tensors go stale when someone edits its inputs. So one is used only
    if `trusting`, and where inference gives none. `declared` names those tensors, and all that follow from them.
    """

    def __init__(self, model: onnx.ModelProto, trusting: bool) -> None:
        claims = _take_claims(model.graph)
        self.declared: set[str] = set()
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        graph = model.graph
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self.types = {value.name: value.type for value in (*graph.input, *graph.value_info, *graph.output)}
        self.types |= {it.name: helper.make_tensor_type_proto(it.data_type, it.dims) for it in graph.initializer}
        self._values = {it.name: it for it in graph.initializer if prod(it.dims) <= SMALL and _is_inline(it)}
        for node in graph.node:
            with suppress(Exception):  # such as another domain's operator; what needs its shapes is then reported
                self._infer(node)
                self._evaluate(node)
            unknown = [name for name in node.output if trusting and name in claims and self.shape(name) is None]
            self.types |= {name: claims[name] for name in unknown}
            if unknown or self.declared.intersection(node.input):
                self.declared.update(node.output)

    def shape(self, name: str) -> list[int] | None:
        tensor = self.types.get(name, onnx.TypeProto()).tensor_type
        known = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
        return [dim.dim_value for dim in tensor.shape.dim] if known else None

    def _infer(self, node: onnx.NodeProto) -> None:
        if any(self.shape(name) is None for name in node.output):
            schema = onnx.defs.get_schema(node.op_type, self._opsets[node.domain], node.domain)
            self.types |= onnx.shape_inference.infer_node_outputs(schema, node, self.types, self._values)

    def _evaluate(self, node: onnx.NodeProto) -> None:
        if node.domain or node.op_type not in _ARITHMETIC or not all(_is_inline(it.t) for it in node.attribute):
            return
        if any((shape := self.shape(name)) is None or prod(shape) > SMALL for name in node.output):
            return
        inputs: dict[str, Any]
        if node.op_type == "Shape" and (shape := self.shape(node.input[0])) is not None:
            inputs = {node.input[0]: np.broadcast_to(False, shape)}
        else:
            inputs = {name: numpy_helper.to_array(self._values[name]) for name in node.input if name}
        with np.errstate(all="ignore"):
            outputs: Any = ReferenceEvaluator(node, opsets=self._opsets).run(None, inputs)
        self._values |= {name: numpy_helper.from_array(it) for name, it in zip(node.output, outputs, strict=True)}


def _take_claims(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    """Removes the declared types of the tensors that nodes compute, and gives them."""
    claims = {value.name: deepcopy(value.type) for value in (*graph.value_info, *graph.output)}
    graph.ClearField("value_info")
    graph.ClearField("output")
    return claims


def _is_inline(tensor: onnx.TensorProto) -> bool:
    """A model may name any file as a tensor's data, and none is opened."""
    return tensor.data_location != onnx.TensorProto.EXTERNAL
