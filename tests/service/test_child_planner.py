"""The process in which a server plans its fallbacks."""

from contextlib import closing

import psutil
import pytest

from hiptune import HiptuneError
from hiptune.model.ops import parse_problem
from hiptune.service.fallback.child_planner import ChildPlanner
from hiptune.service.fallback.plan_id import PlanId
from hiptune.service.fallback.planner import default, remade
from tests.devices.subjects import eventually, is_running
from tests.service.bare import NVIDIA

DEVICE, PROBLEM = NVIDIA.device, parse_problem({"op": "transform", "shape": "100x8"})


def test_it_gives_the_same_plans_and_errors_and_is_replaced_when_it_dies():
    before = set(psutil.Process().children())
    with closing(ChildPlanner()) as planner:
        plan = planner.run(default, PROBLEM, DEVICE)
        assert plan.id == default(PROBLEM, DEVICE).id
        with pytest.raises(HiptuneError, match="the operands take"):
            planner.run(default, parse_problem({"op": "gemm", "shape": "400000x400000x8"}), DEVICE)
        (child,) = (it for it in set(psutil.Process().children()) - before if "_serve" in it.cmdline()[-1])
        child.kill()
        assert eventually(lambda: not is_running(child.pid) and child.num_threads() == 1)
        assert planner.run(remade, PlanId.decode(plan.id), DEVICE).launches == plan.launches
    assert set(psutil.Process().children()) <= before
