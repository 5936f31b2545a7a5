"""What a tuner is given, and what it gives back."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hiptune.model.ops import AnyProblem
from hiptune.model.problem import AnyCase, Number
from hiptune.model.record import Input, Record, later_field
from hiptune.model.result import Result, Trial

DEFAULT_SECONDS = 8.0
MAX_SECONDS = 3600.0
MAX_TRIALS = 100_000

SamplerName = Literal["model", "tpe", "random", "exhaustive"]


class Budget(Input):
    """A search ends at whichever limit comes first. With neither, it has up to `DEFAULT_SECONDS`, or a range more."""

    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS), Number] | None = None
    seconds: Annotated[float, Field(gt=0, le=MAX_SECONDS), Number] | None = None

    @property
    def time_limit(self) -> float:
        return self.seconds or (MAX_SECONDS if self.trials else DEFAULT_SECONDS)


class Options(Input):
    """How to search. With the problem and the device, this is what makes two requests the same job."""

    budget: Budget = Budget()
    templates: Annotated[tuple[Annotated[str, AnyCase], ...], Field(min_length=1, max_length=64)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32), Number] = 0
    sampler: Annotated[SamplerName, AnyCase] = "model"
    compare: bool = later_field(False)  # also time the vendor's library


class Artifact(Record):
    """A result with its source and the code object that was verified."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    result: Result
    source: str
    binary: bytes


class Neighbour(Record):
    """The stored best of a similar problem on the same device, with the trials behind it."""

    result: Result
    trials: tuple[Trial, ...] = ()


class Task(Record):
    """All that a tuner needs, so that it never opens the database."""

    problem: AnyProblem
    options: Options = Options()
    incumbent: Artifact | None = None  # the stored best, with `result.stale` up to date
    neighbours: tuple[Neighbour, ...] = ()  # the nearest first
    earlier: tuple[Trial, ...] = ()  # of this problem on this device, the oldest first
    compare_only: bool = later_field(False)  # the incumbent is the answer, and lacks only its comparison


class Progress(Record):
    fraction: float = 0.0  # of the budget
    trials: int = 0
    failed: int = 0
    seconds: float = 0.0
    best_us: float | None = None


class Report(Record):
    """The end of a search.

    `answer` comes from the templates that were asked for. It may be the incumbent, under the same id with
    fresh timings. It is None if no candidate was right, which `error` explains, or if the search was
    cancelled before the first one. `promote` says that the answer is to be the stored best. An `error`
    beside an answer is that of its comparison.
    """

    answer: Artifact | None
    promote: bool = False
    trials: tuple[Trial, ...] = ()
    error: str | None = None
    compare_only: bool = later_field(False)
