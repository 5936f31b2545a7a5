"""What a listing or a look-up of many problems is asked for."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from hiptune.model.dtype import BASIC_TYPES, DType
from hiptune.model.errors import HiptuneError
from hiptune.model.job import JobState
from hiptune.model.miss import MAX_LISTED
from hiptune.model.ops import parse_problem
from hiptune.model.problem import AnyCase, Problem
from hiptune.model.record import Input
from hiptune.model.result import Result

NEWEST_FORMAT = 2
MAX_LOOKUPS = 1000  # in one `POST /best`
MAX_JOB_IDS = 100


def problem_format(problem: Problem) -> int:
    """The first release's client refuses a whole list for one problem with a field or type that it does not know."""
    return 2 if problem.extensions else 1


def result_format(result: Result) -> int:
    """A plugin's plan may have a later type, although its format is 1 and its problem has no later field."""
    scalars = {arg.dtype for launch in result.launches for arg in launch.args if arg.kind == "scalar"}
    later_types = scalars - {"int64"} or any(operand.dtype not in BASIC_TYPES for operand in result.operands)
    return max(result.format, problem_format(result.problem), 2 if later_types else 1)


def parse_problems(requests: Iterable[Any]) -> list[Problem]:
    """An error's field starts with the bad problem's place in the list, as in `3.m`."""
    problems = []
    for index, request in enumerate(requests):
        try:
            problems.append(parse_problem(request))
        except HiptuneError as error:
            raise HiptuneError(f"Problem {index}: {error.detail}", error.code, f"{index}.{error.field}") from None
    return problems


class Listing(Input):
    limit: int = Field(default=100, ge=1, le=MAX_LISTED)
    format: int = Field(
        default=1, ge=1, le=NEWEST_FORMAT, description="With 1, only the rows that the first release's client reads."
    )


class Paging(Listing):
    cursor: str | None = Field(default=None, pattern="^[0-9]{1,18}$", description="The previous page's `next`.")


class ResultQuery(Paging):
    op: Annotated[str | None, AnyCase] = None
    dtype: DType | None = None
    template: Annotated[str | None, AnyCase] = None
    device: str | None = None
    best: bool = Field(default=False, description="Only the results that `/best` serves now.")
    stale: bool | None = Field(default=None, description="Only the results that are stale, or only the others.")
    due: bool = Field(default=False, description="Only the stale, and those older than a template that serves them.")


class JobQuery(Paging):
    state: Annotated[JobState | None, AnyCase] = None
    id: list[str] = Field(default=[], max_length=MAX_JOB_IDS, description="Only these jobs. Repeatable.")


class MissQuery(Listing):
    device: str | None = None
