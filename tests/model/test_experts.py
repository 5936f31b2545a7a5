"""The fields, operands and sizes of `grouped_gemm` and `moe`."""

import pytest

from hiptune import HiptuneError
from hiptune.model.ops import parse_problem

GROUPED = {"op": "grouped_gemm", "shape": "4x50x128x256", "dtype": "bf16"}
MOE = {"op": "moe", "shape": "5x256x128x16x2", "dtype": "bf16"}
INT4 = {"b_dtype": "int4", "b_scale": "group"}


def shapes(fields):
    return {it.name: it.shape for it in parse_problem(fields).operands}


def test_the_operands_of_a_grouped_product():
    fields = GROUPED | {"dtype": "fp8_e4m3", "a_scale": "block", "b_scale": "column", "gated": True, "m_min": 1}
    fields |= {"bias": True, "beta": 1}
    assert list(shapes(fields).items()) == [
        ("a", (50, 256)), ("b", (4, 256, 256)), ("a_scale", (50, 2)), ("b_scale", (4, 1, 256)), ("offsets", (4,)),
        ("bias", (4, 256)), ("addend", (50, 128)), ("out", (50, 128)),
    ]  # fmt: skip
    assert [it.name for it in parse_problem(fields).operands if it.m_axis == 0] == ["a", "a_scale", "addend", "out"]


def test_the_operands_of_a_layer():
    fields = MOE | INT4 | {"b_zero": True, "group_size": 64, "constant_weights": True, "m_min": 1}
    assert list(shapes(fields).items()) == [
        ("x", (5, 256)), ("indices", (5, 2)), ("routing", (5, 2)), ("up", (16, 256, 128)), ("down", (16, 256, 64)),
        ("up_scale", (16, 256, 4)), ("down_scale", (16, 256, 2)), ("up_zero", (16, 256, 4)),
        ("down_zero", (16, 256, 2)), ("out", (5, 256)),
    ]  # fmt: skip
    problem = parse_problem(fields)
    assert problem.constant_operands == tuple(shapes(fields))[3:-1]
    assert [it.name for it in problem.operands if it.m_axis == 0] == ["x", "indices", "routing", "out"]


def test_only_the_weights_that_are_read_count_as_traffic():
    one_token, one_row = parse_problem(MOE | {"shape": "1x256x128x16x2"}), parse_problem(GROUPED | {"shape": "4x1x8x8"})
    assert one_token.traffic_bytes == 2 * (3 * 256 * 128 * 2) + 2 * 256 * 2 + 2 * 2 * 4
    assert one_token.flops == 2 * 2 * 3 * 256 * 128
    assert one_row.traffic_bytes == (8 * 8 + 8 + 8) * 2 + 4 * 4
    many = parse_problem(MOE | {"shape": "999x256x128x16x2"})
    assert many.traffic_bytes == sum(it.span_bytes for it in many.operands)


def test_spellings_share_a_key():
    assert parse_problem(GROUPED | {"ldb": 128, "b_dtype": "bfloat16", "m_min": 50}).key == parse_problem(GROUPED).key
    assert parse_problem(MOE | INT4 | {"group_size": 128, "m_min": 5}).key == parse_problem(MOE | INT4).key


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        (GROUPED | {"batch": 2}, "batch: "),
        (GROUPED | {"stride_c": 0}, "stride_c: "),
        (GROUPED | {"shape": "50x128x256"}, "shape: expected GROUPSxMxNxK"),
        (GROUPED | {"shape": "5000x50x128x256"}, "groups: .* 4096"),
        (GROUPED | {"a_scale": "row"}, "a_scale: must be none"),
        (GROUPED | {"m_min": 1, "trans_a": True}, "m_min: a range needs trans_a false"),
        (MOE | {"dtype": "fp8_e4m3"}, "dtype: .* fp32, fp16, bf16"),
        (MOE | {"dtype": "fp32", "b_dtype": "int4"}, "b_dtype: with dtype fp32"),
        (MOE | {"m_min": 6}, r"m_min: must be at most m \(5\)"),
        (MOE | {"shape": "5x256x128x16x65"}, "top_k: .* 64"),
        (MOE | {"shape": "2000000000x2x2x16x2"}, "m: must be at most 1073741823 with top_k 2"),
        (MOE | INT4 | {"group_size": 256}, r"group_size: .* hidden \(256\) and width \(128\)"),
        (MOE | {"shape": "5x256x7x16x2", "b_dtype": "int4"}, "width: must be even"),
        (MOE | {"shape": "5x256x64x16x2", "b_dtype": "int8", "b_scale": "block"}, "width: must be a multiple of 128"),
        (MOE | {"b_zero": True}, "b_zero: needs"),
        (MOE | {"bias": True}, "bias: "),
    ],
)
def test_a_refusal_names_the_field(fields, complaint):
    with pytest.raises(HiptuneError, match=f"^{complaint}"):
        parse_problem(fields)
