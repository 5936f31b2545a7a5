"""Corners of the convolution templates that a few random problems seldom reach."""

import numpy as np
import pytest

from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from tests import oracle
from tests.running import FORWARD, device_for, run, strided

TRANSPOSED = {"direction": "backward_data", "bias": True, "beta": 1, "activation": "relu"}
GAPS = TRANSPOSED | {"shape": "2x4x9x8,6x4x2x2", "stride": [3, 4], "dilation": [1, 2], "pad": 1, "pad_end": 0}
CASES = {
    "positions that no tap reaches": ("implicit_gemm", GAPS, {}),
    "the same with channels last": ("implicit_gemm", GAPS | {"layout": "nhwc"}, {}),
    "pixels narrower than a vector": (
        "implicit_gemm",
        TRANSPOSED | {"shape": "2x2x8x8,6x2x2x2", "stride": 2, "layout": "nhwc"},
        {"bx": 2, "tile_n": 8},
    ),
    "weights that a warp passes round": (
        "pointwise",
        {"shape": "2x11x300,7x11x1", "beta": 1},
        {"bx": 32, "outputs": 4},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_result_that_is_also_the_addend_is_exact(case):
    name, fields, wanted = CASES[case]
    device, problem = device_for(FORWARD), parse_problem({"op": "conv"} | fields)
    ((template, space),) = registry.spaces(problem, device.info, [name]).items()
    config = next(it for it in map(space.config, range(len(space))) if wanted.items() <= it.items())
    numbers = np.random.default_rng(0)
    program = template.program(problem, device.info, config)
    inputs, memory = run(device, program, lambda shape: numbers.choice([-2, -1, 1, 2], shape), in_place=True)
    np.testing.assert_array_equal(strided(memory, problem.output), oracle.compute(problem, inputs))
