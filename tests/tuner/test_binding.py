"""Launches that bind are verified like the rest, but run once for each set of weights."""

import numpy as np
import pytest

from hiptune.kernels.planning.geometry import launch
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Plan
from hiptune.tuner.judge import WrongResult
from hiptune.tuner.rig import Rig, Runnable
from hiptune.tuner.verifier_source import verifier_source
from tests.running import FORWARD, compiled, device_for

PROBLEM = parse_problem({"op": "gemm", "shape": "3x8x4", "constant_weights": True})
SOURCE = """
extern "C" __global__ void turn(const float* b, float* packed, long long fault) {
    for (int i = 0; i < 32 - (fault == 1); ++i) packed[i] = b[i % 4 * 8 + i / 4];
    if (fault == 2) packed[32] = 0;
    if (fault == 3) const_cast<float*>(b)[0] += 1;
}
extern "C" __global__ void multiply(const float* a, float* packed, float* out, long long fault) {
    for (int i = 0; i < 24; ++i) {
        out[i] = 0;
        for (int k = 0; k < 4; ++k) out[i] += a[i / 8 * 4 + k] * packed[i % 8 * 4 + k];
    }
    if (fault == 4) packed[5] += 1;
}
"""


@pytest.fixture(scope="module")
def rig():
    rig = Rig("cpu", 0)
    rig.prepare(PROBLEM, compiled(device_for(FORWARD).info, verifier_source(PROBLEM)))
    yield rig
    rig.release()


def runnable(fault):
    device = device_for(FORWARD).info
    turn, multiply = (
        launch(device, kernel, 1, (1,), [*buffers, np.int64(fault)])
        for kernel, buffers in (("turn", ["b", "packed"]), ("multiply", ["a", "packed", "out"]))
    )
    launches = (turn.model_copy(update={"binds": True}), multiply)
    plan = Plan(format=2, operands=PROBLEM.operands, launches=launches, packed_bytes=128)
    return Runnable([compiled(device, SOURCE)] * 2, plan, "direct")


def test_a_sound_plan_passes_every_check(rig):
    assert rig.trial(runnable(0), None) > 0
    for integers in (True, False):
        rig.verify(runnable(0), integers)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (1, "offset .* is nan|never written"),
        (2, "past the end of the packed weights"),
        (3, "wrote to an input"),
        (4, "on a later launch"),  # which it would not be if each call packed again
    ],
)
def test_a_fault_in_binding_or_a_call_that_spoils_the_packed_weights_shows(rig, fault, complaint):
    with pytest.raises(WrongResult, match=complaint):
        rig.verify(runnable(fault), integers=True)
