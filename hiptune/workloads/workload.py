"""What a file holds: its distinct problems, and notes on what was skipped or assumed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.ops import AnyProblem, parse_problem
from hiptune.model.problem import Problem
from hiptune.model.record import Record

MAX_PROBLEMS = 20_000
MAX_NOTES = 1000  # of each kind

_MAX_REASON = 400

Fields = dict[str, Any]
Kind = Literal["skipped", "assumed"]


class Entry(Record):
    problem: AnyProblem
    count: int


class Note(Record):
    """`line` is the first of `count` lines that say the same. In an ONNX model it is the number of a node."""

    line: int
    kind: Kind
    reason: str
    count: int


class Totals(Record):
    """Numbers of lines, which go on where the notes stop. An `ignored` one is in no format that hiptune reads."""

    imported: int = 0
    assumed: int = 0
    skipped: int = 0
    ignored: int = 0


class Workload(Record):
    problems: list[Entry]
    notes: list[Note]
    totals: Totals
    unit: Literal["line", "node"]


@dataclass
class Call:
    """What a reader makes of one line. With no problems, the line is not one of its own after all."""

    problems: list[Fields] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    count: int = 1


class Unserved(Exception):
    """A reader's reason to skip a line."""


@dataclass(frozen=True, slots=True)
class Reading:
    """A call after checking, with its problems by key."""

    problems: dict[str, Problem]
    kind: Kind
    reasons: Sequence[str]
    count: int = 1


def skipped(reason: str) -> Reading:
    # An unknown field's name comes back as it was written, and would reach a terminal.
    shown = reason if reason.isprintable() else repr(reason)[1:-1]
    return Reading({}, "skipped", [shown.removesuffix(".")[:_MAX_REASON]])


def checked(read: Callable[[], Call], layout: str | None) -> Reading:
    try:
        call = read()
        problems = [parse_problem(_laid_out(fields, layout)) for fields in call.problems]
    except (Unserved, HiptuneError) as error:
        return skipped(str(error))
    return Reading({problem.key: problem for problem in problems}, "assumed", call.assumed, call.count)


def _laid_out(fields: Fields, layout: str | None) -> Fields:
    has_one = str(fields.get("op")).lower() in ("conv", "im2col")
    return fields | {"layout": layout} if layout and has_one else fields


class Tally:
    """Adds up readings, in memory that the limits bound."""

    def __init__(self) -> None:
        self._problems: dict[str, Problem] = {}
        self._counts = Counter[str]()
        self._notes: dict[Kind, dict[str, list[int]]] = {"skipped": {}, "assumed": {}}
        self._totals = Counter[str]()

    def ignore(self) -> None:
        self._totals["ignored"] += 1

    def add(self, line: int, reading: Reading) -> None:
        """Lines with the same reason share a note."""
        for key, problem in reading.problems.items():
            self._problems.setdefault(key, problem)
            self._counts[key] += reading.count
        if len(self._problems) > MAX_PROBLEMS:
            raise invalid("file", f"has more than {MAX_PROBLEMS} distinct problems, which is the limit; split it")
        if reading.problems:
            self._totals["imported"] += 1
        if reading.reasons:
            self._totals[reading.kind] += 1
        elif not reading.problems:
            self.ignore()
        notes = self._notes[reading.kind]
        for reason in reading.reasons:
            if reason in notes:
                notes[reason][1] += 1
            elif len(notes) < MAX_NOTES:
                notes[reason] = [line, 1]

    def workload(self, unit: Literal["line", "node"]) -> Workload:
        entries = [Entry(problem=problem, count=self._counts[key]) for key, problem in self._problems.items()]
        entries.sort(key=lambda it: (it.count * it.problem.flops, it.count * it.problem.traffic_bytes), reverse=True)
        notes = [
            Note(line=line, kind=kind, reason=reason, count=count)
            for kind, kept in self._notes.items()
            for reason, (line, count) in kept.items()
        ]
        notes.sort(key=lambda note: note.line)
        return Workload(problems=entries, notes=notes, totals=Totals(**self._totals), unit=unit)
