"""On random floats, results repeat bit for bit and keep to their method's bound."""

import numpy as np
import pytest

from hiptune.kernels import registry
from hiptune.kernels.references import reference
from hiptune.model.ops import parse_problem
from hiptune.tuner.tolerance import tolerance
from tests import oracle
from tests.running import FORWARD, MACHINES, REVERSE, device_for, run, strided


def run_on_floats(device, problem, name, wanted):
    """The first config with the wanted values, or with more than 1 where that is None."""
    ((template, space),) = registry.spaces(problem, device.info, [name]).items()
    configs = map(space.config, range(len(space)))
    config = next(c for c in configs if all(c[k] > 1 if v is None else c[k] == v for k, v in wanted.items()))
    numbers = np.random.default_rng(0)
    inputs, memory = run(device, template.program(problem, device.info, config), lambda s: numbers.uniform(-1, 1, s))
    return inputs, strided(memory, problem.output), template.method(config)


def test_a_split_reduction_does_not_depend_on_the_order_of_threads():
    problem = parse_problem({"op": "gemm", "shape": "12x20x9000"})
    machines = (FORWARD, ("cpu", "reverse", *FORWARD[2:]))
    first, second = (
        run_on_floats(device_for(m), problem, "tiled_gemm", {"split_k": None, "bz": 4})[1] for m in machines
    )
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    ("fields", "name", "wanted"),
    [
        ({}, "winograd", {"patch": 2}),
        ({"shape": "8x16x8x8,16x16x5x5", "direction": "backward_weight"}, "winograd", {}),
        ({"shape": "2x24x14x14,8x24x7x7"}, "winograd", {}),
        ({"shape": "8x8x20x20,8x8x9x9", "direction": "backward_weight"}, "winograd", {}),
        ({"dtype": "tf32"}, "warp_mma", {}),
    ],
)
def test_errors_fill_a_fair_part_of_their_bound_and_no_more(machine, fields, name, wanted):
    device, problem = device_for(machine), parse_problem({"op": "conv", "shape": "2x96x12x12,24x96x3x3"} | fields)
    if problem.dtype == "tf32" and device.info.matrix not in (FORWARD[3], REVERSE[3]):
        pytest.skip("needs TF32")
    inputs, result, method = run_on_floats(device, problem, name, wanted)
    size = np.sqrt(oracle.compute(problem, {name: array.astype(float) ** 2 for name, array in inputs.items()}))
    bound = tolerance(problem.dtype, method, reference(problem).terms, integers=False)
    shares = np.abs(result - oracle.compute(problem, inputs)) / (bound.relative * np.maximum(size, bound.least_size))
    assert 0.02 < shares.max() < 0.6


@pytest.mark.parametrize("machine", [MACHINES[0], MACHINES[-1]])
@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh"])
def test_a_smooth_activation_is_within_five_roundoffs_of_any_input(machine, activation):
    sizes = np.concatenate([np.linspace(0, 9, 4000), np.geomspace(1e-30, 3e38, 1000)], dtype=np.float32)
    x = np.concatenate([sizes, -sizes, [np.inf, np.nan]], dtype=np.float32)
    device = device_for(machine)
    problem = parse_problem({"op": "gemm", "m": 1, "n": len(x), "k": 1, "activation": activation})
    program = registry.default_candidate(problem, device.info, ["tiled_gemm"]).program
    result = strided(run(device, program, np.ones, given={"b": x})[1], problem.output).ravel()
    finite = x[:-2].astype(float)
    assert (np.abs(result[:-2] - oracle.ACTIVATIONS[activation](finite)) <= 5 * 2.0**-24 * np.abs(finite)).all()
    np.testing.assert_array_equal(result[-2:], x[-2:])
