"""An ONNX model: its shapes are inferred, and then each node is read."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from math import prod
from typing import BinaryIO

import onnx
from onnx.inliner import inline_local_functions

from hiptune.model.errors import HiptuneError, invalid
from hiptune.workloads.onnx_nodes import ATTRIBUTES, READERS, Node
from hiptune.workloads.onnx_shapes import SMALL, Tensors
from hiptune.workloads.workload import Call, Tally, Unserved, Workload, checked

MAX_NODES = 200_000

_DTYPES = {"FLOAT": "fp32", "FLOAT16": "fp16", "BFLOAT16": "bf16", "DOUBLE": "fp64"}
_HEAVY = ("Conv", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN")  # parts of operators' names


def read_model(file: BinaryIO, layout: str | None, dims: Mapping[str, int]) -> Workload:
    try:
        model = onnx.load_model_from_string(file.read())
        _check_length(model.graph)
        _drop_weights(model.graph)
        unset = _set_dimensions(model.graph, dims)
        model = inline_local_functions(model)
        _check_length(model.graph)
        graph = _Graph(model, unset, resized=bool(dims))
    except HiptuneError:
        raise
    except Exception as error:  # the errors of protobuf and of ONNX's native code have no other base in common
        if isinstance(error, MemoryError) or "alloc" in str(error).lower():
            raise invalid("file", "needs far more memory than an ONNX model of its size may take") from None
        raise invalid("file", f"starts like an ONNX model, but is not a valid one: {str(error)!r:.200}") from None
    tally = Tally()
    for number, node in enumerate(model.graph.node, start=1):
        tally.add(number, checked(partial(graph.read, node), layout))
    workload = tally.workload("node")
    if not workload.problems and not workload.notes:
        raise invalid("file", "this ONNX model has no convolution or matrix product")
    return workload


def _check_length(graph: onnx.GraphProto) -> None:
    if max(map(len, (graph.node, graph.initializer, graph.input, graph.output, graph.value_info))) > MAX_NODES:
        raise invalid("file", f"has more than {MAX_NODES} nodes or tensors, which is the limit")


def _drop_weights(graph: onnx.GraphProto) -> None:
    constants = (attribute.t for node in graph.node if node.op_type == "Constant" for attribute in node.attribute)
    for tensor in chain(graph.initializer, constants):
        if prod(tensor.dims) > SMALL:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))


def _set_dimensions(graph: onnx.GraphProto, dims: Mapping[str, int]) -> list[str]:
    """Gives the names of the inputs' dimensions that are still symbolic."""
    names: dict[str, None] = {}
    for value in graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value < 1:
                dim.dim_param = dim.dim_param or f"{value.name}:{axis}"
                names[dim.dim_param] = None
    if unknown := sorted(dims.keys() - names):
        known = f"its inputs have {', '.join(names)!r:.200}" if names else "it has none"
        raise invalid("onnx_dim", f"the model has no symbolic dimension {unknown[0]!r:.60}; {known}")
    for value in (*graph.input, *graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in dims:
                dim.dim_value = dims[dim.dim_param]
    return [name for name in names if name not in dims]


class _Graph:
    def __init__(self, model: onnx.ModelProto, unset: list[str], resized: bool) -> None:
        self._unset, self._resized = unset, resized
        self._tensors = Tensors(model, trusting=not unset)
        nodes = model.graph.node
        self._quantised = {name for node in nodes if node.op_type == "DequantizeLinear" for name in node.output}

    def read(self, node: onnx.NodeProto) -> Call:
        if any(map(_is_heavy, _nested(node))):
            raise Unserved(f"the subgraphs of {node.op_type!r:.40} are not read, and hold products")
        if not _is_heavy(node):
            return Call()
        if node.op_type not in READERS or node.domain not in ("", "ai.onnx"):
            name = f"{node.domain}.{node.op_type}".lstrip(".")
            raise Unserved(f"{name!r:.60} is not served, only {', '.join(READERS)}")
        inputs = [name for name in node.input if name]
        if self._quantised.intersection(inputs):
            raise Unserved(f"a quantised {node.op_type} is not served")
        shapes = [shape for name in inputs if (shape := self._tensors.shape(name)) is not None]
        if len(shapes) < len(inputs):
            if not self._unset:
                raise Unserved(f"the shapes of a {node.op_type}'s inputs cannot be inferred")
            options = " ".join(f"--onnx-dim {f'{name}=N'!r:.60}" for name in self._unset[:8])
            raise Unserved(f"the shapes are symbolic; give {options}")
        try:
            codes = {self._tensors.types[name].tensor_type.elem_type for name in inputs}
            types = sorted(map(onnx.TensorProto.DataType.Name, codes))
            if len(types) > 1 or types[0] not in _DTYPES:
                raise Unserved(f"a {node.op_type} of {' and '.join(types)} is not served")
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            call = READERS[node.op_type](Node(_DTYPES[types[0]], shapes, attributes))
        except (ValueError, TypeError, LookupError, ZeroDivisionError):  # inference passes over a malformed node
            raise Unserved(f"the inputs and attributes of this {node.op_type} do not fit together") from None
        if unknown := ", ".join(sorted(map(str, attributes.keys() - ATTRIBUTES))):
            call.assumed.append(f"unknown attributes are taken not to change the problem: {unknown!r:.300}")
        if self._resized and self._tensors.declared.intersection(inputs):
            call.assumed.append("a shape is as the model declares it, and may not follow --onnx-dim")
        return call


def _is_heavy(node: onnx.NodeProto) -> bool:
    return any(part in str(node.op_type) for part in _HEAVY)


def _nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            for inner in graph.node:
                yield inner
                yield from _nested(inner)
