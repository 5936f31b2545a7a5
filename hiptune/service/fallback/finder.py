"""Finds the neighbours from which to plan a problem that has not been tuned, and remembers the plans."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from hiptune.db import neighbours
from hiptune.db.database import Database
from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.service.catalog import Catalog
from hiptune.service.fallback.neighbours import NEIGHBOURS, read_neighbours
from hiptune.service.fallback.plan_id import PlanId
from hiptune.service.fallback.planner import Planner, default, nearest, outdated, remade

CACHED_PLANS = 1024


@dataclass
class _Slot:
    making: threading.Lock = field(default_factory=threading.Lock)
    document: str | None = None  # a `Result` takes several times the memory of its JSON


class Fallbacks:
    """Every method may be called from any thread."""

    def __init__(self, database: Database, catalog: Catalog, planner: Planner) -> None:
        self._planner = planner
        self._database = database
        self._catalog = catalog
        self._slot: Callable[[Hashable], _Slot] = lru_cache(CACHED_PLANS)(lambda _key: _Slot())

    def plan(self, problem: Problem, device: DeviceInfo) -> Result:
        """From the nearest tuned problem that has something to offer, or else the default."""
        with self._database.read() as connection:
            ids = tuple(neighbours.nearest(connection, problem, device.key, NEIGHBOURS))

        def choose() -> Result:
            result = self._choose(problem, device, ids)
            return self._once((result.id, device), lambda: result)  # its source is usually asked for next

        return self._once((problem.key, device, ids), choose)

    def result(self, result_id: str) -> Result | None:
        """The plan that an id spells out, or None if it is not the id of one."""
        plan_id = PlanId.decode(result_id)
        device = self._catalog.devices().get(plan_id.device_key) if plan_id else None
        if plan_id is None or device is None:
            return None
        return self._once((result_id, device), lambda: self._planner.run(remade, plan_id, device))

    def source(self, result: Result) -> str:
        """Of a plan that one of the other methods gave, whose config has thus been checked."""
        device = self._catalog.select(result.device.key)
        source = registry.templates()[result.template].program(result.problem, device, result.config).source
        if hashlib.sha256(source.encode()).hexdigest() != result.source_sha256:
            raise outdated()
        return source

    def _once(self, key: Hashable, make: Callable[[], Result]) -> Result:
        slot = self._slot(key)
        with slot.making:  # those who ask together wait for one answer
            slot.document = slot.document or make().model_dump_json()
        return Result.model_validate_json(slot.document)

    def _choose(self, problem: Problem, device: DeviceInfo, ids: Sequence[str]) -> Result:
        with self._database.read() as connection:
            near = read_neighbours(connection, self._catalog, ids, device)
        for neighbour in near:
            if result := self._planner.run(nearest, problem, device, neighbour):
                return result
        return self._planner.run(default, problem, device)
