"""Random valid configs on random ragged problems agree with NumPy. HIPTUNE_TEST_EXAMPLES sets how many of each."""

import os
from random import Random

import numpy as np
import pytest

from hiptune.kernels import registry
from hiptune.tuner.limits import violation
from tests import oracle
from tests.problems import FAMILIES
from tests.running import MACHINES, device_for, poisoned, run, strided

EXAMPLES = int(os.environ.get("HIPTUNE_TEST_EXAMPLES", "12"))
ROUNDING = {"fp64": 2.0**-52, "fp32": 2.0**-23, "fp16": 2.0**-10, "bf16": 2.0**-7}


def served_problem(family, random, info):
    name, draw = FAMILIES[family]
    template = registry.templates()[name]
    return template, next(p for p in iter(lambda: draw(random), None) if template.serves(p, info))


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("machine", MACHINES)
def test_a_random_config_agrees_with_numpy(machine, family, seed):
    device, random = device_for(machine), Random(f"{family} {seed}")
    template, problem = served_problem(family, random, device.info)
    space = template.space(problem, device.info)
    config = space.config(random.randrange(len(space)))
    print(problem.model_dump_json(), config)
    program = template.program(problem, device.info, config)
    assert violation(program.plan, device.info) is None

    numbers = np.random.default_rng(seed)
    in_place = getattr(problem, "beta", 0) != 0 and random.random() < 0.5
    inputs, memory = run(device, program, lambda shape: numbers.choice([-2, -1, 1, 2], shape), in_place)

    # The sums of these integers are exact, so one wrong term is an error of at least 0.3.
    expected, result = oracle.compute(problem, inputs), strided(memory, problem.output)
    slack = 2e-3 if template.name == "winograd" else 1e-12 if problem.dtype == "fp64" else 2e-5
    np.testing.assert_allclose(result.astype(np.float64), expected, rtol=ROUNDING[problem.dtype], atol=slack)
    result[...] = poisoned(problem.output)[0]
    assert np.isnan(memory.astype(np.float64)).all(), "a gap in the output was written"
