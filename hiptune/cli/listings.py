"""The commands that list what a database holds."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, TypeVar

import typer
from pydantic import ValidationError

from hiptune.cli import output
from hiptune.cli.app import app
from hiptune.cli.options import Db, Device, Json, Url, option
from hiptune.cli.stores import open_existing
from hiptune.model.errors import from_validation
from hiptune.model.job import Job, JobState
from hiptune.model.miss import MAX_LISTED
from hiptune.model.page import Page, all_items
from hiptune.model.queries import JobQuery, Paging, ResultQuery
from hiptune.model.record import Record
from hiptune.model.result import Result

Limit = Annotated[int, option("limit", "List this many at most.", min=1, metavar="N")]
Listed = TypeVar("Listed", bound=Record)
Query = TypeVar("Query", bound=Paging)


def _filter(name: str, meaning: str) -> Any:
    """It has no variable, since HIPTUNE_DTYPE and HIPTUNE_TEMPLATE are set for tuning, and would hide rows."""
    return typer.Option(f"--{name}", help=meaning, metavar="NAME")


@app.command()
def results(
    context: typer.Context,
    op: Annotated[str | None, _filter("op", "Only this operation's.")] = None,
    dtype: Annotated[str | None, _filter("dtype", "Only this type's.")] = None,
    template: Annotated[str | None, _filter("template", "Only this template's.")] = None,
    device: Device = None,
    stale: Annotated[bool, option("stale", "Only the stale ones.")] = False,
    former: Annotated[bool, option("all", "Also the former winners.")] = False,
    limit: Limit = 100,
    url: Url = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List the best result of each tuned problem, the newest first."""
    filters = {"op": op, "dtype": dtype, "template": template, "device": device, "stale": stale or None}
    with output.reported_errors(as_json):
        query = _result_query(best=not former, **filters)
        with open_existing(context, url, db) as store:
            found = _first(limit + 1, store.results, query)
    headings = ("id", "tuned", "device", "time (µs)", "gain", "vendor", "template", "problem")
    _print(
        found, limit, as_json, headings, _result_row, "No result matches." if any(filters.values()) else "No result."
    )


@app.command()
def jobs(
    context: typer.Context,
    state: Annotated[JobState | None, option("state", "Only those in this state.", case_sensitive=False)] = None,
    limit: Limit = 100,
    url: Url = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List the searches that wait, run or have ended, the newest first."""
    with output.reported_errors(as_json), open_existing(context, url, db) as store:
        found = _first(limit + 1, store.jobs, JobQuery(state=state))
    headings = ("id", "created", "device", "state", "trials", "time (µs)", "problem")
    _print(found, limit, as_json, headings, _job_row, f"No job is {state}." if state else "No job.")


@app.command()
def misses(
    context: typer.Context,
    limit: Annotated[int, option("limit", "List this many at most.", min=1, max=MAX_LISTED, metavar="N")] = 100,
    device: Device = None,
    url: Url = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List the problems that were looked up and are still not tuned, the most missed first."""
    with output.reported_errors(as_json), open_existing(context, url, db) as store:
        found = store.misses(device, limit)
    _print(
        found,
        limit,
        as_json,
        ("count", "device", "problem"),
        lambda miss: (str(miss.count), miss.device.key, output.spelled(miss.problem)),
        "No untuned problem has been asked for.",
    )


def _result_query(**filters: Any) -> ResultQuery:
    try:
        return ResultQuery(**filters)
    except ValidationError as error:
        raise from_validation(error) from None


def _first(count: int, read: Callable[[Query], Page[Listed]], query: Query) -> list[Listed]:
    size = min(count, MAX_LISTED)
    return list(
        islice(all_items(lambda cursor: read(query.model_copy(update={"cursor": cursor, "limit": size}))), count)
    )


def _print(
    found: Sequence[Listed],
    limit: int,
    as_json: bool,
    headings: Sequence[str],
    row: Callable[[Listed], Sequence[str]],
    nothing: str,
) -> None:
    if as_json:
        for item in found[:limit]:
            typer.echo(item.model_dump_json())
    elif found:
        output.print_table(headings, [row(item) for item in found[:limit]])
    else:
        typer.echo(nothing)
    if len(found) > limit:
        typer.echo(f"There are more than {limit}. A larger --limit lists them.", err=True)


def _result_row(result: Result) -> Sequence[str]:
    marks = ["stale"] * result.stale + ["former winner"] * (result.best_id not in (None, result.id))
    problem = output.spelled(result.problem) + (f" ({', '.join(marks)})" if marks else "")
    time = f"{result.timing.median_us:.2f}" if result.timing else ""
    tuned = (result.search and result.search.finished_at) or result.created_at
    return (
        result.id,
        _local(tuned),
        result.device.key,
        time,
        output.gain_cell(result),
        output.speedup_cell(result),
        result.template,
        problem,
    )


def _job_row(job: Job) -> Sequence[str]:
    best_us = job.result.timing.median_us if job.result and job.result.timing else job.progress.best_us
    problem = output.spelled(job.problem) + (f": {job.error.splitlines()[0]}" if job.error else "")
    time = f"{best_us:.2f}" if best_us else ""
    return job.id, _local(job.created_at), job.device.key, job.state, str(job.progress.trials), time, problem


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"
