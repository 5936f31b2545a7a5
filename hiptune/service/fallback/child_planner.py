"""A planner in a process of its own, because planning holds the GIL for longer than many look-ups take."""

import threading
from collections.abc import Callable
from typing import Any

from hiptune.devices.child import Child, ChildError
from hiptune.model.errors import HiptuneError
from hiptune.service.fallback.planner import Planner
from hiptune.service.workers.memory import return_freed_memory

_TIMEOUT_SECONDS = 120.0


class ChildPlanner(Planner):
    """The process starts with the first plan, and again if it has died. Threads take turns."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._child: Child | None = None

    def close(self) -> None:
        if self._child:
            self._child.close()

    def run(self, function: Callable[..., Any], *arguments: object) -> Any:
        with self._turn:
            if self._child is None or not self._child.alive:
                self.close()
                self._child = Child(f"{__name__}:{Host.__name__}")
            try:
                return self._child.call("run", function, *arguments, timeout=_TIMEOUT_SECONDS)
            except ChildError as error:
                raise HiptuneError(f"The plan was lost: {error}", "internal") from None


class Host:
    """The child's side."""

    def run(self, function: Callable[..., object], *arguments: object) -> object:
        try:
            return function(*arguments)
        finally:
            return_freed_memory()
