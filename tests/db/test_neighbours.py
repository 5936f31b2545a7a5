import random
from contextlib import closing
from datetime import UTC, datetime
from typing import Literal

import pytest

from hiptune.db import fleet, neighbours, results
from hiptune.db.database import Database
from hiptune.model import ops
from hiptune.model.ops import parse_problem
from hiptune.model.plan import OUT
from hiptune.model.problem import Extent, Problem
from hiptune.model.result import Result
from hiptune.model.similarity import Profile
from hiptune.model.task import Artifact
from tests.service.bare import AMD, NVIDIA

LINEAR = {"op": "gemm", "m": 512, "n": 1024, "k": 768, "trans_b": True}
FP8 = LINEAR | {"dtype": "fp8_e4m3", "a_scale": "row", "b_scale": "column"}
CONV = {"op": "conv", "n": 8, "c": 64, "k": 64, "input": [56, 56], "filter": [3, 3], "pad": 1}
GROUPED = LINEAR | {"op": "grouped_gemm", "groups": 8}
MOE = {"op": "moe", "m": 16, "hidden": 256, "width": 128, "experts": 8, "top_k": 2, "dtype": "bf16"}
SOFTMAX = {"op": "softmax", "rows": 64, "columns": 1000}


class Softmax(Problem):
    """An op such as another package would add."""

    op: Literal["softmax"] = "softmax"
    rows: Extent
    columns: Extent
    scale: float = 1.0
    causal: bool = False

    flops = property(lambda self: self.output.count)
    inputs = property(lambda self: (self.output.model_copy(update={"name": "x"}),))
    output = property(lambda self: self._operand(OUT, (self.rows, self.columns), (self.columns, 1)))

    @classmethod
    def fields_from_shape(cls, shape):
        return {}

    def settled(self):
        return self


@pytest.fixture
def db(location, monkeypatch):
    monkeypatch.setitem(ops._BUILT_IN, "softmax", Softmax)
    with closing(Database(location)) as database, database.write() as connection:
        fleet.announce(connection, AMD)
        fleet.announce(connection, NVIDIA)
        yield connection


def store(db, fields, name, device=AMD.device):
    result = Result(
        id=name, problem=fields, device=device.identity, created_at=datetime.now(UTC), compiler="c",
        compile_options=(), source_sha256="s", template="t", template_sha256="h", config={}, operands=(),
        launches=(), timing=None, search=None,
    )  # fmt: skip
    results.save(db, Artifact(result=result, source="", binary=b""))
    results.promote(db, result, None)


def nearest(db, fields, count=9):
    return neighbours.nearest(db, parse_problem(fields), AMD.device.key, count)


@pytest.mark.parametrize(
    ("problem", "changes"),
    [
        (LINEAR, [{"bias": True}, {"m": 777}, {"m": 16}, {"n": 1088}, {"k": 64}, {"trans_b": False}]),
        (LINEAR | {"trans_a": True}, [{"k": 8192}, {"m": 520}]),
        *(
            (FP8, [near, {"m": 16}, {"n": 64}, far])
            for near, far in [
                ({"constant_weights": True, "fast_accumulation": True}, {"gated": True}),
                ({"a_scale": "tensor", "b_scale": "none"}, {"a_scale": "block"}),
                ({"out_dtype": "fp16", "b_dtype": "fp8_e5m2"}, {"b_scale": "block"}),
            ]
        ),
        (CONV, [{"activation": "relu"}, {"n": 5}, {"n": 256}, {"k": 72}, {"c": 8, "input": [7, 7]}, {"stride": 2}]),
        *(
            (CONV, [{"c": 512, "k": 512, "input": [7, 7]}, far])
            for far in [
                {"layout": "nhwc"},
                {"direction": "backward_data"},
                {"filter": [5, 5]},
                {"groups": 2},
                {"input": [56], "filter": [3]},
            ]
        ),
        (CONV | {"groups": 64}, [{"c": 256, "k": 256, "groups": 256}, {"groups": 32}]),
        (GROUPED, [{"m": 16}, {"groups": 16}, {"gated": True}]),
        (MOE, [{"activation": "gelu"}, {"m": 4096}, {"top_k": 4}, {"width": 32}, {"b_dtype": "int4"}]),
        ({"op": "transform", "k": 10, "batch": 100}, [{"batch": 9000}, {"k": 11}]),
        (SOFTMAX, [{"scale": 0.5}, {"rows": 4096}, {"columns": 1024}, {"causal": True}]),
    ],
)
def test_neighbours_come_in_order_of_likeness(db, problem, changes):
    for rank, change in enumerate(changes):
        store(db, problem | change, str(-rank))
    assert nearest(db, problem) == [str(-rank) for rank in range(len(changes))]


@pytest.mark.both_engines
def test_a_neighbour_is_the_current_best_of_another_problem_with_this_op_dtype_and_device(db):
    store(db, LINEAR, "itself")
    store(db, LINEAR | {"dtype": "fp16"}, "half")
    store(db, LINEAR | {"m": 500}, "elsewhere", NVIDIA.device)
    store(db, CONV, "conv")
    assert nearest(db, LINEAR) == []
    store(db, LINEAR | {"m": 1}, "former")
    store(db, LINEAR | {"m": 1}, "current")
    assert nearest(db, LINEAR) == ["current"]


@pytest.mark.both_engines
def test_the_same_layer_is_found_in_a_crowd_of_its_size(db):
    draw = random.Random(0).randint
    crowd = {str(i): LINEAR | {"m": draw(400, 600), "n": draw(1025, 1200), "k": draw(700, 767)} for i in range(100)}
    crowd |= {f"m={m}": LINEAR | {"m": m} for m in range(2048, 2100, 2)}
    for name, fields in crowd.items():
        store(db, fields, name)
    profile = Profile.of(parse_problem(LINEAR))
    ranked = sorted(crowd, key=lambda name: profile.distance(Profile.of(parse_problem(crowd[name]))))
    assert nearest(db, LINEAR, 3) == ranked[:3] == ["m=2048", "m=2050", "m=2052"]


def query_plan(db, statement, values):
    text = statement.params(values).compile(db, compile_kwargs={"literal_binds": True})
    return [step.detail for step in db.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}")]


def test_a_look_up_neither_scans_nor_sorts_a_table(db):
    values = {"lane": 1, "position": 1.0, "problems": ["a", "b"], "device": "d"}
    for statement in (neighbours.BESIDE, neighbours.PROBLEMS):
        steps = query_plan(db, statement, values)
        assert sum(step.startswith("SEARCH") for step in steps) == 2
        assert not [step for step in steps if "B-TREE" in step or (step.startswith("SCAN") and "anon" not in step)]
