"""A planner in a process of its own, because planning holds the GIL for longer than many look-ups take."""

import threading
from typing import Any

from hiptune.devices.child import Child, ChildError
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.model.task import Neighbour
from hiptune.service.fallback.plan_id import PlanId
from hiptune.service.fallback.planner import Planner
from hiptune.service.workers.memory import return_freed_memory

_TIMEOUT_SECONDS = 120.0


class ChildPlanner(Planner):
    """The process starts with the first plan, and again if it has died. Threads take turns."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._child: Child | None = None

    def nearest(self, problem: Problem, device: DeviceInfo, neighbour: Neighbour) -> Result | None:
        result: Result | None = self._call("nearest", problem, device, neighbour)
        return result

    def default(self, problem: Problem, device: DeviceInfo) -> Result:
        result: Result = self._call("default", problem, device)
        return result

    def remade(self, plan_id: PlanId, device: DeviceInfo) -> Result:
        result: Result = self._call("remade", plan_id, device)
        return result

    def close(self) -> None:
        if self._child:
            self._child.close()

    def _call(self, method: str, *arguments: object) -> Any:
        with self._turn:
            if self._child is None or not self._child.alive:
                self.close()
                self._child = Child(f"{__name__}:{Host.__name__}")
            try:
                return self._child.call("plan", method, *arguments, timeout=_TIMEOUT_SECONDS)
            except ChildError as error:
                raise HiptuneError(f"The plan was lost: {error}", "internal") from None


class Host:
    """The child's side."""

    def plan(self, method: str, *arguments: object) -> object:
        try:
            return getattr(Planner(), method)(*arguments)
        finally:
            return_freed_memory()
