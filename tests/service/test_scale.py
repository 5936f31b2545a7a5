"""What keeps look-ups quick in a large database, and beside a search."""

import re
from contextlib import closing
from itertools import product

import pytest
from sqlalchemy import event

from benchmarks.service import stock
from hiptune.db.database import Database
from hiptune.db.tables import metadata
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.service.core import Service
from tests.service.bare import AMD, answer, refusal, store
from tests.service.running import GEMM

TRANSFORM = {"op": "transform", "k": 8, "batch": 100}


@pytest.mark.both_engines
def test_no_statement_of_a_fallback_scans_a_table(bare):
    bare.join(AMD)
    store(bare.database, answer(TRANSFORM))
    statements = []
    with bare.database.read() as connection:
        event.listen(connection.engine, "before_cursor_execute", lambda _, __, *sent: statements.append(sent[:2]))
        assert bare.service.best(parse_problem(TRANSFORM | {"batch": 200}), None, "nearest").match == "nearest"
        asked, explain = list(statements), "EXPLAIN QUERY PLAN"
        if bare.database.networked:  # it would rightly scan tables as small as these
            connection.exec_driver_sql("SET enable_seqscan = off")
            explain = "EXPLAIN"
        plans = ["\n".join(row[-1] for row in connection.exec_driver_sql(f"{explain} {sql}", it)) for sql, it in asked]
    text, growing = "\n".join(plans), "|".join(metadata.tables.keys() - {"devices"})
    for table in ("lanes", "best", "results", "trials"):
        assert re.search(rf"(SEARCH|on) {table}\b", text)
    assert not re.search(rf"(SCAN|Seq Scan on) ({growing})\b", text)
    assert len(re.findall(r"Index (Only )?Scan", text)) == text.count("Index Cond")  # nor a whole index


def test_a_gpu_admits_a_product_without_planning_and_still_refuses_what_nothing_serves(bare, monkeypatch):
    bare.join(AMD)
    for body, field in [(TRANSFORM | {"k": 1000, "batch": 1}, "op"), (GEMM | {"templates": ["winograd"]}, "templates")]:
        assert refusal(bare.http.post("/tune?wait=0", json=body)) == (422, "unsupported", field)
    monkeypatch.delattr(registry, "spaces")
    for body in (GEMM, {"op": "conv", "shape": "1x4x8x8,4x4x3x3"}):
        assert bare.http.post("/tune?wait=0", json=body).status_code == 202


def test_a_look_up_of_too_large_a_problem_is_refused_and_is_no_miss(bare):
    bare.join(AMD)
    assert refusal(bare.http.get("/best?op=gemm&shape=2000000x2000000x1")) == (422, "invalid", "shape")
    assert bare.http.get("/misses").json() == []


def test_a_layout_is_kept_only_where_it_moves_an_element():
    def strides(problem):
        return [[step for size, step in zip(it.shape, it.strides, strict=True) if size > 1] for it in problem.operands]

    for c, k, groups, side, taps in product((1, 2, 4), (1, 2), (1, 2), (1, 2, 3), (1, 2)):
        window = {"n": 2, "c": c, "groups": groups, "input": [side, 1], "filter": [taps, 1]}
        for fields in (window | {"op": "conv", "k": k}, window | {"op": "im2col"}):
            if taps <= side and c % groups == k % groups == 0:
                plain = parse_problem(fields)
                moves = strides(plain) != strides(plain.model_copy(update={"layout": "nhwc"}))
                assert parse_problem(fields | {"layout": "nhwc"}).layout == ("nhwc" if moves else "nchw")


def test_the_benchmarks_rows_are_served_as_real_ones(tmp_path):
    layer = parse_problem(TRANSFORM)
    assert len(stock.fill(tmp_path / "db", AMD.device, [layer], 3)) == 3
    with closing(Database(tmp_path / "db")) as database:
        service = Service(database)
        found = service.best(stock.resized(layer, 2), None)
        assert (found.stale, service.result(found.id)) == (False, found)
        assert service.best(stock.resized(layer, 3), None, "nearest").match == "nearest"
