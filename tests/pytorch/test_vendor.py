"""The PyTorch calls that `compare` and the benchmarks time compute the problems that they stand for."""

from random import Random

import numpy as np
import pytest
import torch

from hiptune.model.ops import parse_problem
from hiptune.torch import vendor
from tests import oracle, problems

LINEAR = {"op": "gemm", "shape": "32x128x512", "trans_b": True}
FP8, INT8 = LINEAR | {"dtype": "fp8_e4m3"}, LINEAR | {"dtype": "int8"}
ROWS, BLOCKS = {"a_scale": "row", "b_scale": "column"}, {"a_scale": "block", "b_scale": "block"}
INT4 = LINEAR | {"dtype": "bf16", "b_dtype": "int4", "b_scale": "group"}
GROUPED = {"op": "grouped_gemm", "shape": "5x40x32x64", "dtype": "bf16", "trans_b": True}
MOE = {"op": "moe", "shape": "9x64x32x6x2", "dtype": "bf16"}
ANYWHERE = [
    GROUPED,
    GROUPED | {"gated": True, "activation": "silu", "bias": True, "beta": 0.5, "alpha": 0.25},
    MOE,
    LINEAR | {"gated": True, "activation": "silu", "bias": True, "beta": 0.5, "alpha": 0.25},
    LINEAR | {"dtype": "bf16", "activation": "gelu_tanh", "bias": True},
    LINEAR | {"dtype": "fp16", "activation": "relu", "bias": True, "alpha": 0.5},
    LINEAR | {"alpha": 3},
    INT8,
    INT8 | ROWS | {"bias": True, "activation": "gelu"},
    INT8 | {"out_dtype": "fp32", "bias": True},
    FP8,
    FP8 | {"a_scale": "tensor", "b_scale": "tensor", "bias": True, "alpha": 500, "fast_accumulation": True},
    FP8 | ROWS | {"gated": True, "activation": "silu", "alpha": 100},
    FP8 | {"a_scale": "tensor", "b_scale": "column", "beta": 1, "alpha": 100},
    INT4,
    INT4 | {"b_zero": True, "group_size": 64, "bias": True},
]
ON_A_GPU = [LINEAR | {"dtype": "bf16", "out_dtype": "fp32", "bias": True}, FP8 | BLOCKS, FP8 | {"a_scale": "block"}]
ON_A_GPU += [GROUPED | {"dtype": "fp8_e4m3"} | scales for scales in (ROWS, {"b_scale": "tensor"})]


def error(problem, place="cpu", compiled=False):
    torch.manual_seed(0)
    inputs = [vendor.random_tensor(operand, place) for operand in problem.inputs]
    arrays = {it.name: tensor.cpu().double().numpy().copy() for it, tensor in zip(problem.inputs, inputs, strict=True)}
    expected, result = oracle.compute(problem, arrays), vendor.prepared(problem, inputs, compiled)()
    assert (result.shape, result.dtype) == (expected.shape, getattr(torch, problem.output.dtype.array_type))
    return np.abs(result.cpu().double().numpy() - expected).max() / (np.abs(expected).max() or 1)


@pytest.mark.parametrize("family", ["gemm", "forward", "backward_data", "backward_weight", "im2col", "transform"])
def test_every_field_of_every_op(family):
    for seed in range(40):
        problem = parse_problem(problems.FAMILIES[family][1](Random(seed)).model_dump() | {"dtype": "fp64"})
        assert error(problem) < 1e-12, problem


@pytest.mark.parametrize("fields", ANYWHERE, ids=str)
def test_types_scales_and_gates(fields):
    assert error(parse_problem(fields)) < 2**-6


@pytest.mark.gpu("cuda")
@pytest.mark.parametrize("fields", ANYWHERE + ON_A_GPU, ids=str)
def test_on_a_gpu_with_a_compiled_epilogue(fields):
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU, and a build of PyTorch for it")
    assert error(parse_problem(fields), "cuda", compiled=True) < 2**-6


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (FP8 | {"batch": 2}, "batched"),
        (INT8 | BLOCKS, "block scales"),
        (FP8 | ROWS | {"a_scale": "block"}, "column"),
        (INT4 | {"b_dtype": "mxfp4"}, "int4"),
        (GROUPED | {"dtype": "fp8_e4m3"} | BLOCKS, "block scales"),
        (MOE | {"b_dtype": "int8"}, "quantized weights"),
    ],
)
def test_what_the_vendor_lacks_is_named(fields, cause):
    with pytest.raises(vendor.NoSuchCall, match=cause):
        error(parse_problem(fields))
