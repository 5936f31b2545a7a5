"""Finds the neighbours from which to plan a problem that has not been tuned, and remembers the plans."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from hiptune.db import neighbours
from hiptune.db.database import Database
from hiptune.kernels import registry
from hiptune.model.device import DeviceInfo
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.service.catalog import Catalog
from hiptune.service.fallback.neighbours import NEIGHBOURS, read_neighbour
from hiptune.service.fallback.plan_id import PlanId
from hiptune.service.fallback.planner import Planner, outdated

CACHED_PLANS = 1024


class Planned(NamedTuple):
    match: str
    document: str  # a `Result` takes several times the memory of its JSON


class _Latest(NamedTuple):
    planned: Planned
    surroundings: neighbours.Surroundings
    digest: bytes  # theirs, just before the plan was chosen


@dataclass
class _Slot:
    making: threading.Lock = field(default_factory=threading.Lock)
    planned: Planned | None = None
    latest: _Latest | None = None


class Fallbacks:
    """Every method may be called from any thread, but only `known` on the event loop."""

    def __init__(self, database: Database, catalog: Catalog, planner: Planner) -> None:
        self._planner = planner
        self._database = database
        self._catalog = catalog
        self._slot: Callable[[Hashable], _Slot] = lru_cache(CACHED_PLANS)(lambda _key: _Slot())

    def known(self, problem_key: str, device: DeviceInfo) -> Planned | None:
        """What `plan` last gave, unless a result has since been stored nearby, by whichever process."""
        latest = self._slot((problem_key, device)).latest
        return latest.planned if latest and latest.surroundings.digest(self._database) == latest.digest else None

    def plan(self, problem: Problem, device: DeviceInfo) -> Planned:
        """From the nearest tuned problem that has something to offer, or else the default."""
        key = problem.key
        if planned := self.known(key, device):
            return planned
        surroundings = neighbours.Surroundings(problem, device.key)
        digest = surroundings.digest(self._database)
        with self._database.read() as connection:
            ids = tuple(neighbours.nearest(connection, problem, device.key, NEIGHBOURS))

        def choose() -> Planned:
            result = self._choose(problem, device, ids)
            return self._once((result.id, device), lambda: _planned(result))

        planned = self._once((key, device, ids), choose)
        self._slot((key, device)).latest = _Latest(planned, surroundings, digest)
        return planned

    def result(self, result_id: str) -> Result | None:
        """The plan that an id spells out, or None if it is not the id of one."""
        plan_id = PlanId.decode(result_id)
        device = self._catalog.devices().get(plan_id.device_key) if plan_id else None
        if plan_id is None or device is None:
            return None
        planned = self._once((result_id, device), lambda: _planned(self._planner.remade(plan_id, device)))
        return Result.model_validate_json(planned.document)

    def source(self, result: Result) -> str:
        """Of a plan that one of the other methods gave, whose config has thus been checked."""
        device = self._catalog.select(result.device.key)
        source = registry.templates()[result.template].program(result.problem, device, result.config).source
        if hashlib.sha256(source.encode()).hexdigest() != result.source_sha256:
            raise outdated()
        return source

    def _once(self, key: Hashable, make: Callable[[], Planned]) -> Planned:
        slot = self._slot(key)
        with slot.making:  # those who ask together wait for one answer
            slot.planned = slot.planned or make()
            return slot.planned

    def _choose(self, problem: Problem, device: DeviceInfo, ids: Sequence[str]) -> Result:
        for result_id in ids:
            with self._database.read() as connection:
                neighbour = read_neighbour(connection, self._catalog, result_id, device)
            if result := self._planner.nearest(problem, device, neighbour):
                return result
        return self._planner.default(problem, device)


def _planned(result: Result) -> Planned:
    return Planned(result.match, result.model_dump_json())
