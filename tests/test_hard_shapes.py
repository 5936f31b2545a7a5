"""Shapes that broke other libraries. The small ones run; all have their plans checked for real GPUs."""

import re
from contextlib import closing
from random import Random

import numpy as np
import pytest

from hiptune.devices.targets import describe
from hiptune.kernels import registry
from hiptune.kernels.registry import Candidate
from hiptune.model.task import Budget, Options, Task
from hiptune.tuner.admission import admit
from hiptune.tuner.check import stored_candidate
from hiptune.tuner.limits import violation
from hiptune.tuner.tuner import Tuner
from hiptune.tuner.verifier import Verifier
from hiptune.tuner.verifier_source import verifier_source
from tests import oracle
from tests.problems import listed
from tests.running import FORWARD, GPU, compiled, device_for, run, strided

ARCHITECTURES = ["gfx90a", "gfx1100", "sm_90"]
ROUNDING = {"fp32": 2.0**-23, "fp16": 2.0**-10, "bf16": 2.0**-7}
SMALL_FLOPS = 5e9
RANDOM_CONFIGS = 6
TWO_TRIALS = Options(budget=Budget(trials=2))

PROBLEMS = listed("hard-shapes.jsonl")
ALL = [pytest.param(problem, id=f"line{line}") for line, problem in enumerate(PROBLEMS, start=1)]
SMALL = [case for case in ALL if case.values[0].flops < SMALL_FLOPS and case.values[0].traffic_bytes < 2**29]
SLOW = [case for case in SMALL if case.values[0].flops > 2e8]  # on a CPU


def span(problem):
    return max(operand.span for operand in problem.operands)


def sampled_programs(problem, device):
    """Of each template: the default, the last config, some at random, and each parameter's extremes."""
    for template, space in registry.spaces(problem, device).items():
        chosen = {0, len(space) - 1, *space.values.argmin(axis=0), *space.values.argmax(axis=0)}
        chosen |= set(Random(0).choices(range(len(space)), k=RANDOM_CONFIGS))
        for config in map(space.config, sorted(chosen)):
            yield f"{template.name} {config}", template.program(problem, device, config)


@pytest.fixture(scope="module")
def device(request):
    return device_for(request.param)


@pytest.fixture(scope="module")
def tuner(device):
    with closing(Tuner(device.info)) as tuner:
        yield tuner


def test_the_list_has_shapes_on_both_sides_of_each_limit():
    assert len(SMALL) >= 10
    assert min(map(span, PROBLEMS)) < 2**31 < max(map(span, PROBLEMS))
    assert max(problem.output.shape[0] for problem in PROBLEMS) > 65_535


@pytest.mark.parametrize(
    ("device", "problem"),
    [
        *(pytest.param(FORWARD, *it.values, id=it.id) for it in SMALL if it not in SLOW),
        *(pytest.param(GPU, *it.values, id=f"gpu-{it.id}", marks=pytest.mark.gpu) for it in SMALL),
    ],
    indirect=["device"],
    scope="module",
)
def test_a_small_one_tunes_and_agrees_with_numpy(device, tuner, problem):
    admit(problem, TWO_TRIALS, device.info)
    report = tuner.tune(Task(problem=problem, options=TWO_TRIALS))
    assert [trial.detail or trial.outcome for trial in report.trials] == ["ok", "ok"]
    check_against_numpy(device, problem, stored_candidate(report.answer.result, report.answer.source))


@pytest.mark.parametrize("problem", SLOW)
@pytest.mark.slow
def test_a_slow_one_passes_a_trials_check_and_agrees_with_numpy(problem):
    """A whole search would run it over a dozen times. The verifier judges one config, and NumPy the next."""
    device = device_for(FORWARD)
    admit(problem, TWO_TRIALS, device.info)
    spaces = registry.spaces(problem, device.info).items()
    picks = [(template, space.config(index)) for index in (0, 1) for template, space in spaces][:2]
    first, second = (Candidate(it, config, it.program(problem, device.info, config)) for it, config in picks)
    plan, method = first.program.plan, first.template.method(first.config)
    with (
        closing(Verifier(device, problem, compiled(device.info, verifier_source(problem)))) as verifier,
        closing(device.load(compiled(device.info, first.program.source))) as module,
    ):

        def launch_all(buffers):
            for launch in plan.launches:
                module.launcher(launch)(buffers, device.stream)

        verifier.check(launch_all, plan.workspace_bytes, method, integers=True)
    check_against_numpy(device, problem, second)


def check_against_numpy(device, problem, candidate):
    program, numbers = candidate.program, np.random.default_rng(0)
    inputs, memory = run(device, program, lambda shape: numbers.choice(np.int8([-2, -1, 1, 2]), shape))
    # The sums of these integers are exact, so one wrong term is an error of at least 1.
    np.testing.assert_allclose(
        strided(memory, problem.output).astype(np.float64),
        oracle.compute(problem, inputs),
        rtol=ROUNDING[problem.dtype],
        atol=2e-3 if candidate.template.name == "winograd" else 0,
    )


@pytest.mark.parametrize("problem", ALL)
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.slow
def test_plans_keep_to_grid_limits_and_offsets_are_wide_only_where_needed(arch, problem):
    device = describe(arch)
    for name, program in sampled_programs(problem, device):
        assert violation(program.plan, device) is None, name
        [index] = re.findall(r"^using Index = (.+);$", program.source, re.MULTILINE)
        elements = max(span(problem), program.plan.workspace_bytes // problem.dtype.size)
        # Between the two, a last tile's lanes or an index with no operand of its own may need the width.
        if elements >= 2**31:
            assert index == "long long", name
        elif elements < 2**30:
            assert index == "int", name
