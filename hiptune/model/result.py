"""What a search finds."""

from datetime import datetime
from typing import Literal

from hiptune.model.device import DeviceId
from hiptune.model.ops import AnyProblem
from hiptune.model.plan import Config, Plan
from hiptune.model.record import Record

Outcome = Literal["ok", "rejected", "compile_error", "wrong_result", "timeout", "crashed"]


class Trial(Record):
    """One config's fate. `time_us` is set only where the outcome is `ok`; `detail` only where it is not."""

    template: str
    config: Config
    outcome: Outcome
    time_us: float | None = None
    detail: str | None = None
    template_sha256: str
    compiler: str


class Timing(Record):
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
    known_templates: tuple[str, ...] = ()  # the op's templates at the time; `retune` gives later ones their chance


class Result(Plan):
    """A launch plan with its origin.

    A stored one's `id` is a hash of the problem, device, compiler, source and plan.

    Unless `match` is `exact`, nothing is stored, timed or verified, and the `id` spells the plan out.
    """

    id: str
    problem: AnyProblem
    device: DeviceId
    match: Literal["exact", "nearest", "default"] = "exact"
    stale: bool = False
    verified: bool = True
    created_at: datetime
    compiler: str
    compile_options: tuple[str, ...]
    source_sha256: str
    template: str
    template_sha256: str
    config: Config
    timing: Timing | None
    search: Search | None

    @property
    def complete(self) -> bool:
        """Whether a search that ran to its end stands behind this result."""
        return self.search is not None and self.search.complete
