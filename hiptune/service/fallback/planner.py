"""Makes plans for problems that have not been tuned. Each takes a fraction of a second, and no GPU."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Literal, TypeVar

from hiptune.devices.base import CompileError
from hiptune.devices.child import Child, ChildError
from hiptune.devices.compile_pool import TIMEOUT_SECONDS
from hiptune.kernels import registry
from hiptune.kernels.registry import Candidate
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.plan import Config
from hiptune.model.problem import Problem, as_range
from hiptune.model.result import Result
from hiptune.model.task import Neighbour
from hiptune.service.fallback.plan_id import PlanId, digest_of
from hiptune.tuner.limits import violation
from hiptune.tuner.transfer import guesses

Made = TypeVar("Made")


class Planner:
    """Runs the functions below, in this process."""

    def run(self, function: Callable[..., Made], *arguments: object) -> Made:
        return function(*arguments)


def nearest(problem: Problem, device: DeviceInfo, neighbour: Neighbour) -> Result | None:
    """None if the neighbour has nothing to offer."""
    _check_problem(problem, device)
    for name, config in guesses(problem, device, neighbour, 1):
        if candidate := _checked(problem, device, name, config):  # as its id will be, when it is fetched
            return _named("nearest", problem, device, candidate)
    return None


def default(problem: Problem, device: DeviceInfo) -> Result:
    _check_problem(problem, device)
    candidate = registry.default_candidate(problem, device)
    if reason := violation(candidate.program.plan, device):
        detail = f"shape: the default plan cannot run on {device.name}: {reason}."
        raise HiptuneError(detail, "unsupported", "shape")
    return _named("default", problem, device, candidate)


def remade(plan_id: PlanId, device: DeviceInfo) -> Result:
    candidate = _checked(plan_id.problem, device, plan_id.template, plan_id.config)
    if candidate is None or digest_of(candidate.program) != plan_id.digest:
        raise outdated()
    return _named(plan_id.match, plan_id.problem, device, candidate)


def _check_problem(problem: Problem, device: DeviceInfo) -> None:
    if as_range(problem):  # no one config suits both one token and thousands
        detail = "fallback: a range has no fallback plan. Tune it, or ask for one count of tokens."
        raise HiptuneError(detail, "unsupported", "fallback")
    needed = sum(operand.span_bytes for operand in problem.operands if operand.name != "addend")
    if needed > device.memory_bytes:
        sizes = f"{needed / 2**30:.1f} GiB of memory, but {device.name} has {device.memory_bytes / 2**30:.1f} GiB"
        raise HiptuneError(f"shape: the operands take {sizes}.", "too_large", "shape")


def _checked(problem: Problem, device: DeviceInfo, name: str, config: Config) -> Candidate | None:
    """The template's own copy of `config`, if its space for this problem has one."""
    try:
        _check_problem(problem, device)
        [(template, space)] = registry.spaces(problem, device, [name]).items()
    except HiptuneError:
        return None
    index = space.find(config)
    if index is None:
        return None
    candidate = Candidate(template, space.config(index), template.program(problem, device, space.config(index)))
    return None if violation(candidate.program.plan, device) else candidate


def outdated() -> HiptuneError:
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
    return Result(
        **dict(candidate.program.plan),
        id=plan_id.encode(),
        problem=problem,
        device=device.identity,
        match=match,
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
