"""Code that has changed in the database is never given out, and can be repaired."""

import hashlib
from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlalchemy import LargeBinary, Text, cast, literal, select, update

from hiptune import HiptuneError
from hiptune.client import loading
from hiptune.client.connection import Connection
from hiptune.db.database import Database
from hiptune.db.tables import artifacts
from hiptune.model.task import Report
from hiptune.tuner import check
from tests.exports.stored import genuine, keep
from tests.service.bare import AMD, refusal

TRANSFORM, OTHER = {"op": "transform", "shape": "2x4"}, {"op": "transform", "shape": "3x4"}


def damage(database, result_id, part):
    """Flips one bit."""
    with database.write() as connection:
        stored = connection.scalar(select(artifacts.c[part]).where(artifacts.c.result_id == result_id))
        data = bytearray(stored.encode() if part == "source" else stored)
        data[len(data) // 2] ^= 1 if database.networked else 0x80  # which leaves no valid UTF-8
        value = bytes(data)
        if part == "source":
            value = value.decode() if database.networked else cast(literal(value, LargeBinary), Text)
        connection.execute(update(artifacts).filter_by(result_id=result_id).values({part: value}))


@pytest.mark.both_engines
@pytest.mark.parametrize("part", ["binary", "source"])
def test_damaged_code_is_not_served_or_exported_until_an_archive_repairs_it(bare, part):
    http, found = bare.http, genuine(TRANSFORM)
    path, _ = f"/results/{keep(bare.database, found).id}", keep(bare.database, genuine(OTHER))
    result, good = http.get(path).json(), http.get("/export").content
    assert result["binary_sha256"] == hashlib.sha256(found.binary).hexdigest()
    damage(bare.database, result["id"], part)
    for route in (part, "header"):
        assert refusal(http.get(f"{path}/{route}")) == (500, "damaged", None)
    assert part == "source" or http.get(f"{path}/source").text == found.source
    partial = http.post("/restore", content=http.get("/export").content).json()
    assert (partial["results"], partial["repaired"], partial["left_out"]) == (1, 0, [result["id"]])
    assert [http.post("/restore", content=good).json()["repaired"] for _ in range(2)] == [1, 0]
    assert (http.get(path).json(), http.get(f"{path}/binary").content) == (result, found.binary)


@pytest.mark.parametrize("part", ["binary", "source"])
def test_a_search_is_given_no_damaged_code_and_its_report_repairs_it(bare, part):
    found = genuine(TRANSFORM)
    damage(bare.database, keep(bare.database, found).id, part)
    assert bare.http.post("/tune?wait=0", json=TRANSFORM).status_code == 202
    claim = bare.dispatcher.claim(AMD)
    assert (claim.task.incumbent and claim.task.incumbent.binary) == {"binary": b"", "source": None}[part]
    bare.dispatcher.report(claim.lease, Report(answer=found.model_copy(update={"binary": b"anew"}), promote=True))
    keep(bare.database, found)  # a sound binary stays, since clients may hold its hash
    assert bare.http.get(f"/results/{found.result.id}/binary").content == b"anew"


def test_a_forced_search_compiles_the_damaged_best_again(server):
    body = {"op": "transform", "shape": "5x3"}
    path = f"/results/{server.tune(body)['id']}"
    with closing(Database(server.db)) as database:
        damage(database, path.rpartition("/")[2], "binary")
    result = server.tune(body | {"force": True})
    assert hashlib.sha256(server.http.get(f"{path}/binary").content).hexdigest() == result["binary_sha256"]


def test_a_client_loads_no_binary_that_differs_from_its_hash(bare, monkeypatch):
    stored = bare.service.result(keep(bare.database, genuine(TRANSFORM)).id)
    result, loaded = stored.model_copy(update={"binary_sha256": "0" * 64}), []
    gpu = SimpleNamespace(info=AMD.device, load=lambda it: loaded.append(it) or SimpleNamespace(launcher=id))
    monkeypatch.setattr(check, "verified_binaries", lambda *_: [b"compiled here"])
    monkeypatch.setattr(loading, "_modules", {})
    with closing(Connection(str(bare.http.base_url), None)) as link:
        assert link.binary(stored) == link.binary(stored.model_copy(update={"binary_sha256": None}))
        with pytest.raises(HiptuneError, match="does not match its hash"):
            link.artifact(result)
        with pytest.warns(UserWarning, match="compiled and verified here"):
            loading.load(result, lambda: link.source(result), lambda: link.binary(result), gpu, 0)
    assert loaded == [b"compiled here"]
