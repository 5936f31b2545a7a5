"""The fields of quantized, mixed and gated products."""

import pytest

from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem

GEMM = {"op": "gemm", "shape": "5x300x200"}
FP8 = GEMM | {"dtype": "fp8_e4m3"}
INT4 = GEMM | {"shape": "5x300x256", "dtype": "bf16", "b_dtype": "int4", "b_scale": "group"}


def described(fields):
    return {it.name: (it.dtype, it.shape, it.strides) for it in parse_problem(fields).operands}


def test_a_field_at_its_default_changes_neither_the_key_nor_the_answer():
    defaults = {"b_dtype": "half", "out_dtype": "torch.float16", "a_scale": "none", "gated": False}
    plain, spelled = (parse_problem(GEMM | {"dtype": "fp16"} | fields) for fields in ({}, defaults))
    assert (spelled.key, spelled.extensions) == (plain.key, frozenset())
    assert not spelled.model_dump().keys() & {*defaults, "b_scale", "fast_accumulation", "constant_weights"}


@pytest.mark.parametrize(
    ("fields", "dtype"),
    [
        ({"dtype": "torch.float8_e4m3fn"}, "bf16"),
        ({"dtype": "int8"}, "int32"),
        ({"dtype": "int8", "b_scale": "column"}, "bf16"),
        ({"dtype": "bf16", "out_dtype": "float32"}, "fp32"),
    ],
)
def test_the_result_type(fields, dtype):
    assert parse_problem(GEMM | fields).output.dtype == dtype


def test_operands_come_in_order_and_scales_lie_as_their_operand_does():
    fields = FP8 | {"a_scale": "block", "b_scale": "block", "b_dtype": "fp8_e5m2", "bias": True, "beta": 1}
    assert list(described(fields | {"trans_b": True, "batch": 2, "stride_b": 0}).items()) == [
        ("a", ("fp8_e4m3", (2, 5, 200), (1000, 200, 1))),
        ("b", ("fp8_e5m2", (2, 200, 300), (0, 1, 200))),
        ("a_scale", ("fp32", (2, 5, 2), (10, 2, 1))),
        ("b_scale", ("fp32", (2, 2, 3), (0, 1, 2))),
        ("bias", ("bf16", (300,), (1,))),
        ("addend", ("bf16", (2, 5, 300), (1500, 300, 1))),
        ("out", ("bf16", (2, 5, 300), (1500, 300, 1))),
    ]


def test_4_bit_weights_count_bytes_and_their_zero_points_lie_as_their_scales_do():
    operands = described(INT4 | {"trans_b": True, "group_size": 64, "b_zero": True})
    assert list(operands.items())[1:4] == [
        ("b", ("int4", (1, 128, 300), (38400, 1, 128))),
        ("b_scale", ("bf16", (1, 4, 300), (1200, 1, 4))),
        ("b_zero", ("uint8", (1, 4, 300), (1200, 1, 4))),
    ]
    assert described(INT4 | {"b_dtype": "mxfp4"})["b_scale"] == ("e8m0", (1, 8, 300), (2400, 300, 1))


def test_quantized_weights_are_an_extension_of_their_own_and_the_usual_group_size_is_none():
    plain, spelled = parse_problem(INT4), parse_problem(INT4 | {"group_size": 128})
    assert (spelled.key, spelled.extensions) == (plain.key, {"b_dtype", "b_scale", "weight_only"})


def test_a_gate_doubles_the_weights_their_scales_and_the_bias():
    operands = described(FP8 | {"gated": True, "b_scale": "column", "bias": True})
    shapes = [operands[name][1] for name in ("b", "b_scale", "bias", "out")]
    assert shapes == [(1, 200, 600), (1, 1, 600), (600,), (1, 5, 300)]


@pytest.mark.parametrize(
    ("fields", "field", "accepted"),
    [
        (FP8 | {"b_dtype": "int8"}, "b_dtype", "fp8_e4m3 or fp8_e5m2"),
        (FP8 | {"b_dtype": "fp8_e4m3fnuz"}, "b_dtype", "fp8_e4m3 or fp8_e5m2"),
        (FP8 | {"out_dtype": "fp64"}, "out_dtype", "bf16 or fp16 or fp32"),
        (FP8 | {"out_dtype": "fp8_e4m3"}, "out_dtype", "bf16"),
        (FP8 | {"a_scale": "column"}, "a_scale", "'tensor', 'row' or 'block'"),
        (FP8 | {"gated": True, "b_scale": "block"}, "n", "multiple of 128"),
        (FP8 | {"gated": True, "ldb": 400}, "ldb", "600 elements"),
        (GEMM | {"dtype": "fp16", "out_dtype": "bf16"}, "out_dtype", "fp16 or fp32"),
        (GEMM | {"dtype": "fp16", "a_scale": "row"}, "a_scale", "must be none"),
        (GEMM | {"dtype": "int8", "fast_accumulation": True}, "fast_accumulation", "only to fp8"),
        (GEMM | {"dtype": "int8", "bias": True}, "bias", "set out_dtype to bf16"),
        (GEMM | {"dtype": "int8", "a_scale": "row", "out_dtype": "int32"}, "out_dtype", "scales it must be bf16"),
        (GEMM | {"dtype": "fp16", "b_scale": "column"}, "b_scale", "must be none"),
        (GEMM | {"b_dtype": "int8"}, "b_dtype", "must be fp32"),
        (GEMM | {"dtype": "int4"}, "dtype", "fp16"),
        (INT4 | {"dtype": "int8"}, "b_dtype", "must be int8"),
        (INT4 | {"shape": "5x300x255"}, "k", "must be even"),
        (INT4 | {"shape": "5x300x192"}, "group_size", "divides k"),
        (INT4 | {"group_size": 8}, "group_size", "from 16 to 256"),
        (INT4 | {"group_size": 0}, "group_size", "from 16 to 256"),
        (INT4 | {"b_scale": "column", "group_size": 64}, "group_size", "needs b_scale group"),
        (INT4 | {"b_scale": "none", "b_zero": True}, "b_zero", "and a b_scale"),
        (INT4 | {"b_dtype": "mxfp4", "b_zero": True}, "b_zero", "int4 or int8"),
        (INT4 | {"b_dtype": "mxfp4", "b_scale": "column"}, "b_scale", "must be group"),
        (FP8 | {"b_scale": "group"}, "b_scale", "fp16 or bf16"),
        ({"op": "conv", "shape": "1x4x8x8,4x4x3x3", "dtype": "int8"}, "dtype", "fp16"),
    ],
)
def test_nonsense_names_the_field_and_what_would_do(fields, field, accepted):
    with pytest.raises(HiptuneError, match=accepted) as caught:
        parse_problem(fields)
    assert (caught.value.code, caught.value.field) == ("invalid", field)
