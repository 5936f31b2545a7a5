"""`Client.kernel` on the CPU backend. Operands are small integers, so every comparison is exact."""

import weakref
from functools import cache

import numpy as np
import pytest

from hiptune import Client, HiptuneError
from tests import oracle
from tests.service.running import GEMM

UPDATE = {"op": "gemm", "shape": "2x5x8x12", "trans_b": True, "ldc": 12, "beta": 1, "bias": True}


@pytest.fixture(scope="module")
def kernel(server):
    @cache
    def load(*fields):
        with Client(server.url) as client:
            return client.kernel(client.tune(dict(fields), budget={"trials": 1}).problem)

    return lambda problem: load(*problem.items())


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


class Foreign:
    """An array of some other library, which speaks only DLPack."""

    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(array):
        return Foreign(np.from_dlpack(array))


def test_the_batch_axis_is_optional(kernel):
    a, b = numbers(24, 12), numbers(12, 20)
    np.testing.assert_array_equal(kernel(GEMM)(a, b), a @ b, strict=True)
    np.testing.assert_array_equal(kernel(GEMM)(a[None], b), (a @ b)[None], strict=True)
    assert a[None].strides[0] == 0  # and a stride that moves nothing is ignored


def test_out_may_be_the_addend_and_its_gaps_are_untouched(kernel):
    a, b, bias, wide = numbers(2, 5, 12), numbers(2, 8, 12).swapaxes(1, 2), numbers(8), numbers(2, 5, 12) + 9
    expected, c = wide.copy(), wide[..., :8]
    expected[..., :8] += a @ b + bias
    fresh = kernel(UPDATE)(a, b, bias, c)
    assert fresh.strides == c.strides
    assert kernel(UPDATE)(a, b, bias, c, out=c) is c
    np.testing.assert_array_equal(wide, expected)
    np.testing.assert_array_equal(fresh, c)


def test_any_dlpack_array_goes_in_and_its_own_kind_comes_out(kernel):
    a, b, out = numbers(24, 12), numbers(12, 20), Foreign(numbers(24, 20))
    np.testing.assert_array_equal(kernel(GEMM)(Foreign(a), Foreign(b)).array, a @ b)
    assert kernel(GEMM)(a, b, out=out) is out
    np.testing.assert_array_equal(out.array, a @ b)


def test_pytorch_tensors_in_channels_last(kernel):
    torch = pytest.importorskip("torch")
    conv = kernel({"op": "conv", "shape": "2x3x6x7,4x3x3x3", "pad": 1, "layout": "nhwc"})
    x, w = (
        torch.from_numpy(numbers(*shape)).contiguous(memory_format=torch.channels_last)
        for shape in [(2, 3, 6, 7), (4, 3, 3, 3)]
    )
    y = conv(x, torch.nn.Parameter(w))
    torch.testing.assert_close(y, torch.nn.functional.conv2d(x, w, padding=1), check_stride=True)
    with pytest.raises(HiptuneError, match="w: expected device cpu, got meta"):
        conv(x, w.to("meta"))


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_sparse_tensor_is_named(kernel):
    torch = pytest.importorskip("torch")
    with pytest.raises(HiptuneError, match="b: expected a dense tensor"):
        kernel(GEMM)(torch.ones(24, 12), torch.ones(12, 20).to_sparse_csr())


@pytest.mark.parametrize("library", ["torch", "ml_dtypes"])
def test_bf16(kernel, library):
    module = pytest.importorskip(library)
    a, b = numbers(24, 12), numbers(12, 20)
    narrow = {
        "torch": lambda array: module.from_numpy(array).to(module.bfloat16),
        "ml_dtypes": lambda array: array.astype(module.bfloat16),
    }[library]
    product = kernel(GEMM | {"dtype": "bf16"})(narrow(a), narrow(b))
    assert product.dtype == module.bfloat16
    assert (product == narrow(a @ b)).all()


@pytest.mark.parametrize("library", ["torch", "ml_dtypes"])
def test_fp8_with_scales_as_models_hold_them(kernel, library):
    module = pytest.importorskip(library)
    held = getattr(module, "from_numpy", np.asarray)
    a, b, pair, columns = numbers(24, 12), numbers(12, 20), np.float32([1, 2]), abs(numbers(20)) + 1
    fp8 = [
        held(it).to(module.float8_e4m3fn) if library == "torch" else it.astype(module.float8_e4m3fn) for it in (a, b)
    ]
    scaled = kernel(GEMM | {"dtype": "fp8", "a_scale": "tensor", "b_scale": "column", "out_dtype": "fp32"})
    for a_shape, b_shape in [((), (20,)), ((1,), (1, 20)), ((1, 1), (1, 1, 20))]:
        product = scaled(*fp8, held(pair[1:].reshape(a_shape)), held(columns.reshape(b_shape)))
        np.testing.assert_array_equal(np.asarray(product), 2 * a @ b * columns, strict=True)
    with pytest.raises(HiptuneError, match=r"b_scale: expected shape \(1, 1, 20\) or \(1, 20\) or \(20,\), got"):
        scaled(*fp8, held(pair[1:]), held(columns[:, None]))


def test_operands_go_by_name_or_position_and_may_be_bound(kernel):
    a, b, bias, c = numbers(2, 5, 12), numbers(2, 8, 12).swapaxes(1, 2), numbers(8), numbers(2, 5, 12)[..., :8]
    update = kernel(UPDATE)
    layer = update.bind(bias=bias, b=b)
    assert "(a, addend)" in repr(layer)
    b += 1  # it holds the array, not a copy
    named = update(a, addend=c, bias=bias, b=b)
    for product in named, layer(a, c), layer(addend=c, a=a), layer.bind(a)(c), layer.bind(Foreign(a), c)():
        np.testing.assert_array_equal(product, a @ b + bias + c)
    for call, message in [
        (lambda: update.bind(b=a), "b: expected shape"),
        (lambda: update.bind(weight=b), r"weight: is no input; expected 4 \(a, b, bias, addend\)"),
        (lambda: layer(a, b=b), "b: is bound"),
        (lambda: layer(a, a=a), "a: came twice"),
        (lambda: layer(addend=c), "got 1, without a"),
        (lambda: layer.bind(a, b, c), "expected 2 .*, got 3"),
    ]:
        with pytest.raises(HiptuneError, match=message):
            call()
    x, w = numbers(24, 12), numbers(12, 20)
    np.testing.assert_array_equal(kernel(GEMM).bind(b=w)(x), x @ w, strict=True)


def test_constant_weights_are_packed_once_and_then_let_go(server):
    problem = {"op": "conv", "shape": "1x8x4x4,8x8x3x3", "bias": True, "constant_weights": True}
    with Client(server.url) as client:
        result = client.tune(problem, budget={"trials": 1}, templates=["winograd"])
        conv = client.kernel(problem)
    assert (result.format, result.packed_operands) == (2, ["w"])
    x, w, bias = numbers(1, 8, 4, 4), numbers(8, 8, 3, 3), numbers(8)
    expected, unbound = oracle.compute(result.problem, {"x": x, "w": w, "bias": bias}), conv(x, w, bias)
    layers, original = [conv.bind(w=w).bind(bias=bias), conv.bind(bias=bias).bind(w=Foreign(w))], weakref.ref(w)
    w[...] = 0
    del w
    assert original() is None
    for product in unbound, *(layer(x) for layer in layers):
        np.testing.assert_allclose(product, expected, atol=1e-3)
    with pytest.raises(HiptuneError, match="w: is bound"):
        layers[0](x, w=x)


def test_a_plan_with_a_workspace(server):
    problem = {"op": "conv", "shape": "1x3x5,4x3x2"}
    with Client(server.url) as client:
        client.tune(problem, budget={"trials": 1}, templates=["explicit_gemm"])
        conv = client.kernel(problem, backend="cpu")
    x, w = numbers(1, 3, 5), numbers(4, 3, 2)
    assert conv.result.workspace_bytes
    windows = np.lib.stride_tricks.sliding_window_view(x, 2, axis=2)
    np.testing.assert_array_equal(conv(x, w), np.einsum("ncpr,kcr->nkp", windows, w))


def test_a_wrong_operand_is_named_with_what_is_wrong(kernel):
    a, b, memory = numbers(24, 12), numbers(12, 20), numbers(1000)
    kernel(GEMM)(a, b)  # a layout that passed must not excuse the next one
    for operands, out, message in [
        ((a,), None, r"operands: expected 2 \(a, b\), got 1"),
        ((a[:-1], b), None, r"a: expected shape .*\(24, 12\), got \(23, 12\)"),
        ((a, np.asfortranarray(b)), None, r"b: expected strides \(20, 1\), got \(1, 12\)"),
        ((a, b[::-1]), None, "b: expected strides"),
        ((a, b.astype(np.int32)), None, "b: expected dtype float32, got int32"),
        ((a, b.astype(">f4")), None, "b: expected dtype"),
        ((a, memory[1:241].reshape(12, 20)), None, "b: needs an alignment of 16"),
        ((a.tolist(), b), None, "a: expected a tensor"),
        ((a, b), numbers(20, 24), "out: expected shape"),
        ((a, b), np.broadcast_to(numbers(24, 20), (24, 20)), "out: is read-only"),
        ((memory[:288].reshape(24, 12), b), memory[284:764].reshape(24, 20), "out: overlaps a"),
    ]:
        with pytest.raises(HiptuneError, match=message):
            kernel(GEMM)(*operands, out=out)
    before, after = memory[:288].reshape(24, 12), memory[288:768].reshape(24, 20)
    np.testing.assert_array_equal(kernel(GEMM)(before, b, out=after), before @ b)


def test_an_untuned_problem_has_no_kernel(server):
    with Client(server.url) as client, pytest.raises(HiptuneError) as caught:
        client.kernel({"op": "gemm", "shape": "3x1x4"})
    assert caught.value.code == "not_tuned"


def test_a_bound_operand_keeps_the_layout_and_the_memory_that_were_checked(kernel):
    torch = pytest.importorskip("torch")
    a, b = torch.tensor(numbers(24, 12)), torch.tensor(numbers(12, 20))
    layer, expected = kernel(GEMM).bind(b=b), a @ b
    assert torch.equal(layer(a), expected)
    b.data = torch.zeros(1)
    assert torch.equal(layer(a), expected)
