"""Filters, pages and formats of `/results`, `/jobs` and `/misses`."""

from itertools import product
from random import Random

import pytest
from sqlalchemy import insert

from hiptune.client.connection import Connection
from hiptune.db import listing, results, tables
from hiptune.model.ops import parse_problem
from hiptune.model.queries import JobQuery, ResultQuery
from tests.exports.stored import genuine, keep, ranged
from tests.service.bare import AMD, NVIDIA, answer, store

TRANSFORM = {"op": "transform", "shape": "2x4"}
PLAIN = {"op": "conv", "shape": "1x4x8x8,4x4x3x3"}
LATER = PLAIN | {"pad_end": 1}
NOW = {"op": ["gemm", "conv"], "dtype": ["fp32", "fp16"], "template": ["a", "b"], "is_best": [True, False]}


def fill(database, count):
    """Rows of every kind but one: no `conv` is in fp16."""
    result, random = answer(TRANSFORM).result, Random(0)
    kinds = [dict(zip(NOW, it, strict=True)) for it in product(*NOW.values()) if it[:2] != ("conv", "fp16")]
    rows = [results.columns(result) | random.choice(kinds) | {"id": str(number)} for number in range(count)]
    with database.write() as connection:
        connection.execute(
            insert(tables.results), [it | {"document": it["document"].replace(result.id, it["id"])} for it in rows]
        )
    return rows


@pytest.mark.both_engines
def test_the_pages_of_a_filter_hold_its_results_newest_first(bare):
    bare.join(AMD)
    rows = fill(bare.database, 60)
    for op, dtype, best, limit in product((None, "conv"), (None, "fp16"), (False, True), (3, 100)):
        wanted = {name: it for name, it in {"op": op, "dtype": dtype, "is_best": best}.items() if it}
        found, query = [], ResultQuery(op=op, dtype=dtype, best=best, limit=limit)
        while True:
            page = bare.service.results(query)
            found += [result.id for result in page.items]
            if not page.next:
                break
            assert len(page.items) == limit
            query = query.model_copy(update={"cursor": page.next})
        assert found == [row["id"] for row in reversed(rows) if wanted.items() <= row.items()]


def test_a_filter_that_matches_nothing_takes_no_step_for_each_row(bare):
    bare.join(AMD)
    fill(bare.database, 3000)
    column, steps = tables.results.c, []
    stale = results.is_stale([AMD.device], [answer(TRANSFORM).result.template_sha256])
    with bare.database.read() as connection:
        connection.connection.set_progress_handler(lambda: steps.append(1), 1)
        for conditions in ([column.op == "conv", column.dtype == "fp16"], [stale], [column.device_key == "none"]):
            steps.clear()
            assert listing.page(connection, conditions, 100, None).items == []
            assert 0 < len(steps) < 3000


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_nor_does_postgres_read_each_row_once_it_has_statistics(bare):
    bare.join(AMD)
    fill(bare.database, 3000)
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'results'"
    with bare.database.write() as connection:
        connection.exec_driver_sql("UPDATE results SET op = 'rare' WHERE number = 1; ANALYZE results")
        connection.exec_driver_sql("SET LOCAL enable_seqscan = off")  # which suits so small a table
        before = connection.exec_driver_sql(read).scalar()
        assert listing.newest(connection, [tables.results.c.op == "rare"], 100) == [1]
        assert 0 < connection.exec_driver_sql(read).scalar() - before < 300


@pytest.mark.both_engines
def test_every_answer_names_the_current_best(bare):
    former, current = (keep(bare.database, genuine(TRANSFORM, index)) for index in (1, 2))
    bare.join(NVIDIA)
    other = store(bare.database, answer(TRANSFORM, device=NVIDIA.device))
    listed = {it["id"]: it["best_id"] for it in bare.http.get("/results").json()["items"]}
    assert listed == {former.id: current.id, current.id: current.id, other.id: other.id}
    assert bare.http.get(f"/results/{former.id}").json()["best_id"] == current.id
    tuned = bare.http.post("/tune", json=TRANSFORM | {"device": "hip"})
    assert tuned.json()["best_id"] == current.id


def test_a_search_that_keeps_the_winner_renews_its_date(bare):
    found = genuine(TRANSFORM)
    first, again = (bare.service.result(keep(bare.database, found).id) for _ in range(2))
    assert again.created_at == first.created_at <= first.search.finished_at < again.search.finished_at


@pytest.mark.both_engines
def test_rows_that_the_first_client_cannot_read_are_listed_only_in_format_2(bare):
    bare.join(AMD)
    for fields in (PLAIN, LATER):
        store(bare.database, answer(PLAIN, id=str(len(fields)), problem=parse_problem(fields)))
        bare.http.get("/best", params=fields | {"dtype": "fp16", "tune": True})
    for path in ("/results", "/jobs", "/misses"):
        for query, expected in [("", [False]), ("?format=2", [False, True])]:
            listed = bare.http.get(path + query).json()
            rows = listed if path == "/misses" else listed["items"]
            assert sorted("pad_end" in row["problem"] for row in rows) == expected
    link = Connection(str(bare.http.base_url), None)
    jobs = link.jobs(JobQuery()).items
    assert len(link.results(ResultQuery()).items) == len(jobs) == 2
    assert {(it.problem, it.job_id) for it in link.misses(None, 9)} == {(it.problem, it.id) for it in jobs}
    assert link.jobs(JobQuery(id=[jobs[1].id, "none"])).items == jobs[1:]
    link.close()


@pytest.mark.both_engines
def test_a_range_is_stale_once_the_template_of_any_span_changes(bare):
    whole = parse_problem({"op": "gemm", "shape": "64x64x64", "m_min": 1})
    found = ranged(whole, AMD.device, "tiled_gemm", {(1, 8): {8: 1.0}, (9, 64): {64: 2.0}})
    first, last = found.result.spans
    for name, sha256 in (("fresh", bare.service.catalog.templates["skinny_gemm"]), ("stale", "0" * 64)):
        spans = first.model_copy(update={"template": "skinny_gemm", "template_sha256": sha256}), last
        result = found.result.model_copy(update={"spans": spans, "id": name})
        keep(bare.database, found.model_copy(update={"result": result}))
    bare.join(AMD)
    for name, stale in (("fresh", False), ("stale", True)):
        items = bare.http.get("/results", params={"format": 2, "stale": stale}).json()["items"]
        assert [(it["id"], it["stale"]) for it in items] == [(name, stale)]
