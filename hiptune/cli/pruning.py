"""`hiptune prune`."""

from contextlib import closing
from typing import Annotated

import httpx
import typer
from pydantic import ValidationError

from hiptune.cli import output
from hiptune.cli.app import app
from hiptune.cli.options import Db, Json, Url, option
from hiptune.cli.stores import open_store
from hiptune.client.connection import Connection, read_answer
from hiptune.model.errors import from_validation, invalid
from hiptune.model.pruning import Pruned, PruneRequest


@app.command()
def prune(
    context: typer.Context,
    days: Annotated[float, option("days", "Keep whatever is newer than this.")] = PruneRequest().days,
    keep_trials: Annotated[bool, option("keep-trials", "Keep the trials of the results that stay.")] = False,
    stale_bests: Annotated[bool, option("stale-bests", "Also delete the old best results that are stale.")] = False,
    dry_run: Annotated[bool, option("dry-run", "Only count what would be deleted.")] = False,
    url: Url = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Delete old jobs, trials and former winners. Every current best stays, unless you say otherwise."""
    with output.reported_errors(as_json):
        try:
            request = PruneRequest(days=days, keep_trials=keep_trials, stale_bests=stale_bests, dry_run=dry_run)
        except ValidationError as error:
            raise from_validation(error) from None
        with open_store(context, url, db) as store:
            if isinstance(store, Connection):
                patience = httpx.Timeout(None, connect=10)  # the answer comes when all is deleted
                pruned = read_answer(store.send("POST", "/prune", params=dict(request), timeout=patience), Pruned)
            elif store.devices():
                pruned = _in_database(db, request)
            else:
                raise invalid("db", "there is no such database, or it has never had a device")
    counts = f"{pruned.jobs} jobs, {pruned.trials} trials, {pruned.former_winners} former winners"
    summary = f"{'Would delete' if dry_run else 'Deleted'} {counts} and {pruned.stale_bests} stale best results."
    typer.echo(pruned.model_dump_json() if as_json else summary)


def _in_database(db: str | None, request: PruneRequest) -> Pruned:
    from hiptune.db.database import Database
    from hiptune.service.core import Service

    with closing(Database(db)) as database:
        return Service(database).prune(request)
