"""Tuning one problem, or many in turn, where one that fails does not stop the rest."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

import typer

from hiptune.cli import output
from hiptune.cli.stores import Store
from hiptune.client.connection import TOKEN_REFUSALS
from hiptune.client.progress import progress_bar
from hiptune.model.errors import HiptuneError
from hiptune.model.job import RETRY_AFTER_SECONDS, Job, TuneRequest, TuneSettings
from hiptune.model.result import Result, Timing
from hiptune.workloads.workload import Entry

_NO_USE_GOING_ON = ("unreachable", "bad_response", "storage", "wrong_host", *TOKEN_REFUSALS)
_SHARED_SETTINGS = ("device", "templates")


@dataclass(frozen=True)
class Item:
    request: TuneRequest
    title: str
    record: dict[str, Any]  # starts its line of JSON
    before: Timing | None = None


def tune_entries(store: Store, entries: Sequence[Entry], settings: TuneSettings, as_json: bool) -> bool:
    """Says whether every problem now has a result."""
    items = [
        Item(TuneRequest(problem=it.problem, settings=settings), output.spelled(it.problem), it.model_dump(mode="json"))
        for it in entries
    ]
    return _tune_all(store, items, "problems", as_json)


def retune_stale(store: Store, settings: TuneSettings, as_json: bool) -> bool:
    """Says whether all were searched again. One that only predates a template would answer an unforced request."""
    items = [
        Item(
            TuneRequest(
                problem=old.problem,
                settings=settings.model_copy(update={"device": old.device.key, "force": not old.stale}),
            ),
            f"{output.spelled(old.problem)} on {old.device.key}",
            {"old_id": old.id},
            old.timing,
        )
        for old in store.stale(settings.device)
    ]
    if not items and not as_json:
        typer.echo("No result is stale.")
    return not items or _tune_all(store, items, "stale results again", as_json)


def tune_one(store: Store, request: TuneRequest, as_json: bool) -> tuple[Result, bool]:
    """Also says whether to tell the user that a stored result answered, with no search."""
    if as_json:
        return store.tune(request), False
    searches = set()
    with progress_bar() as draw:

        def follow(job: Job) -> None:
            if job.progress.trials or not job.result:  # one that only compares has its result from the start
                searches.add(job.id)
            draw(job.progress, job.state)

        return store.tune(request, follow), not searches


def _tune_all(store: Store, items: Sequence[Item], what: str, as_json: bool) -> bool:
    """Print a row for each item, and a summary."""
    outcomes, results, table = Counter[str](), [], None
    for number, item in enumerate(items, start=1):
        result, error, columns = None, None, ["gain", *["vendor"] * item.request.settings.compare]
        try:
            result, stored = _tune_in_turn(store, item.request, as_json)
            results.append(result)
            outcomes["stored"] += stored
            times = " -> ".join(f"{timing.median_us:.2f}" for timing in (item.before, result.timing) if timing)
            ratios = [output.gain_cell(result), output.speedup_cell(result)][: len(columns)]
            note = f": {it}" if "vendor" in columns and result.timing and (it := result.timing.vendor_note) else ""
            cells = times, *ratios, result.template, item.title + " (stored)" * stored + note
        except HiptuneError as refusal:
            if refusal.code in _NO_USE_GOING_ON or (refusal.code == "invalid" and refusal.field in _SHARED_SETTINGS):
                raise
            outcome = "skipped" if refusal.code == "no_worker" else "failed"
            outcomes[outcome] += 1
            error, cells = (
                output.error_fields(refusal),
                (outcome, *[""] * len(columns), "", f"{item.title}: {output.in_own_terms(refusal)}"),
            )
        if as_json:
            typer.echo(json.dumps(item.record | {"result": result and result.model_dump(mode="json"), "error": error}))
        else:
            widths = (len(f"{len(items)}/{len(items)}"), 20 if item.before else 9, *[7] * len(columns), 16)
            table = table or output.Table(("#", "time (µs)", *columns, "template", "problem"), widths)
            table.print_row((f"{number}/{len(items)}", *cells))
    if not as_json:
        _print_summary(results, outcomes, f"{len(items)} {what}")
    return len(results) == len(items)


def _print_summary(results: Sequence[Result], outcomes: Counter[str], asked: str) -> None:
    typer.echo()
    if outcomes["stored"]:
        typer.echo(f"Stored results answered {outcomes['stored']} of them, with no search. --force searches again.")
    if gains := [gain for result in results if (gain := output.gain(result))]:
        mean = f"{geometric_mean(gains):.2f}× as fast as their templates' default configs"
        typer.echo(f"The winners are {mean} (geometric mean of {len(gains)}).")
    if speedups := [speedup for result in results if (speedup := output.speedup(result))]:
        mean = f"{geometric_mean(speedups):.2f}× as fast as the vendor's library"
        typer.echo(f"They are {mean} (geometric mean of {len(speedups)}).")
    others = "".join(f", {outcomes[name]} {name}" for name in ("failed", "skipped") if outcomes[name])
    typer.echo(f"Tuned {len(results)} of {asked}{others}.")


def _tune_in_turn(store: Store, request: TuneRequest, as_json: bool) -> tuple[Result, bool]:
    """Waits out a full queue, which would refuse the rest of the batch too."""
    while True:
        try:
            return tune_one(store, request, as_json)
        except HiptuneError as refusal:
            if refusal.code != "queue_full":
                raise
        typer.echo(f"The service's queue is full. Trying again in {RETRY_AFTER_SECONDS} s.", err=True)
        time.sleep(RETRY_AFTER_SECONDS)
