"""What the commands print. Answers go to standard output; progress and errors go to standard error."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import typer

from hiptune.cli.options import as_given
from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Problem, brief_fields
from hiptune.model.result import Result
from hiptune.model.source import SourceProblem

BAD_INPUT = 2  # as for a usage error
FAILURE = 1

_NUMBERS = ("#", "count", "trials", "time (µs)", "gain", "vendor")  # the columns that are aligned right


@contextmanager
def reported_errors(as_json: bool = False) -> Iterator[None]:
    try:
        yield
    except HiptuneError as error:
        if as_json:
            typer.echo(json.dumps(error_fields(error)))
        typer.echo(f"Error: {in_own_terms(error)}", err=True)
        blames_input = error.field and error.code not in ("storage", "no_worker")
        raise typer.Exit(BAD_INPUT if blames_input or error.code == "unsupported" else FAILURE) from None


def error_fields(error: HiptuneError) -> dict[str, str | None]:
    return {"detail": error.detail, "code": error.code, "field": error.field}


def in_own_terms(error: HiptuneError) -> str:
    """The error's sentence, with the command line's name for the field at fault."""
    if error.field and error.detail.startswith(f"{error.field}: "):
        return as_given(error.field) + error.detail.removeprefix(error.field)
    return error.detail


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        typer.echo(result.model_dump_json())
        return
    rows = [
        ("result", result.id + (" (stale: tune it again)" if result.stale else "")),
        *([("match", f"{result.match}: neither tuned nor verified")] if result.match != "exact" else []),
        ("problem", spelled(result.problem)),
        ("device", result.device.key),
        ("template", result.template),
        ("config", assignments(result.config)),
    ]
    for launch in result.launches:
        geometry = f"grid={_extents(launch.grid)} block={_extents(launch.block)}"
        rows.append(("bind" if launch.binds else "launch", f"{launch.kernel} {geometry}"))
    for span in result.spans:
        served = f"m={span.m_min}..{span.m} {span.timing.median_us:.2f} µs"
        rows.append(("span", f"{served} {span.template} {assignments(span.config)}"))
    if timing := result.timing:
        faster = f", {gain_cell(result)} as fast as the template's default config" if gain(result) else ""
        rates = f"{timing.tflops:.3g} TFLOP/s, {timing.gbytes_per_s:.4g} GB/s"
        rows.append(("time", f"{timing.median_us:.2f} µs ({rates}){faster}"))
        if timing.vendor_us and timing.compared_us:
            times = f"{timing.vendor_us:.2f} µs against {timing.compared_us:.2f} µs"
            rows.append(("vendor", f"{speedup_cell(result)} as fast as {timing.vendor} ({times})"))
        elif timing.vendor_note:
            rows.append(("vendor", timing.vendor_note))
    if search := result.search:
        ending = "" if search.complete else ", cancelled"
        rows.append(("search", f"{search.trials} trials, {search.failed} failed, {search.seconds:.1f} s{ending}"))
    for label, text in rows:
        typer.echo(f"{label:<9} {text}")


def gain(result: Result) -> float | None:
    """How many times as fast as its template's default config."""
    timing = result.timing
    return timing.default_us / timing.median_us if timing and timing.default_us else None


def gain_cell(result: Result) -> str:
    return f"{ratio:.2f}×" if (ratio := gain(result)) else ""


def speedup(result: Result) -> float | None:
    """How many times as fast as the vendor's library."""
    timing = result.timing
    return timing.vendor_us / timing.compared_us if timing and timing.vendor_us and timing.compared_us else None


def speedup_cell(result: Result) -> str:
    return f"{ratio:.2f}×" if (ratio := speedup(result)) else ""


class Table:
    """Prints its headings at once, and each row as it comes. The last column is as wide as it needs."""

    def __init__(self, headings: Sequence[str], widths: Sequence[int]) -> None:
        self._formats = [
            f"{'>' if heading in _NUMBERS else '<'}{max(width, len(heading))}"
            for heading, width in zip(headings[:-1], widths, strict=True)
        ]
        self.print_row(headings)

    def print_row(self, cells: Sequence[str]) -> None:
        line = "  ".join(map(format, cells, [*self._formats, ""]))
        typer.echo(line if line.isprintable() else repr(line)[1:-1])  # a worker's error may hold anything


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(headings, [max(map(len, column)) for column in zip(*rows, strict=True)][:-1])
    for row in rows:
        table.print_row(row)


def spelled(problem: Problem) -> str:
    """A problem in one line, without the strides that are merely packed."""
    if isinstance(problem, SourceProblem):  # the hash tells apart the versions of a file
        return f"{problem.op} {problem.file} {problem.kernel}({', '.join(problem.arguments)}) {problem.sha256[:8]}"
    fields = brief_fields(problem)
    for name in list(fields)[::-1]:
        fewer = {other: value for other, value in fields.items() if other != name}
        with suppress(HiptuneError):
            fields = fewer if parse_problem(fewer) == problem else fields
    return f"{fields.pop('op')} {assignments(fields)}"


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={_extents(it) if isinstance(it, list) else it}" for name, it in values.items())


def _extents(values: Sequence[int]) -> str:
    return "x".join(map(str, values))
