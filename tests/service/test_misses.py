from contextlib import closing

import pytest

from hiptune.db import misses as table
from hiptune.db.database import Database
from hiptune.service.fallback import misses
from hiptune.service.http import server
from tests.service.bare import AMD, NVIDIA, answer, serving, store
from tests.service.running import eventually


def gemm(rows):
    return {"op": "gemm", "shape": f"{rows}x8x8"}


def ask(running, *rows, **more):
    for each in rows:
        running.http.get("/best", params=gemm(each) | {"device": "hip"} | more)


def listed(running, **query):
    return [(miss["problem"]["m"], miss["count"]) for miss in running.http.get("/misses", params=query).json()]


def stored(database):
    with database.read() as connection:
        return [(miss.problem.m, miss.count) for miss in table.most_missed(connection, None, 9)]


@pytest.mark.both_engines
def test_the_most_missed_come_first_until_they_are_tuned(bare):
    bare.join(AMD, NVIDIA)
    ask(bare, 1, 2, 2)
    assert listed(bare) == [(2, 2), (1, 1)]
    ask(bare, 1, dtype="float32")
    ask(bare, 1, fallback="nearest")
    ask(bare, 1, device="cuda")
    assert listed(bare) == [(1, 3), (2, 2), (1, 1)]
    assert (listed(bare, limit=1), listed(bare, device="cuda")) == ([(1, 3)], [(1, 1)])
    ask(bare, 1)  # and this one is still in memory when its problem is tuned
    store(bare.database, answer(gemm(1)))
    assert listed(bare, device="hip") == [(2, 2)]


def test_counts_are_stored_at_shutdown_and_on_a_timer(tmp_path, monkeypatch):
    with closing(Database(tmp_path / "a.db")) as database:
        monkeypatch.setattr(server, "FLUSH_SECONDS", 3600)
        with serving(database.path) as running:
            running.join(AMD)
            ask(running, 5)
            assert stored(database) == []
        assert stored(database) == [(5, 1)]
        monkeypatch.setattr(server, "FLUSH_SECONDS", 0.01)
        with serving(database.path) as running:
            ask(running, 5)
            eventually(lambda: stored(database) == [(5, 2)])


@pytest.mark.both_engines
def test_memory_and_the_table_are_bounded(location, monkeypatch):
    monkeypatch.setattr(server, "FLUSH_SECONDS", 3600)
    monkeypatch.setattr(misses, "MAX_PENDING", 2)
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    with serving(location) as running:
        running.join(AMD)
        ask(running, 1, 2, 3, 1)
        assert listed(running) == [(1, 2), (2, 1)]
        ask(running, 4)
        assert listed(running) == [(1, 2), (4, 1)]


def test_counts_outlast_a_failed_write(bare):
    bare.join(AMD)
    with bare.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE misses RENAME TO away")
    ask(bare, 1)
    bare.service.miss_counter.flush()
    with bare.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE away RENAME TO misses")
    ask(bare, 1)
    assert listed(bare) == [(1, 2)]
