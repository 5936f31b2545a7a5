"""Compiles and verifies given programs, with no search."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels.registry import Candidate, templates
from hiptune.kernels.template import Template
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.modules import sources_in
from hiptune.model.plan import Plan, Program
from hiptune.model.problem import Problem, Tokens
from hiptune.model.result import Result, Span
from hiptune.tuner.compiles import Compiles, binaries_of
from hiptune.tuner.entry import Entry
from hiptune.tuner.sandbox import Failure, Sandbox
from hiptune.tuner.verifier_source import verifier_source

# A problem, a candidate for it, and the source that holds each launch's kernel.
_Case = tuple[Problem, Candidate, Sequence[str]]


def check_all(cases: Sequence[tuple[Problem, Candidate]], device: DeviceInfo, ordinal: int = 0) -> Iterator[Entry]:
    """Each candidate's fate, after the checks that a winner gets."""
    return _check([_whole(*case) for case in cases], device, ordinal)


def stored_candidate(result: Result, source: str) -> Candidate:
    plan = Plan(**{name: getattr(result, name) for name in Plan.model_fields})
    return Candidate(_installed(result.template), result.config, Program(source=source, plan=plan))


def verified_binaries(result: Result, source: str, device: DeviceInfo, ordinal: int = 0) -> list[bytes]:
    """Each of a result's modules, compiled for this machine and shown to be right on it."""
    sources, candidate = sources_in(result, source), stored_candidate(result, source)
    cases = [_span_case(result, span, sources) for span in result.spans] or [_whole(result.problem, candidate)]
    binaries = {}
    for entry in _check(cases, device, ordinal):
        if entry.failure:
            detail = f"Result {result.id} failed on this machine ({entry.failure.outcome}): {entry.failure.detail}"
            raise HiptuneError(detail, entry.failure.outcome)
        binaries[entry.candidate.program.source] = entry.binaries[-1]
    return [binaries[it] for it in sources]


def _whole(problem: Problem, candidate: Candidate) -> _Case:
    return problem, candidate, [candidate.program.source] * len(candidate.program.plan.launches)


def _span_case(result: Result, span: Span, sources: Sequence[str]) -> _Case:
    assert isinstance(result.problem, Tokens)
    problem, binders = result.problem.between(span.m_min, span.m), [it for it in result.launches if it.binds]
    plan = Plan(
        format=result.format, operands=problem.operands, launches=(*binders, *span.launches),
        workspace_bytes=span.workspace_bytes, packed_bytes=result.packed_bytes,
    )  # fmt: skip
    candidate = Candidate(_installed(span.template), span.config, Program(source=sources[span.module], plan=plan))
    return problem, candidate, [sources[(result.spans[-1] if it.binds else span).module] for it in plan.launches]


def _installed(name: str) -> Template[Any]:
    if name not in templates():
        detail = f"The template {name!r} is not installed here. Install its package, or a newer hiptune."
        raise HiptuneError(detail, "unsupported")
    return templates()[name]


def _check(cases: Sequence[_Case], device: DeviceInfo, ordinal: int) -> Iterator[Entry]:
    workers = 2 if len(cases) == 1 else None
    with closing(Sandbox(device, ordinal)) as sandbox, CompilePool(device.backend, device.target, workers) as pool:
        start = Compiles(pool).start
        compiling = [(start(verifier_source(problem)), list(map(start, sources))) for problem, _, sources in cases]
        for (problem, candidate, _), (verifier, compiled) in zip(cases, compiling, strict=True):
            entry = Entry(candidate)
            sandbox.load(problem, verifier.result())
            try:
                entry.binaries = binaries_of(compiled)
                entry.time_us = sandbox.trial(entry.runnable, None)
                sandbox.confirm(entry.runnable)
            except Failure as failure:
                entry.failure = failure
            yield entry
