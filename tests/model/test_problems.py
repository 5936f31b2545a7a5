import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hiptune import HiptuneError
from hiptune.model.ops import PROBLEM_TYPES, parse_problem

GEMM = {"op": "gemm", "shape": "64x32x16"}
CONV = {"op": "conv", "shape": "2x4x9x9,6x4x3x3"}
IM2COL = {"op": "im2col", "shape": "2x4x9x9,3x3"}
TRANSFORM = {"op": "transform", "shape": "5x8"}


# Stored results are found by these keys. A change here orphans every database in the field.
@pytest.mark.parametrize(
    ("fields", "key"),
    [
        (GEMM, "5e67fe9dbeb3bba9ad79945ad7d4b160"),
        (
            GEMM | {"dtype": "bf16", "batch": 3, "trans_b": True, "beta": 1, "activation": "gelu"},
            "b76bd982103202b64cd553120476cf73",
        ),
        (CONV, "00b1e5f7a7b3904f6fa18f47d2e8e977"),
        (
            CONV | {"layout": "nhwc", "stride": [2, 1], "pad": 1, "direction": "backward_data"},
            "d6b96b0eb84c8dc429b8df6e2fa71b9f",
        ),
        (IM2COL | {"groups": 2}, "4a8f65a599bba1fa346bb0eb15d6a2d7"),
        (TRANSFORM, "f44eca225369377bb2ab4830273a69f7"),
    ],
)
def test_keys_never_change(fields, key):
    assert parse_problem(fields).key == key


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (GEMM, {"op": "GEMM", "m": "64", "n": 32, "k": 16, "dtype": "Float32"}),
        (GEMM, GEMM | {"shape": "1X64X32X16", "lda": 16, "ldc": 32, "alpha": 1, "beta": -0.0, "bias": None}),
        (GEMM, GEMM | {"stride_a": 0, "stride_c": 99999}),
        (GEMM | {"dtype": "fp16"}, GEMM | {"dtype": "torch.float16"}),
        (GEMM | {"dtype": "fp16"}, GEMM | {"dtype": "half"}),
        (GEMM | {"trans_a": True}, GEMM | {"trans_a": "true", "lda": 64}),
        (GEMM | {"shape": "1x32x16"}, GEMM | {"shape": "1x32x16", "lda": 100, "ldc": 200}),
        (CONV, {"op": "conv", "n": 2, "c": 4, "k": 6, "input": [9, 9], "filter": "3x3", "stride": [1, 1]}),
        (CONV | {"pad": 2}, CONV | {"pad": "2x2"}),
        (CONV | {"pad": 2}, CONV | {"pad": 2, "pad_end": [2, 2]}),
        (CONV | {"pad_end": 1}, CONV | {"pad_end": "1x1"}),
        (CONV | {"layout": "nhwc"}, CONV | {"layout": "NDHWC"}),
        (CONV | {"shape": "2x4x9x9,6x4x1x3"}, CONV | {"shape": "2x4x9x9,6x4x1x3", "dilation": [5, 1]}),
        (CONV | {"shape": "2x4x9,6x2x3"}, CONV | {"shape": "2x4x9,6x2x3", "groups": 2}),
        (TRANSFORM, {"op": "transform", "batch": 5, "k": 8, "dtype": "double"}),
    ],
)
def test_spellings_of_one_problem_share_a_key(one, other):
    assert parse_problem(one).key == parse_problem(other).key


def test_every_field_that_matters_changes_the_key():
    gemm = [{"dtype": "tf32"}, {"batch": 2}, {"trans_a": True}, {"trans_b": True}, {"lda": 20}, {"ldb": 40}]
    gemm += [{"ldc": 40}, {"alpha": 2}, {"beta": 1}, {"bias": True}, {"activation": "relu"}]
    gemm += [{"batch": 2, "stride_a": 0}, {"batch": 2, "stride_b": 0}, {"batch": 2, "stride_c": 4096}]
    conv = [{"stride": 2}, {"stride": [2, 1]}, {"pad": 1}, {"pad_end": 1}, {"dilation": 2}, {"layout": "nhwc"}]
    conv += [{"mode": "convolution"}, {"direction": "backward_weight"}, {"input_batch_stride": 0}]
    problems = [GEMM, CONV, IM2COL, TRANSFORM, *(GEMM | it for it in gemm), *(CONV | it for it in conv)]
    assert len({parse_problem(fields).key for fields in problems}) == len(problems)


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({}, "op", "gemm, conv, im2col, transform"),
        ({"op": ["gemm"]}, "op", "must be one of"),
        ({"op": "gemm", "m": 4, "n": 4}, "k", "required"),
        ({"op": "gemm", "m": 0, "n": 4, "k": 4}, "m", "greater than or equal to 1"),
        ({"op": "gemm", "m": 4, "n": -4, "k": 4}, "n", "greater than or equal to 1"),
        ({"op": "gemm", "m": True, "n": 4, "k": 4}, "m", "number"),
        ({"op": "gemm", "m": 4.5, "n": 4, "k": 4}, "m", "integer"),
        (GEMM | {"dtype": "int16"}, "dtype", "fp32"),
        (GEMM | {"pad": 1}, "pad", "unknown field"),
        (GEMM | {"shape": "64x32"}, "shape", "MxNxK"),
        (GEMM | {"shape": "64x0x32"}, "shape", "from 1"),
        (GEMM | {"shape": [64, 32, 16]}, "shape", "string"),
        (GEMM | {"shape": "2000000x2000000x1"}, "shape", "memory"),
        (GEMM | {"m": 65}, "m", "contradicts"),
        (GEMM | {"lda": 15}, "lda", "less than"),
        (GEMM | {"lda": -1}, "lda", "greater than or equal to 0"),
        (GEMM | {"batch": 2, "stride_c": 100}, "stride_c", "overlap"),
        (GEMM | {"alpha": float("nan")}, "alpha", "finite"),
        (GEMM | {"activation": "tanh"}, "activation", "relu"),
        (CONV | {"shape": "2x4x2x9,6x4x3x3"}, "filter", "larger than the padded input"),
        (CONV | {"dilation": 5}, "filter", "larger than the padded input"),
        (CONV | {"shape": "2x4x9x9,6x3x3x3"}, "shape", "do not divide"),
        (CONV | {"shape": "2x4x9x9,5x2x3x3"}, "groups", "does not divide the 5 output"),
        (CONV | {"shape": "2x4x9x9"}, "shape", "NxCxHxW,KxCxRxS"),
        (CONV | {"stride": [1, 1, 1]}, "stride", "3 values"),
        (CONV | {"stride": 0}, "stride", "greater than or equal to 1"),
        (CONV | {"pad": -1}, "pad", "greater than or equal to 0"),
        (CONV | {"output_batch_stride": 0}, "output_batch_stride", "overlap"),
        (CONV | {"direction": "backward_weight", "bias": True}, "bias", "not backward_weight"),
        (CONV | {"pad_end": [0, 1, 1]}, "pad_end", "has 3 values"),
        (CONV | {"pad_end": -1}, "pad_end", "greater than or equal to 0"),
        (IM2COL | {"groups": 3}, "groups", "does not divide the 4 input"),
        (IM2COL | {"k": 4}, "k", "unknown field"),
        (TRANSFORM | {"shape": "8"}, "shape", "BxK"),
    ],
)
def test_errors_name_the_field_and_the_cause(fields, field, cause):
    with pytest.raises(HiptuneError, match=f"^{field}: .*{cause}") as caught:
        parse_problem(fields)
    assert (caught.value.code, caught.value.field) == ("invalid", field)


extents = st.integers(1, 5)
dtypes = st.sampled_from(["fp32", "fp64", "fp16", "bf16", "tf32"])
epilogues = {"alpha": st.floats(-9, 9), "beta": st.floats(-9, 9), "bias": st.booleans()}
gemms = st.fixed_dictionaries(
    {"op": st.just("gemm"), "m": extents, "n": extents, "k": extents},
    optional={"dtype": dtypes, "batch": extents, "trans_a": st.booleans(), "trans_b": st.booleans()}
    | dict.fromkeys(["lda", "ldb", "ldc"], st.integers(5, 8))
    | dict.fromkeys(["stride_a", "stride_b"], st.integers(0, 50))
    | {"stride_c": st.integers(40, 50)}
    | epilogues,
)


@st.composite
def windows(draw):
    def per_axis(low, high):
        return st.lists(st.integers(low, high), min_size=rank, max_size=rank)

    rank, groups = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    fields = {"n": draw(extents), "c": groups * draw(extents), "groups": groups, "dtype": draw(dtypes)}
    fields |= {name: draw(per_axis(1, 3)) for name in ("filter", "stride", "dilation")}
    fields |= {"pad": draw(per_axis(0, 2)), "layout": draw(st.sampled_from(["nchw", "nhwc"]))}
    axes = zip(fields["filter"], fields["dilation"], draw(per_axis(1, 4)), strict=True)
    fields["input"] = [dilation * (taps - 1) + spare for taps, dilation, spare in axes]
    if draw(st.booleans()):
        return fields | {"op": "im2col"}
    direction = draw(st.sampled_from(["forward", "backward_data", "backward_weight"]))
    return fields | {"op": "conv", "k": groups * draw(extents), "direction": direction}


transforms = st.fixed_dictionaries({"op": st.just("transform"), "k": extents, "batch": extents})


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(gemms | windows() | transforms)
def test_an_echoed_problem_is_a_request_for_itself(fields):
    problem = parse_problem(fields)
    echo = json.loads(problem.model_dump_json())
    query = {name: "x".join(map(str, it)) if isinstance(it, list) else str(it) for name, it in echo.items()}
    assert parse_problem(echo) == parse_problem(query) == parse_problem(problem) == problem
    assert parse_problem(echo).key == problem.key


names = st.sampled_from(sorted({"shape"}.union(*(kind.model_fields for kind in PROBLEM_TYPES.values()))))
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789x,-. e²", max_size=12)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([GEMM, CONV, IM2COL, TRANSFORM]),
    st.dictionaries(names, scalars | st.lists(scalars) | st.dictionaries(names, scalars), max_size=2),
)
def test_any_values_give_a_problem_or_name_a_field(valid, changes):
    try:
        outcome = parse_problem(valid | changes).key
    except HiptuneError as error:
        outcome = error.field
    assert outcome
