"""Compiles and verifies given programs, with no search."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels.registry import Candidate, templates
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.plan import Plan, Program
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.tuner.compiles import binaries_of
from hiptune.tuner.entry import Entry
from hiptune.tuner.sandbox import Failure, Sandbox
from hiptune.tuner.verifier_source import verifier_source


def check_all(cases: Sequence[tuple[Problem, Candidate]], device: DeviceInfo, ordinal: int = 0) -> Iterator[Entry]:
    """Each candidate's fate, after the checks that a winner gets."""
    workers = 2 if len(cases) == 1 else None
    with closing(Sandbox(device, ordinal)) as sandbox, CompilePool(device.backend, device.target, workers) as pool:
        compiling = [(pool.submit(verifier_source(p)), pool.submit(candidate.program.source)) for p, candidate in cases]
        for (problem, candidate), (verifier, compiled) in zip(cases, compiling, strict=True):
            entry = Entry(candidate)
            sandbox.load(problem, verifier.result())
            try:
                entry.binaries = binaries_of([compiled] * len(candidate.program.plan.launches))
                entry.time_us = sandbox.trial(entry.runnable, None)
                sandbox.confirm(entry.runnable)
            except Failure as failure:
                entry.failure = failure
            yield entry


def stored_candidate(result: Result, source: str) -> Candidate:
    if result.template not in templates():
        detail = f"The template {result.template!r} is not installed here. Install its package, or a newer hiptune."
        raise HiptuneError(detail, "unsupported")
    plan = Plan(**{name: getattr(result, name) for name in Plan.model_fields})
    return Candidate(templates()[result.template], result.config, Program(source=source, plan=plan))


def verified_binary(result: Result, source: str, device: DeviceInfo, ordinal: int = 0) -> bytes:
    """A result's source, compiled for this machine and shown to be right on it."""
    (entry,) = check_all([(result.problem, stored_candidate(result, source))], device, ordinal)
    if entry.failure:
        detail = f"Result {result.id} failed on this machine ({entry.failure.outcome}): {entry.failure.detail}"
        raise HiptuneError(detail, entry.failure.outcome)
    return entry.binaries[0]
