"""Random valid configs on random ragged problems agree with NumPy. HIPTUNE_TEST_EXAMPLES sets how many of each."""

import os
from random import Random

import numpy as np
import pytest

from hiptune.kernels import registry
from hiptune.tuner.limits import violation
from tests import oracle
from tests.problems import FAMILIES, HOPPER_FAMILIES, MATRIX_FAMILIES
from tests.running import GPU, HOPPER_DOUBLE, MACHINES, device_for, hopper_for, poisoned, run, strided

EXAMPLES = int(os.environ.get("HIPTUNE_TEST_EXAMPLES", "6"))
ROUNDING = {"fp64": 2.0**-52, "fp32": 2.0**-23, "tf32": 2.0**-23, "fp16": 2.0**-10, "bf16": 2.0**-7}
RDNA = [
    pytest.param(("cpu", "reverse", 32, "wmma11"), id="gfx11"),
    pytest.param(("cpu", "forward", 32, "wmma12"), id="gfx12"),
]
HOPPERS = [pytest.param(HOPPER_DOUBLE, id="double"), pytest.param(GPU, id="gpu", marks=pytest.mark.gpu("cuda"))]


def seeded(*groups):
    """Each group of machines takes every seed once. Those of one group run nearly the same code, so they take turns."""
    turns = ((group[seed % len(group)], seed) for group in groups for seed in range(EXAMPLES))
    cases = [pytest.param(*it.values, seed, id=f"{it.id}-{seed}", marks=it.marks) for it, seed in turns]
    return pytest.mark.parametrize(("machine", "seed"), cases)


on_every_matrix_unit = seeded(*([machine] for machine in MACHINES), RDNA)


@pytest.mark.parametrize("family", FAMILIES)
@seeded(MACHINES[:2], MACHINES[2:])
def test_multiply_add_templates(machine, family, seed):
    check_a_random_config(device_for(machine), *FAMILIES[family], f"{family} {seed}")


@pytest.mark.parametrize("family", MATRIX_FAMILIES)
@on_every_matrix_unit
def test_matrix_templates(machine, family, seed):
    device = device_for(machine)
    if device.info.matrix == "none":
        pytest.skip("needs matrix instructions")
    check_a_random_config(device, *MATRIX_FAMILIES[family], f"{family} {device.info.matrix} {seed}")


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("family", HOPPER_FAMILIES)
@pytest.mark.parametrize("machine", HOPPERS)
def test_the_hopper_template(machine, family, seed):
    check_a_random_config(hopper_for(machine), *HOPPER_FAMILIES[family], f"{family} {seed}")


def check_a_random_config(device, name, draw, seed):
    template, random = registry.templates()[name], Random(seed)
    served = (problem for problem in (draw(random) for _ in range(200)) if template.is_offered(problem, device.info))
    problem, space = next((p, space) for p in served if len(space := template.space(p, device.info)))
    config = space.config(random.randrange(len(space)))
    print(problem.model_dump_json(), config)
    program = template.program(problem, device.info, config)
    assert violation(program.plan, device.info) is None

    numbers = np.random.default_rng(random.getrandbits(32))
    in_place = getattr(problem, "beta", 0) != 0 and random.random() < 0.5
    inputs, memory = run(device, program, lambda shape: numbers.choice([-2, -1, 1, 2], shape), in_place)

    # The sums of these integers are exact, so one wrong term is an error of at least 0.3.
    expected, result = oracle.compute(problem, inputs), strided(memory, problem.output)
    slack = 2e-3 if template.name == "winograd" else 1e-12 if problem.dtype == "fp64" else 2e-5
    np.testing.assert_allclose(result.astype(np.float64), expected, rtol=ROUNDING[problem.dtype], atol=slack)
    result[...] = poisoned(problem.output)[0]
    assert np.isnan(memory.astype(np.float64)).all(), "a gap in the output was written"
