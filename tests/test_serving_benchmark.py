"""The serving benchmark's measure of the experts' errors, and its skewed routing."""

import pytest

from hiptune.model.ops import parse_problem
from tests import oracle

torch = pytest.importorskip("torch")
from benchmarks.serving import exact, suite  # noqa: E402

GROUPED = {"op": "grouped_gemm", "shape": "5x9x128x256", "dtype": "bf16", "trans_b": True}
MOE = {"op": "moe", "shape": "5x64x32x6x2", "dtype": "bf16"}


@pytest.mark.parametrize(
    "fields",
    [
        GROUPED,
        GROUPED | {"dtype": "fp8_e4m3", "a_scale": "block", "b_scale": "block"},
        MOE,
        MOE | {"b_dtype": "int4", "b_scale": "group", "group_size": 16},
        MOE | {"b_dtype": "mxfp4", "b_scale": "group"},
    ],
)
def test_the_error_is_that_against_the_numpy_oracle(fields):
    torch.manual_seed(0)
    problem = parse_problem(fields)
    operands = suite.random_operands(problem, "cpu")
    arrays = {name: (it.double() if it.is_floating_point() else it).numpy() for name, it in operands.items()}
    result = torch.from_numpy(oracle.compute(problem, arrays))
    assert exact.error(problem, operands, result) < 4e-3  # the oracle rounds the hidden values
    result[-1, -1] += result.abs().max() / 10
    assert exact.error(problem, operands, result) == pytest.approx(0.1, abs=5e-3)


@pytest.mark.parametrize(("skewed", "share"), [(False, 0.1), (True, 0.5)])
def test_skew_gives_a_tenth_of_the_experts_half_the_tokens(skewed, share):
    torch.manual_seed(0)
    indices = suite.random_operands(parse_problem(MOE | {"shape": "1000x8x8x20x2"}), "cpu", skewed)["indices"]
    offsets = suite.random_operands(parse_problem(GROUPED | {"shape": "20x2000x8x8"}), "cpu", skewed)["offsets"]
    assert (indices[:, 0] != indices[:, 1]).all()
    for counts in (indices.flatten().bincount(), offsets.diff(prepend=offsets.new_zeros(1))):
        assert counts.sum() == 2000
        assert counts.topk(2).values.sum() / 2000 == pytest.approx(share, abs=0.03)
