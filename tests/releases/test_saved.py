"""What each release stored still opens, whole. A folder of saved data never changes."""

import base64
import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import MetaData, insert

from hiptune import Client
from hiptune.db.database import Database
from tests.service.bare import serving


def each_with(name):
    folders = sorted(path.parent for path in Path(__file__).parent.glob(f"*/{name}"))
    return pytest.mark.parametrize("release", folders, ids=lambda path: path.name)


@pytest.fixture
def saved(release, tmp_path):
    path = tmp_path / "saved.db"
    path.write_bytes(gzip.decompress((release / "hiptune.db.gz").read_bytes()))
    return path


def archived(release, kind):
    lines = map(json.loads, gzip.decompress((release / "archive.jsonl.gz").read_bytes()).splitlines())
    return [line for line in lines if line["kind"] == kind]


def includes(now, then):
    """A later release may add fields, but changes none."""
    if isinstance(then, dict):
        return all(name in now and includes(now[name], value) for name, value in then.items() if name != "stale")
    if isinstance(then, list):
        return len(now) == len(then) and all(map(includes, now, then))
    return now == then


def check_results(running, release):
    lines, http, trials = archived(release, "result"), running.http, []
    assert len(http.get("/results?best=true&format=2").json()["items"]) == len(lines) > 2
    with Client(str(http.base_url)) as client:
        for line in lines:
            result, path = line["result"], f"/results/{line['result']['id']}"
            assert includes(client.best(result["problem"]).model_dump(mode="json"), result)
            assert http.get(path).json()["binary_sha256"] == line["binary_sha256"]
            assert http.get(f"{path}/source").text == line["source"]
            assert http.get(f"{path}/binary").content == base64.urlsafe_b64decode(line["binary"])
            trials += http.get(f"{path}/trials").json()
        layer = next(line["result"]["problem"] for line in lines if line["result"]["problem"]["op"] == "conv")
        assert client.best(layer | {"n": 5}, fallback="nearest").match == "nearest"
    assert includes(trials, [trial for line in archived(release, "trials") for trial in line["trials"]])


def copy_to_postgres(saved, location, monkeypatch):
    """The same rows, in the tables that the same revision made."""
    with closing(sqlite3.connect(saved)) as source:
        source.row_factory = sqlite3.Row
        [revision] = source.execute("SELECT version_num FROM alembic_version").fetchone()
        with monkeypatch.context() as patch:
            patch.setattr(command, "upgrade", lambda config, _, real=command.upgrade: real(config, revision))
            with closing(Database(location)) as target, target.write() as connection:
                then = MetaData()
                then.reflect(connection, only=lambda name, _: name != "alembic_version")
                for table in then.sorted_tables:
                    names = ", ".join(f'"{column.name}"' for column in table.c if not column.computed)
                    if rows := [dict(row) for row in source.execute(f"SELECT {names} FROM {table.name}")]:
                        connection.execute(insert(table), rows)


@each_with("hiptune.db.gz")
@pytest.mark.both_engines
def test_a_saved_database_serves_all_that_it_held(release, saved, location, monkeypatch):
    with closing(sqlite3.connect(saved)) as before:
        jobs = set(before.execute("SELECT id, state FROM jobs"))
    assert {state for _, state in jobs} == {"queued", "cancelled", "done"}
    if "://" in location:
        copy_to_postgres(saved, location, monkeypatch)
    with serving(location if "://" in location else str(saved)) as running:
        assert {(job["id"], job["state"]) for job in running.http.get("/jobs?format=2").json()["items"]} == jobs
        assert [(miss["problem"]["m"], miss["count"]) for miss in running.http.get("/misses").json()] == [(96, 1)]
        check_results(running, release)


@each_with("archive.jsonl.gz")
@pytest.mark.both_engines
def test_a_saved_archive_restores(release, location):
    with serving(location) as running:
        running.http.post("/restore", content=(release / "archive.jsonl.gz").read_bytes()).raise_for_status()
        check_results(running, release)
        first_line = gzip.decompress(running.http.get("/export").content).partition(b"\n")[0]
        assert [json.loads(first_line)] == archived(release, "hiptune_archive")
