"""The keys and their spellings are those that cuBLASLt 13 prints."""

from itertools import product

import numpy as np
import pytest

from tests import oracle
from tests.workloads.expecting import GEMM_FIELDS, assert_reads, assert_skips, found

FP8 = {"dtype": "fp8_e4m3"}


def trace(compute="", a="", b="", c="", d="", kind="R_32F", end="alpha=1 beta=0", function="cublasLtMatmul"):
    """A later key overrides an earlier one."""
    shapes = {"A": (4, 2, a), "B": (2, 3, b), "C": (4, 3, c), "D": (4, 3, d)}
    matrices = " ".join(
        f"{name}=0X7F{rows}00 {name}desc=[type={kind} rows={rows} cols={columns} ld={rows} {more}]"
        for name, (rows, columns, more) in shapes.items()
    )
    return (
        f"[2026-01-01 00:00:00][cublasLt][7][Trace][{function}] {matrices} "
        f"computeDesc=[computeType=COMPUTE_32F scaleType=R_32F {compute}] algo=[algoId=21 tile=MATMUL_TILE_32x32] "
        f"workSpace=0X0 workSpaceSizeInBytes=0 {end} outOfPlace=0 stream=0X0"
    )


def fp8(compute, a="type=R_8F_E4M3", d=""):
    return trace(compute, a, "type=R_8F_E4M3", d=d, kind="R_16BF")


@pytest.mark.parametrize("choices", list(product([False, True], repeat=5)), ids=str)
def test_the_problem_computes_what_the_call_does_on_the_same_memory(read, choices):
    trans_a, trans_b, *by_rows = choices
    memories = [np.random.default_rng(seed).standard_normal(200) for seed in range(2)]
    shapes = [(2, 4) if trans_a else (4, 2), (3, 2) if trans_b else (2, 3), (4, 3)]
    leading, offsets = (5, 6, 7), (0, 31, 43)
    a, b, d = (
        f"rows={rows} cols={columns} ld={ld} batchCount=2"
        + " order=ORDER_ROW" * row_order
        + f" stridedBatchOffset={offset}" * bool(offset)
        for (rows, columns), ld, offset, row_order in zip(shapes, leading, offsets, by_rows, strict=True)
    )
    [problem] = found(read(trace("transa=OP_T " * trans_a + "transb=OP_T" * trans_b, a, b, d, d)))

    def view(memory, shape, strides):
        return np.lib.stride_tricks.as_strided(memory, shape, [8 * step for step in strides])

    theirs, ours = np.zeros(200), np.zeros(200)
    x, y, result = (
        view(memory, (2, *shape), (offset, ld, 1) if row_order else (offset, 1, ld))
        for memory, shape, ld, offset, row_order in zip(
            [*memories, theirs], shapes, leading, offsets, by_rows, strict=True
        )
    )
    result[...] = (x.swapaxes(1, 2) if trans_a else x) @ (y.swapaxes(1, 2) if trans_b else y)
    operands = zip(problem.inputs, memories if by_rows[2] else memories[::-1], strict=True)
    computed = oracle.compute(problem, {it.name: view(memory, it.shape, it.strides) for it, memory in operands})
    view(ours, problem.output.shape, problem.output.strides)[...] = computed
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("line", "fields", "assumed"),
    [
        (trace("computeType=COMPUTE_32F_FAST_TF32", function="cublasLtSSSMatmul"), {"dtype": "tf32"}, None),
        (trace("computeType=COMPUTE_64F_PEDANTIC", kind="R_64F"), {"dtype": "fp64"}, None),
        (
            trace("epilogue=EPILOGUE_GELU_BIAS biasPointer=0x1000 biasDataType=2", kind="R_16F"),
            {"dtype": "fp16", "bias": True, "activation": "gelu_tanh"},
            None,
        ),
        (trace(end="beta=1"), {"beta": 1}, "alpha is 1"),
        (trace("pointerMode=MODE_DEVICE", end="alpha=1 beta=?"), {}, "beta is 0"),
        (trace("", *["batchCount=2 batchMode=POINTER_ARRAY"] * 4), {"batch": 2}, "array of pointers"),
        (trace("computeType=COMPUTE_32I", *["type=R_8I"] * 2, kind="R_32I"), {"dtype": "int8"}, None),
        (trace(kind="R_16BF", d="type=R_32F"), {"dtype": "bf16", "out_dtype": "fp32"}, None),
        (
            fp8("aScalePointer=0x10 fastAccumulationFlag=1", "type=R_8F_E5M2"),
            FP8 | {"b_dtype": "fp8_e5m2", "b_scale": "tensor", "fast_accumulation": True},
            None,
        ),
        (fp8("bScalePointer=0x10 bScaleMode=OUTER_VEC_32F"), FP8 | {"a_scale": "row"}, None),
        (
            fp8("aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F"),
            FP8 | {"a_scale": "block", "b_scale": "block"},
            "block scales lie",
        ),
        (
            fp8("aScaleMode=OUTER_VEC_32F", "type=R_8F_E5M2", d="order=ORDER_ROW ld=3"),
            {"dtype": "fp8_e5m2", "b_dtype": "fp8_e4m3", "a_scale": "row", "m": 4, "n": 3, "trans_a": 1, "trans_b": 1},
            None,
        ),
        (trace(b="later=3"), {}, "'later'"),
        (trace("later=3"), {}, "'later'"),
    ],
)
def test_what_a_call_says(read, line, fields, assumed):
    asked_for = line.replace("[Trace]", "[Api]")  # the same call, at the next level of the log
    assert_reads(read(f"{line}\n{asked_for}"), [GEMM_FIELDS | fields], assumed)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (fp8("aScaleMode=VEC32_UE8M0"), "VEC32_UE8M0"),
        (fp8("aScaleMode=VEC128_32F bScaleMode=BLK128x128_32F"), "aScaleMode 'VEC128_32F'"),
        (fp8("epilogue=EPILOGUE_BIAS", d="type=R_32F"), "bias 'bf16_r'"),
        (trace("epilogue=EPILOGUE_BIAS biasDataType=0", kind="R_16F"), "bias 'f32_r'"),
        (trace("dScalePointer=0x10"), "dScalePointer"),
        (trace("epilogue=EPILOGUE_DGELU"), "DGELU"),
        (trace("pointerMode=ALPHA_DEVICE_VECTOR_BETA_ZERO"), "vector"),
        (trace("epilogue=EPILOGUE_BIAS biasBatchStride=4", *["batchCount=2 stridedBatchOffset=12"] * 4), "biasBatch"),
        (trace(a="order=ORDER_COL32"), "ORDER_COL32"),
        (trace(c="order=ORDER_ROW", end="beta=1"), "C and D lie differently"),
        (trace("transa=OP_T"), "do not fit"),
        (trace()[:150], "does not end"),
    ],
)
def test_what_cannot_be_served_is_skipped(read, line, reason):
    assert_skips(read(line), reason)
