"""A range's plan is verified with fewer tokens than its most."""

import numpy as np
import pytest

from hiptune.kernels.planning.geometry import launch
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Plan, Rule, ScalarArg
from hiptune.tuner.rig import Runnable
from hiptune.tuner.sandbox import Failure, Sandbox
from hiptune.tuner.verifier_source import verifier_source
from tests.running import FORWARD, compiled, device_for

PROBLEM = parse_problem({"op": "gemm", "m_min": 2, "m": 12, "n": 8, "k": 4, "beta": 1})
SOURCE = """
extern "C" __global__ void rows(const float* a, float* b, float* addend, float* out, long long m, long long fault) {
    for (int row = 4 * blockIdx.x; row < 4 * blockIdx.x + 4; ++row) {
        if (fault == 1) (void)*(volatile float*)(a + 4 * row);
        if (fault == 2 && row >= m) out[8 * row] = 0;
        if (row >= (fault == 3 ? m / 2 * 2 : fault == 4 && m == 2 ? 1 : m)) continue;
        for (int n = 0; n < 8; ++n) {
            if (fault == 5 && m < 12) out[8 * row + n] = 0;
            float sum = addend[8 * row + n];
            for (int k = 0; k < 4; ++k) sum += a[4 * row + k] * b[8 * k + n];
            out[8 * row + n] = sum;
        }
    }
}
"""


@pytest.fixture(scope="module")
def sandbox():
    device = device_for(FORWARD).info
    sandbox = Sandbox(device)
    sandbox.load(PROBLEM, compiled(device, verifier_source(PROBLEM)))
    yield sandbox
    sandbox.close()


def runnable(fault):
    device = device_for(FORWARD).info
    args = ["a", "b", "addend", "out", ScalarArg(value=12, by_m=Rule()), np.int64(fault)]
    rows = launch(device, "rows", 3, (1,), args).model_copy(update={"by_m": Rule(per=4)})
    return Runnable([compiled(device, SOURCE)], Plan(format=2, operands=PROBLEM.operands, launches=(rows,)), "direct")


def test_a_sound_plan_passes_and_is_timed_at_any_count(sandbox):
    assert sandbox.trial(runnable(0), None) > 0
    sandbox.confirm(runnable(0))
    survey = sandbox.survey([runnable(0)] * 2, [3, 12], 10.0)
    assert {m: len(samples) for m, samples in survey.items()} == {3: 2, 12: 2}


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (2, "with 7 tokens, it wrote .* past the call's own rows"),
        (3, "with 7 tokens, the element .* was never written"),
        (4, "with 2 tokens, the element .* was never written"),
        (5, "when out was the addend"),
        (1, "SIGSEGV"),  # a read whose value reaches nothing
    ],
)
def test_a_fault_that_only_fewer_tokens_meet_shows(sandbox, fault, complaint):
    with pytest.raises(Failure, match=complaint):
        sandbox.verify(runnable(fault), integers=True)
