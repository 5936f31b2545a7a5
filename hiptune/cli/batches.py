"""Tuning many problems in turn, where one that fails does not stop the rest."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import typer

from hiptune.cli import output
from hiptune.cli.stores import Store
from hiptune.client.connection import TOKEN_REFUSALS
from hiptune.model.errors import HiptuneError
from hiptune.model.job import RETRY_AFTER_SECONDS, TuneRequest, TuneSettings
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


def _tune_all(store: Store, items: Sequence[Item], what: str, as_json: bool) -> bool:
    """Print a line for each item, and a summary."""
    outcomes = Counter[str]()
    for number, item in enumerate(items, start=1):
        result, error = None, None
        try:
            result = _tune_in_turn(store, item.request, as_json)
            outcome = "tuned"
            news = " -> ".join(f"{timing.median_us:.2f} µs" for timing in (item.before, result.timing) if timing)
        except HiptuneError as refusal:
            if refusal.code in _NO_USE_GOING_ON or (refusal.code == "invalid" and refusal.field in _SHARED_SETTINGS):
                raise
            outcome = "skipped" if refusal.code == "no_worker" else "failed"
            error, news = output.error_fields(refusal), f"{outcome}: {refusal.detail}"
        outcomes[outcome] += 1
        if as_json:
            typer.echo(json.dumps(item.record | {"result": result and result.model_dump(mode="json"), "error": error}))
        else:
            typer.echo(f"[{number}/{len(items)}] {item.title}: {news}")
    if not as_json:
        others = "".join(f", {outcomes[name]} {name}" for name in ("failed", "skipped") if outcomes[name])
        typer.echo(f"Tuned {outcomes['tuned']} of {len(items)} {what}{others}.")
    return outcomes["tuned"] == len(items)


def _tune_in_turn(store: Store, request: TuneRequest, as_json: bool) -> Result:
    """Waits out a full queue, which would refuse the rest of the batch too."""
    while True:
        try:
            with output.progress_bar(hidden=as_json) as on_job:
                return store.tune(request, on_job)
        except HiptuneError as refusal:
            if refusal.code != "queue_full":
                raise
        typer.echo(f"The service's queue is full. Trying again in {RETRY_AFTER_SECONDS} s.", err=True)
        time.sleep(RETRY_AFTER_SECONDS)
