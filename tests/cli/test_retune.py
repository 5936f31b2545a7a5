"""Stale results, after a real edit to a copy of the package."""

import hashlib
import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import hiptune
from hiptune import Client
from hiptune.db import fleet
from hiptune.db.database import Database
from hiptune.kernels import registry
from tests.exports.stored import run
from tests.service.bare import AMD, answer, store
from tests.service.running import GEMM, Process, Served

EDIT = "constexpr int A_LATER_RELEASE = 1;\n"
TRANSFORM = {"op": "transform", "shape": "2x4"}


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    """A database with two results, and a plan that was given out but not stored."""
    with Served(tmp_path_factory.mktemp("before") / "hiptune.db") as old:
        results = old.tune(GEMM | {"templates": ["tiled_gemm"]}), old.tune(TRANSFORM)
        return old.db, *results, old.http.get("/best?op=transform&shape=3x4&fallback=nearest").json()


@pytest.fixture
def db(before, tmp_path):
    return shutil.copy(before[0], tmp_path / "hiptune.db")


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """How to run a hiptune in which only the transform's template has changed."""
    root = tmp_path_factory.mktemp("upgraded")
    shutil.copytree(Path(hiptune.__file__).parent, root / "hiptune")
    with (root / "hiptune/kernels/templates/tensor_transform.hip").open("a") as template:
        template.write(EDIT)
    return {"cwd": root, "env": os.environ | {"PYTHONPATH": str(root)}}


def retune(*arguments, **options):
    with Process("retune", "--trials", 1, "--backend", "cpu", *arguments, **options) as process:
        return process.communicate()[0].splitlines(), process.returncode


@pytest.mark.slow
def test_a_stale_result_is_served_as_it_was_until_retune(before, db, upgraded):
    _, untouched, old, plan = before
    with Served(db, **upgraded) as new, Client(new.url) as client:
        assert new.http.get("/best", params=TRANSFORM).json() == old | {"stale": True}
        assert new.http.get("/results?stale=true").json()["items"] == [old | {"stale": True}]
        assert new.http.get("/results?stale=false").json()["items"] == [untouched]
        assert (client.kernel(TRANSFORM)(np.ones((2, 4, 4, 4)), np.ones((4, 4))) == 64).all()
        refused = new.http.get(f"/results/{plan['id']}/source")
        assert (refused.status_code, "changed" in refused.json()["detail"]) == (404, True)

        [line], status = retune("--url", new.url, "--json")
        fresh = new.http.get("/best", params=TRANSFORM).json()
        assert (json.loads(line), status) == ({"old_id": old["id"], "result": fresh, "error": None}, 0)
        assert (fresh["stale"], fresh["config"]) == (False, old["config"])
        assert EDIT in new.http.get(f"/results/{fresh['id']}/source").text
        assert hashlib.sha256(new.http.get(f"/results/{old['id']}/source").content).hexdigest() == old["source_sha256"]
        assert retune("--url", new.url) == (["No result is stale."], 0)


def test_a_local_retune_sees_a_new_compiler_and_skips_other_machines(before, db):
    _, *olds, _ = before
    with closing(Database(db)) as database:
        with database.write() as connection:
            # As an earlier compiler would have left it: the device and its results agree, so none looks stale.
            connection.exec_driver_sql("UPDATE devices SET info = json_set(info, '$.compiler', 'old')")
            changes = "compiler = 'old', document = json_set(document, '$.compiler', 'old')"
            connection.exec_driver_sql(f"UPDATE results SET {changes}")
            fleet.announce(connection, AMD)
            fleet.forget(connection, AMD.id)
        store(database, answer(GEMM, template_sha256="old"))
    lines, status = retune("--db", db)
    assert " ".join(lines[1].split()).startswith(f"1/3 skipped gemm m=24 n=20 k=12 on {AMD.device.key}: ")
    assert (lines[-1], status) == ("Tuned 2 of 3 stale results again, 1 skipped.", 1)
    assert retune("--db", db, "--device", olds[0]["device"]["key"]) == (["No result is stale."], 0)


def test_a_new_template_gets_its_chance_once(tmp_path):
    db, others = tmp_path / "hiptune.db", [name for name in registry.templates() if name != "explicit_gemm"]
    run(f"tune conv 1x4x6x6,4x4x3x3 --template implicit_gemm --trials 1 --backend cpu --db {db}")
    with closing(Database(db)) as database:
        with database.write() as connection:  # as if `explicit_gemm` had been installed since
            known = "json_set(document, '$.search.known_templates', json(?))"
            connection.exec_driver_sql(f"UPDATE results SET document = {known}", (json.dumps(others),))
        assert "Tuned 1 of 1" in run(f"retune --trials 1 --backend cpu --db {db}").stdout
        with database.read() as connection:
            tried = connection.exec_driver_sql("SELECT json_extract(document, '$.template') FROM trials").scalars()
            assert list(tried) == ["implicit_gemm", "explicit_gemm"]
    assert run(f"retune --backend cpu --db {db}").stdout == "No result is stale.\n"
