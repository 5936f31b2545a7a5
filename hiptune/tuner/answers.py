"""Writes what a search found as a result, with its source and its binary."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median

from hiptune.devices.backends import compiler
from hiptune.kernels.registry import Candidate
from hiptune.model.device import DeviceInfo
from hiptune.model.modules import joined_binaries, joined_sources
from hiptune.model.plan import Program
from hiptune.model.problem import Problem, Tokens
from hiptune.model.result import Point, Result, Search, Span, Timing
from hiptune.model.result_id import result_id
from hiptune.model.task import Artifact
from hiptune.tuner.range_final import Win


def timing_of(problem: Problem, samples: Sequence[float], default_us: float | None) -> Timing:
    median_us = median(samples)
    return Timing(
        median_us=median_us,
        min_us=min(samples),
        max_us=max(samples),
        samples=len(samples),
        default_us=default_us,
        tflops=problem.flops / median_us / 1e6,
        gbytes_per_s=problem.traffic_bytes / median_us / 1e3,
    )


def answer(
    problem: Problem,
    device: DeviceInfo,
    winner: Candidate,
    binary: bytes,
    timing: Timing,
    search: Search,
    spans: Sequence[Span] = (),
) -> Artifact:
    source = winner.program.source
    source_sha256 = hashlib.sha256(source.encode()).hexdigest()
    found = Result(
        **dict(winner.program.plan),
        timing=timing,
        search=search,
        id="",
        problem=problem,
        device=device.identity,
        created_at=datetime.now(UTC),
        compiler=device.compiler,
        compile_options=compiler(device.backend).options(device.target),
        source_sha256=source_sha256,
        template=winner.template.name,
        template_sha256=winner.template.sha256,
        config=winner.config,
        spans=tuple(spans),
    )
    identity = result_id(problem.key, device.key, device.compiler, source_sha256, found.plan_json())
    return Artifact(result=found.model_copy(update={"id": identity}), source=source, binary=binary)


def range_answer(whole: Tokens, device: DeviceInfo, wins: Sequence[Win], search: Search) -> Artifact:
    """Wins with one source share a module."""
    modules = {win.entry.candidate.program.source: win.entry.binaries[0] for win in wins}
    spans: list[Span] = []
    for win in wins:
        span = _span(whole, win, list(modules).index(win.entry.candidate.program.source))
        spans.append(_joined(spans.pop(), span) if spans and _continues(spans[-1], span) else span)
    last = wins[-1].entry.candidate
    workspace_bytes = max(span.workspace_bytes for span in spans)
    plan = last.program.plan.model_copy(update={"operands": whole.operands, "workspace_bytes": workspace_bytes})
    winner = Candidate(last.template, last.config, Program(source=joined_sources(list(modules)), plan=plan))
    return answer(whole, device, winner, joined_binaries(list(modules.values())), spans[-1].timing, search, spans)


def _span(whole: Tokens, win: Win, module: int) -> Span:
    candidate = win.entry.candidate
    timings = {m: timing_of(whole.at(m), samples, None) for m, samples in win.samples.items()}
    return Span(
        m_min=win.m_min,
        m=win.m,
        module=module,
        launches=tuple(launch.at(win.m) for launch in candidate.program.plan.launches if not launch.binds),
        workspace_bytes=candidate.program.plan.workspace_bytes,
        template=candidate.template.name,
        template_sha256=candidate.template.sha256,
        config=candidate.config,
        timing=timings[win.m],
        points=tuple(
            Point(m=m, median_us=it.median_us, tflops=it.tflops, gbytes_per_s=it.gbytes_per_s)
            for m, it in timings.items()
        ),
    )


def _continues(lower: Span, upper: Span) -> bool:
    """Whether the upper span's rules give the very calls that were verified for the lower."""
    launches = tuple(launch.at(lower.m) for launch in upper.launches)
    return (lower.module, lower.config, lower.launches) == (upper.module, upper.config, launches)


def _joined(lower: Span, upper: Span) -> Span:
    workspace_bytes, points = max(lower.workspace_bytes, upper.workspace_bytes), lower.points + upper.points
    return upper.model_copy(update={"m_min": lower.m_min, "workspace_bytes": workspace_bytes, "points": points})
