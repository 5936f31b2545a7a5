import sys

import numpy as np
import pytest

from hiptune.model.errors import HiptuneError
from tests import oracle
from tests.workloads.expecting import assert_reads, assert_skips, counted, found

onnx = pytest.importorskip("onnx")
from onnx import helper, parser  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402


def one_node(op, shapes, element=onnx.TensorProto.DOUBLE, **attributes):
    inputs = [helper.make_tensor_value_info(f"in{index}", element, shape) for index, shape in enumerate(shapes)]
    node = helper.make_node(op, [value.name for value in inputs], ["out"], **attributes)
    return helper.make_model(
        helper.make_graph([node], "g", inputs, [helper.make_tensor_value_info("out", element, None)])
    )


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        (
            "Conv",
            [(2, 4, 7, 6), (6, 2, 3, 2), (6,)],
            {"group": 2, "strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2]},
        ),
        ("Conv", [(1, 2, 7), (3, 2, 3)], {"auto_pad": "SAME_UPPER"}),
        ("Conv", [(1, 2, 8), (3, 2, 3)], {"pads": [1, 0], "strides": [2]}),
        (
            "ConvTranspose",
            [(2, 4, 3, 5), (4, 3, 3, 2)],
            {"strides": [2, 3], "pads": [1, 0, 1, 0], "output_padding": [1, 2]},
        ),
        ("ConvTranspose", [(1, 2, 5), (2, 3, 4)], {"strides": [2], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", [(1, 2, 5), (2, 3, 3)], {"strides": [2], "auto_pad": "SAME_LOWER"}),
        ("Conv", [(1, 2, 8, 7), (3, 2, 2, 4)], {"auto_pad": "SAME_UPPER"}),
        ("Conv", [(1, 2, 8, 7), (3, 2, 2, 4)], {"auto_pad": "SAME_LOWER"}),
        ("Conv", [(1, 2, 8, 5), (3, 2, 3, 3)], {"pads": [0, 2, 3, 0], "strides": [2, 1]}),
        ("ConvTranspose", [(1, 2, 5), (2, 3, 3), (3,)], {"strides": [2], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", [(1, 2, 5, 4), (2, 3, 4, 3)], {"pads": [0, 2, 3, 0], "strides": [2, 1]}),
        ("Gemm", [(3, 2), (4, 2), (4,)], {"transB": 1, "alpha": 0.5}),
        ("Gemm", [(2, 3), (2, 4), (3, 4)], {"transA": 1, "beta": 2.0}),
        ("Gemm", [(5, 3, 2), (4, 2), (1, 4)], {"transB": 1}),
        ("Gemm", [(5, 2, 3), (2, 4), (5, 3, 4)], {"transA": 1, "beta": 2.0}),
        ("Gemm", [(2,), (2, 4)], {"transA": 1}),
        ("MatMul", [(5, 3, 2), (2, 4)], {}),
        ("MatMul", [(5, 6, 3, 2), (5, 6, 2, 4)], {}),
        ("MatMul", [(3, 2), (5, 2, 4)], {}),
        ("MatMul", [(3, 2), (2,)], {}),
    ],
)
def test_a_problem_computes_what_its_node_does_on_the_same_memory(read, op, shapes, attributes):
    model = one_node(op, shapes, **attributes)
    [problem] = found(read(model.SerializeToString()))
    arrays = [np.random.default_rng(seed).standard_normal(shape) for seed, shape in enumerate(shapes)]
    [expected] = ReferenceEvaluator(model).run(None, {f"in{index}": array for index, array in enumerate(arrays)})
    inputs = {
        operand.name: np.lib.stride_tricks.as_strided(array, operand.shape, [8 * step for step in operand.strides])
        for operand, array in zip(problem.inputs, arrays, strict=True)
        if operand.span == array.size
    }
    np.testing.assert_allclose(oracle.compute(problem, inputs).ravel(), expected.ravel(), atol=1e-9)


def test_a_grouped_transposed_convolution_keeps_its_bias_and_takes_a_layout(read):
    model = one_node("ConvTranspose", [(1, 4, 5), (4, 3, 3), (6,)], group=2, strides=[2], output_shape=[9])
    fields = {"op": "conv", "dtype": "fp64", "shape": "1x6x9,4x3x3", "stride": 2, "pad": 1, "layout": "nhwc"}
    assert_reads(read(model.SerializeToString(), "nhwc"), [fields | {"direction": "backward_data", "bias": True}])


def test_end_pads_that_no_window_reaches_leave_the_problem_as_it_is(read):
    model = one_node("Conv", [(1, 2, 8), (3, 2, 3)], pads=[1, 0], strides=[2]).SerializeToString()
    assert_reads(read(model), [{"op": "conv", "dtype": "fp64", "shape": "1x2x8,3x2x3", "stride": 2, "pad": 1}])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (one_node("Conv", [(1, 2, 8), (3, 5, 2)]), "disagree"),
        (one_node("Conv", [(1, 2, 8), (3, 2, 2)], pads=[1]), "do not fit"),
        (one_node("MatMul", [(2, 2), (2, 2)], onnx.TensorProto.INT32), "INT32"),
        (one_node("MatMul", [(5, 6, 3, 2), (5, 1, 2, 4)]), "broadcasts"),
        (one_node("Gemm", [(3, 2), (2, 4), (3, 1)]), "Gemm's C"),
        (one_node("Gemm", [(5, 3, 2), (2, 4), (3, 4)]), "Gemm's C"),
        (one_node("MatMulInteger", [(2, 2), (2, 2)], onnx.TensorProto.INT8), "MatMulInteger"),
        (one_node("MatMul", [(None, 2), (2, 2)]), "--onnx-dim 'in0:0=N'"),
        (one_node("If", [()], then_branch=one_node("MatMul", [(2, 2), (2, 2)]).graph), "subgraphs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_served_is_skipped(read, model, reason):
    assert_skips(read(model.SerializeToString()), reason)


NETWORK = """
<ir_version: 9, opset_import: ["": 18, "local": 1]>
network (float16[batch, 8, 6, 6] x, int8[4, 4] q) => (float16[batch, 10] y)
<int64 zero = {0}, int64[1] axes = {0}, int64[1] whole = {576}, int64[1] two = {2}, float scale = {1.0}> {
    a = local.Block(x, w)
    b = local.Block(a, w)
    shape = Shape(b)
    first = Gather(shape, zero)
    rows = Unsqueeze(first, axes)
    rest = Div(whole, two)
    flat_shape = Concat<axis = 0>(rows, rest)
    flat = Reshape(b, flat_shape)
    y = MatMul(flat, fc)
    real = DequantizeLinear(q, scale)
    z = MatMul(real, real)
}
<domain: "local", opset_import: ["": 18]>
Block (x, w) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }
"""


@pytest.fixture
def network():
    model = parser.parse_model(NETWORK)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((288, 10), np.float16), "fc"))
    elsewhere = {"data_location": onnx.TensorProto.EXTERNAL, "external_data": [{"key": "location", "value": "absent"}]}
    model.graph.initializer.add(name="w", dims=[8, 8, 3, 3], data_type=onnx.TensorProto.FLOAT16, **elsewhere)
    return model.SerializeToString()


def test_a_network_needs_its_symbolic_dimensions_but_not_its_weights(read, network):
    conv = {"op": "conv", "dtype": "fp16", "shape": "5x8x6x6,8x8x3x3", "pad": 1}
    workload = read(network, None, ["batch=5"])
    assert found(workload) == counted(conv, conv, {"op": "gemm", "dtype": "fp16", "shape": "5x10x288"})
    assert [(note.line, "quantised" in note.reason) for note in workload.notes] == [(11, True)]
    unset = read(network)
    assert (unset.problems, unset.unit, unset.notes[0].count) == ([], "node", 3)
    assert "--onnx-dim 'batch=N'" in unset.notes[0].reason


def test_errors_name_their_cause(read, network, monkeypatch):
    with pytest.raises(HiptuneError, match="no symbolic dimension 'size'; its inputs have 'batch'"):
        read(network, None, ["size=5"])
    with pytest.raises(HiptuneError, match="not a valid one"):
        read(network[: len(network) // 2])
    with pytest.raises(HiptuneError, match="no convolution or matrix product"):
        read(one_node("Relu", [(2,)]).SerializeToString())
    monkeypatch.setitem(sys.modules, "hiptune.workloads.onnx_model", None)
    with pytest.raises(HiptuneError, match="onnx extra"):
        read(network)


def test_a_declared_shape_is_used_only_where_none_can_be_inferred(read):
    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18, "other": 1]>
        g (float[rows, 2] x, float[2, 4] w) => (float[1, 4] y, float[1, 4] z) <float[1, 2] a, float[7, 2] b> {
            a = Relu(x)
            y = MatMul(a, w)
            b = other.Unknown(x)
            z = MatMul(b, w)
        }""").SerializeToString()
    problems = [{"op": "gemm", "shape": "3x4x2"}, {"op": "gemm", "shape": "7x4x2"}]
    assert_reads(read(model, None, ["rows=3"]), problems, "as the model declares it")
    assert read(model).problems == []


def test_an_unknown_attribute_is_noted(read):
    model = one_node("MatMul", [(3, 2), (2, 4)], later=1).SerializeToString()
    assert_reads(read(model), [{"op": "gemm", "dtype": "fp64", "shape": "3x4x2"}], "'later'")
