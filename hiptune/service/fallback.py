"""Plans for problems that have not been tuned. Making one takes a fraction of a second, and no GPU."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Literal

from hiptune.db import neighbours
from hiptune.db.database import Database
from hiptune.devices.base import CompileError
from hiptune.devices.child import Child, ChildError
from hiptune.devices.compile_pool import TIMEOUT_SECONDS
from hiptune.kernels import registry
from hiptune.kernels.registry import Candidate
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.plan import Config
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.service.catalog import Catalog
from hiptune.service.neighbours import NEIGHBOURS, read_neighbour
from hiptune.service.plan_id import PlanId, digest_of
from hiptune.tuner.limits import violation
from hiptune.tuner.transfer import nearest_candidate

CACHED_PLANS = 1024


@dataclass
class _Slot:
    making: threading.Lock = field(default_factory=threading.Lock)
    result: Result | None = None


class Fallbacks:
    """Every method may be called from any thread, but not on the event loop."""

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog
        self._slot: Callable[[Hashable], _Slot] = lru_cache(CACHED_PLANS)(lambda _key: _Slot())

    def plan(self, problem: Problem, device: DeviceInfo) -> Result:
        """From the nearest tuned problem that has something to offer, or else the default."""
        with self._database.read() as connection:
            ids = tuple(neighbours.nearest(connection, problem, device.key, NEIGHBOURS))
        # The neighbours are part of the key, so a new one takes effect at once, whichever process stored it.
        result = self._once((problem.key, device, ids), lambda: self._choose(problem, device, ids))
        return self._once((result.id, device), lambda: result)

    def result(self, result_id: str) -> Result | None:
        """The plan that an id spells out, or None if it is not the id of one."""
        plan_id = PlanId.decode(result_id)
        device = self._catalog.devices().get(plan_id.device_key) if plan_id else None
        if plan_id is None or device is None:
            return None
        return self._once((result_id, device), lambda: _described(plan_id, device, _remade(plan_id, device)))

    def source(self, result: Result) -> str:
        """Of a plan that one of the other methods gave, whose config has thus been checked."""
        device = self._catalog.select(result.device.key)
        source = registry.templates()[result.template].program(result.problem, device, result.config).source
        if hashlib.sha256(source.encode()).hexdigest() != result.source_sha256:
            raise _outdated()
        return source

    def _once(self, key: Hashable, make: Callable[[], Result]) -> Result:
        slot = self._slot(key)
        with slot.making:  # those who ask together wait for one answer
            slot.result = slot.result or make()
            return slot.result

    def _choose(self, problem: Problem, device: DeviceInfo, ids: Sequence[str]) -> Result:
        _check_fits(problem, device)
        for result_id in ids:
            with self._database.read() as connection:
                neighbour = read_neighbour(connection, self._catalog, result_id, device)
            found = nearest_candidate(problem, device, neighbour)
            # Checked as its id will be, so that no id is given out that cannot be fetched.
            if found and (candidate := _checked(problem, device, found.template.name, found.config)):
                return _named("nearest", problem, device, candidate)
        default = registry.default_candidate(problem, device)
        if reason := violation(default.program.plan, device):
            detail = f"shape: the default plan cannot run on {device.name}: {reason}."
            raise HiptuneError(detail, "unsupported", "shape")
        return _named("default", problem, device, default)


def _check_fits(problem: Problem, device: DeviceInfo) -> None:
    needed = sum(operand.span_bytes for operand in problem.operands if operand.name != "addend")
    if needed > device.memory_bytes:
        sizes = f"{needed / 2**30:.1f} GiB of memory, but {device.name} has {device.memory_bytes / 2**30:.1f} GiB"
        raise HiptuneError(f"shape: the operands take {sizes}.", "too_large", "shape")


def _checked(problem: Problem, device: DeviceInfo, name: str, config: Config) -> Candidate | None:
    """The template's own copy of `config`, if its space for this problem has one."""
    try:
        _check_fits(problem, device)
        [(template, space)] = registry.spaces(problem, device, [name]).items()
    except HiptuneError:
        return None
    index = space.find(config)
    if index is None:
        return None
    candidate = Candidate(template, space.config(index), template.program(problem, device, space.config(index)))
    return None if violation(candidate.program.plan, device) else candidate


def _remade(plan_id: PlanId, device: DeviceInfo) -> Candidate:
    candidate = _checked(plan_id.problem, device, plan_id.template, plan_id.config)
    if candidate is None or digest_of(candidate.program) != plan_id.digest:
        raise _outdated()
    return candidate


def _outdated() -> HiptuneError:
    detail = "id: the templates do not make this plan; they may have changed since. Ask /best for a new one."
    return HiptuneError(detail, "not_found", "id")


def _named(match: Literal["nearest", "default"], problem: Problem, device: DeviceInfo, candidate: Candidate) -> Result:
    plan_id = PlanId(
        match=match,
        problem=problem,
        device_key=device.key,
        template=candidate.template.name,
        config=candidate.config,
        digest=digest_of(candidate.program),
    )
    return _described(plan_id, device, candidate)


def _described(plan_id: PlanId, device: DeviceInfo, candidate: Candidate) -> Result:
    return Result(
        **dict(candidate.program.plan),
        id=plan_id.encode(),
        problem=plan_id.problem,
        device=device.identity,
        match=plan_id.match,
        verified=False,
        created_at=datetime.now(UTC),
        compiler=device.compiler,
        compile_options=_compile_options(device.backend, device.target),
        source_sha256=hashlib.sha256(candidate.program.source.encode()).hexdigest(),
        template=candidate.template.name,
        template_sha256=candidate.template.sha256,
        config=candidate.config,
        timing=None,
        search=None,
    )


@cache
def _compile_options(backend: Backend, target: str) -> tuple[str, ...]:
    """Empty where this machine lacks the compiler. A child asks, so that a broken one cannot end the service."""
    try:
        with Child("hiptune.devices.backends:compiler", backend) as compiler:
            return tuple(compiler.call("options", target, timeout=TIMEOUT_SECONDS))
    except (HiptuneError, CompileError, ChildError):
        return ()
