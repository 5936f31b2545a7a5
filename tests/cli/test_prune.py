"""`DELETE /results/{id}` and `hiptune prune`."""

import json

import pytest
from sqlalchemy import func, select, update

from hiptune.db import deleting, tables
from hiptune.model.task import Progress, Report
from tests.exports.stored import genuine, keep, run, trial
from tests.service.bare import AMD, bare, refusal  # noqa: F401

pytestmark = pytest.mark.both_engines


def transform(batch):
    return {"op": "transform", "k": 4, "batch": batch}


def claimed(running, fields):
    running.join(AMD)
    assert running.http.post("/tune?wait=0", json=fields | {"force": True}).status_code == 202
    return running.dispatcher.claim(AMD).lease


def searched(running, fields, index=1, **changes):
    """A job that ends in a new best, after two trials."""
    found = genuine(fields, index, **changes)
    running.dispatcher.report(claimed(running, fields), Report(answer=found, promote=True, trials=(trial(1), trial(2))))
    return found.result.id


def counts(running, *names):
    with running.database.read() as connection:
        return [connection.scalar(select(func.count()).select_from(getattr(tables, name))) for name in names]


def test_the_next_best_takes_over_until_nothing_is_left(bare):  # noqa: F811
    http, fields = bare.http, transform(2)
    stale = searched(bare, fields, 1, time_us=1, template_sha256="old")
    slowest, fast, slow, best = (searched(bare, fields, 2 + i, time_us=us) for i, us in enumerate((9, 5, 7, 6)))
    assert all(counts(bare, "results", "artifacts", "best", "lanes", "trials"))
    for gone, heir in [(slowest, best), (best, fast), (fast, slow), (slow, stale), (stale, None)]:
        assert http.delete(f"/results/{gone}").json() == {"id": gone, "best_id": heir}
        assert http.get("/best", params=fields).json().get("id") == heir
        assert [it["id"] for it in http.get("/results?best=true").json()["items"]] == [heir] * bool(heir)
        assert (
            refusal(http.get(f"/results/{gone}"))
            == refusal(http.delete(f"/results/{gone}"))
            == (404, "not_found", "id")
        )
    assert counts(bare, "results", "artifacts", "best", "lanes", "trials") == [0] * 5
    jobs = http.get("/jobs").json()["items"]
    assert [(it["state"], it["result"], "deleted" in it["error"]) for it in jobs] == [("done", None, True)] * 5


def test_a_search_outlives_the_best_that_it_started_from(bare):  # noqa: F811
    old = keep(bare.database, genuine(transform(2)))
    lease, new = claimed(bare, transform(2)), genuine(transform(2), 2)
    assert bare.http.delete(f"/results/{old.id}").is_success
    bare.dispatcher.report(lease, Report(answer=new, promote=True))
    assert bare.http.get("/best", params=transform(2)).json()["id"] == new.result.id


def test_prune_deletes_only_the_old_and_a_dry_run_counts_the_same(bare, location, monkeypatch):  # noqa: F811
    def pruned(options):
        before, line = counts(bare, "jobs", "trials", "results"), f"prune --json {options}"
        foreseen = json.loads(run(f"{line} --dry-run --db {location}").stdout)
        assert counts(bare, "jobs", "trials", "results") == before
        assert json.loads(run(f"{line} --url {bare.http.base_url}").stdout) == foreseen
        jobs, trials, former, stale = foreseen.values()
        assert counts(bare, "jobs", "trials", "results") == [
            before[0] - jobs,
            before[1] - trials,
            before[2] - former - stale,
        ]
        return jobs, trials, former, stale

    monkeypatch.setattr(deleting, "BATCH_ROWS", 2)
    _, kept = (searched(bare, transform(2), index) for index in (1, 2))
    searched(bare, transform(3), template_sha256="old")
    bare.dispatcher.report(claimed(bare, transform(4)), Report(answer=None, trials=(trial(1, "crashed"),)))
    with bare.database.write() as connection:  # all of that was 31 days ago
        for column in (tables.jobs.c.finished_at, tables.results.c.searched_at):
            connection.execute(update(column.table).values({column: column - 31 * 86_400}))
    recent = [searched(bare, transform(5), index) for index in (1, 2)]
    bare.dispatcher.heartbeat(claimed(bare, transform(6)), Progress(), [trial(1)])

    assert pruned("--days 32") == (0, 0, 0, 0)
    assert pruned("--keep-trials") == (4, 3, 1, 0)
    assert pruned("") == (0, 4, 0, 0)
    assert pruned("--stale-bests") == (0, 0, 0, 1)
    assert {it["id"] for it in bare.http.get("/results").json()["items"]} == {kept, *recent}
    summary = run(f"prune --days 0 --db {location}").stdout
    assert summary == "Deleted 2 jobs, 4 trials, 1 former winners and 0 stale best results.\n"
    assert counts(bare, "jobs", "trials", "best") == [1, 1, 2]  # the running job keeps its trial


def test_prune_makes_no_database(tmp_path):
    assert "no such database" in run(f"prune --db {tmp_path}/typo.db", 2).stderr
    assert "days: " in run(f"prune --days -1 --db {tmp_path}/typo.db", 2).stderr
    assert not list(tmp_path.iterdir())
