"""What a search finds."""

import hashlib
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import FiniteFloat, GetPydanticSchema

from hiptune.model.device import DeviceId
from hiptune.model.ops import AnyProblem
from hiptune.model.plan import Config, Plan
from hiptune.model.record import Record, later_field

Outcome = Literal["ok", "rejected", "compile_error", "wrong_result", "timeout", "crashed"]
# A template's parameters are whole numbers, but a macro of a user's own source may be `float4` or 0.5.
StoredConfig = Annotated[Config, GetPydanticSchema(lambda _, handler: handler(dict[str, int | FiniteFloat | str]))]


class Trial(Record):
    """One config's fate. `time_us` is set only where the outcome is `ok`; `detail` only where it is not."""

    template: str
    config: StoredConfig
    outcome: Outcome
    time_us: float | None = None
    detail: str | None = None
    template_sha256: str
    compiler: str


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
