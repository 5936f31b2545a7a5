"""What a search finds."""

import hashlib
from datetime import datetime
from itertools import pairwise
from math import exp, log
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import Field, FiniteFloat, GetPydanticSchema, PositiveInt, model_validator

from hiptune.model.device import DeviceId
from hiptune.model.ops import AnyProblem
from hiptune.model.plan import Config, Launch, Plan
from hiptune.model.problem import span_of
from hiptune.model.record import Record, later_field

Outcome = Literal["ok", "rejected", "compile_error", "wrong_result", "timeout", "crashed"]
# A template's parameters are whole numbers, but a macro of a user's own source may be `float4` or 0.5.
StoredConfig = Annotated[Config, GetPydanticSchema(lambda _, handler: handler(dict[str, int | FiniteFloat | str]))]


class Trial(Record):
    """One config's fate. `time_us` is set only where the outcome is `ok`; `detail` only where it is not.

    In a range, `span` has the first and the last count that it was built for, and its time is a mean over those.
    """

    template: str
    config: StoredConfig
    outcome: Outcome
    time_us: float | None = None
    detail: str | None = None
    template_sha256: str
    compiler: str
    span: tuple[int, int] | None = later_field(None)


class Comparison(Record):
    """A kernel and the vendor's library, timed in turns. Where the vendor has no such call, the note says so."""

    vendor_us: float | None = later_field(None)
    compared_us: float | None = later_field(None)  # the kernel's own time in that run
    vendor: str | None = later_field(None)  # the library's name and version
    vendor_note: str | None = later_field(None)


class Timing(Comparison):
    median_us: float
    min_us: float
    max_us: float
    samples: int
    default_us: float | None  # the winning template's default config; null if that failed or never ran
    tflops: float
    gbytes_per_s: float


class Search(Record):
    trials: int
    failed: int
    seconds: float
    complete: bool  # false after a cancellation
    finished_at: datetime | None = None  # set when it is stored; the first release did not
    known_templates: tuple[str, ...] = ()  # the op's templates at the time; `retune` gives later ones their chance


class Point(Record):
    """How fast a range's call with `m` tokens is."""

    m: PositiveInt
    median_us: Annotated[FiniteFloat, Field(gt=0)]
    tflops: FiniteFloat
    gbytes_per_s: FiniteFloat


class Span(Record):
    """What serves the calls of a range that have from `m_min` to `m` tokens. None of its launches binds."""

    m_min: PositiveInt
    m: PositiveInt
    module: int = Field(ge=0)  # the part of the result's source and binary that holds its kernels
    launches: tuple[Launch, ...]
    workspace_bytes: int
    template: str
    template_sha256: str
    config: Config
    timing: Timing  # with `m` tokens
    points: tuple[Point, ...] = Field(min_length=1)  # a few of its counts, in order

    @model_validator(mode="after")
    def _points_lie_inside(self) -> Self:
        counts = [self.m_min - 1, *(point.m for point in self.points), self.m + 1]
        if counts != sorted(set(counts)):
            raise ValueError("the points must lie between m_min and m, in order")
        return self


class Result(Plan):
    """A launch plan with its origin.

    A stored one's `id` is a hash of the problem, device, compiler, source and plan.

    Unless `match` is `exact`, nothing is stored, timed or verified, and the `id` spells the plan out.

    A range has `spans`. Its own template, config, launches and timing are the last one's, after any launches that bind.
    """

    id: str
    problem: AnyProblem
    device: DeviceId
    match: Literal["exact", "nearest", "default"] = "exact"
    stale: bool = False
    best_id: str | None = None  # what `/best` serves now for this problem and device; like `stale`, never stored
    verified: bool = True
    created_at: datetime
    compiler: str
    compile_options: tuple[str, ...]
    source_sha256: str
    binary_sha256: str | None = None  # set when it is stored
    template: str
    template_sha256: str
    config: StoredConfig
    timing: Timing | None
    search: Search | None
    spans: tuple[Span, ...] = later_field(())

    @model_validator(mode="after")
    def _spans_cover_the_range(self) -> Self:
        ends = (self.spans[0].m_min, self.spans[-1].m) if self.spans else None
        if ends != span_of(self.problem) or any(upper.m_min != lower.m + 1 for lower, upper in pairwise(self.spans)):
            raise ValueError("the spans must cover the problem's range, in order")
        return self

    def nearest_span(self, m: int) -> Span:
        """The one that serves `m` tokens, if any does."""
        return next((span for span in self.spans if m <= span.m), self.spans[-1])

    @property
    def template_hashes(self) -> dict[str, str]:
        """Of each template that it uses."""
        return {self.template: self.template_sha256} | {span.template: span.template_sha256 for span in self.spans}

    @property
    def typical_us(self) -> float | None:
        """What ranks the results of one problem. In a range, every doubling of the tokens counts alike."""
        if not self.spans:
            return self.timing.median_us if self.timing else None
        times = {point.m: point.median_us for span in self.spans for point in span.points}
        weights = [log((m + 1) / (before + 1)) for before, m in pairwise([self.spans[0].m_min - 1, *times])]
        return exp(fmean(map(log, times.values()), weights))

    def plan_json(self, exclude_unset: bool = False) -> str:
        """All that the id covers of how to run it."""
        include: dict[str, Any] = dict.fromkeys(Plan.model_fields, True)
        include["spans"] = {"__all__": {"m_min", "m", "module", "launches", "workspace_bytes"}}
        return self.model_dump_json(include=include, exclude_unset=exclude_unset)

    @property
    def complete(self) -> bool:
        """Whether a search that ran to its end stands behind this result."""
        return self.search is not None and self.search.complete

    def with_comparison(self, comparison: Comparison | None) -> Self:
        if not (self.timing and comparison):
            return self
        fields = {name: getattr(comparison, name) for name in Comparison.model_fields}
        return self.model_copy(update={"timing": self.timing.model_copy(update=fields)})

    def damaged_part(self, source: str | None = None, binary: bytes | None = None) -> str | None:
        """Which of those given does not match its hash. A service of the first release gives none for the binary."""
        if source is not None and hashlib.sha256(source.encode()).hexdigest() != self.source_sha256:
            return "source"
        if binary is not None and self.binary_sha256 not in (None, hashlib.sha256(binary).hexdigest()):
            return "binary"
        return None
