"""Tuning every stale best result again."""

import json
from collections import Counter

import typer

from hiptune.cli import output
from hiptune.cli.stores import Store
from hiptune.model.errors import HiptuneError
from hiptune.model.job import TuneRequest, TuneSettings

_NO_USE_GOING_ON = ("unreachable", "bad_response", "storage")


def retune_stale(store: Store, settings: TuneSettings, as_json: bool) -> bool:
    """Print a line for each stale result, and a summary. Says whether all of them are now fresh."""
    stale = [(old.id, old.problem, old.device.key, old.timing) for old in store.stale(settings.device)]
    outcomes = Counter[str]()
    for number, (old_id, problem, device, before) in enumerate(stale, start=1):
        request = TuneRequest(problem=problem, settings=settings.model_copy(update={"device": device}))
        result, error = None, None
        try:
            with output.progress_bar(hidden=as_json) as on_job:
                result = store.tune(request, on_job)
            outcome = "tuned"
            times = (f"{timing.median_us:.2f} µs" for timing in (before, result.timing) if timing)
            news = " -> ".join(times)
        except HiptuneError as refusal:
            if refusal.code in _NO_USE_GOING_ON:
                raise
            outcome = "skipped" if refusal.code == "no_worker" else "failed"
            error, news = output.error_fields(refusal), f"{outcome}: {refusal.detail}"
        outcomes[outcome] += 1
        if as_json:
            typer.echo(
                json.dumps({"old_id": old_id, "result": result and result.model_dump(mode="json"), "error": error})
            )
        else:
            typer.echo(f"[{number}/{len(stale)}] {output.spelled(problem)} on {device}: {news}")
    if not as_json:
        summary = f"Tuned {outcomes['tuned']} of {len(stale)} stale results again"
        summary += "".join(f", {outcomes[name]} {name}" for name in ("failed", "skipped") if outcomes[name])
        typer.echo(f"{summary}." if stale else "No result is stale.")
    return outcomes["tuned"] == len(stale)
