"""`hiptune.tune_source`: the examples, faulty kernels, what is stored, and bad calls."""

import runpy
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import hiptune
from hiptune import HiptuneError
from hiptune.db import trials
from hiptune.db.database import Database
from hiptune.devices.targets import describe
from hiptune.devices.user_source import UserSource
from hiptune.source import tuning
from hiptune.source.arguments import Arguments
from hiptune.source.warm import keeper
from tests import code_object
from tests.running import compiled
from tests.service.running import Served

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
X, Y = np.random.default_rng(0).random((2, 7, 9), np.float32)

backends = pytest.mark.parametrize("backend", ["cpu", pytest.param("auto", id="gpu", marks=pytest.mark.gpu)])


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    yield tmp_path_factory.mktemp("source") / "hiptune.db"
    keeper.close()


@pytest.fixture
def axpy(db):
    def tune(source=HERE / "faulty.hip", kernel="axpy", **changes):
        arguments = [Y, X, np.zeros(1, np.int32), np.empty(X.size, np.int32), np.float32(1.5), np.int32(X.size)]
        call = {"arguments": arguments, "expected": {0: Y + 1.5 * X + 2, 2: X.size, 3: None}}
        call |= {"space": {"FAULT": ["SOUND"]}, "block": 32, "grid": 2, "constants": {"offset": np.float32(2)}}
        return hiptune.tune_source(source, kernel, **call | {"backend": "cpu", "db": db} | changes)

    return tune


def trials_of(db, result):
    with closing(Database(db)) as database, database.read() as connection:
        return trials.of_result(connection, result.id)


@backends
@pytest.mark.parametrize(("example", "size"), [("stencil", (70, 37)), ("rms_norm", (5, 520))])
def test_an_example_tunes(db, backend, example, size):
    tune = runpy.run_path(EXAMPLES / example / "tune.py")["tune"]
    result = tune(*size, budget={"trials": 3}, backend=backend, db=db)
    assert (result.verified, result.search.trials, result.search.failed) == (True, 3, 0)
    assert 0 < result.timing.median_us <= result.timing.default_us


@pytest.mark.hiprtc
@pytest.mark.parametrize(
    ("file", "kernel"), [("stencil/blur.hip", "blur"), ("rms_norm/rms_norm.hip", "rms_norm<THREADS, VECTOR>")]
)
def test_an_example_compiles_for_gfx942(file, kernel):
    macros = {"BX": 64, "BY": 4, "ROWS": 2, "THREADS": 256, "VECTOR": 4}
    binary = compiled(describe("gfx942"), UserSource.read(EXAMPLES / file).render("hip", kernel, macros))
    ((name, built),) = code_object.kernels(binary).items()
    assert kernel.partition("<")[0] in name
    assert built.scratch_bytes == 0


@pytest.mark.parametrize(
    "arch", [pytest.param("gfx942", marks=pytest.mark.hiprtc), pytest.param("sm_90", marks=pytest.mark.nvrtc)]
)
def test_the_judge_compiles_for_gpus(tmp_path, arch):
    outputs = [np.zeros(3, dtype) for dtype in (np.float16, np.int64, np.int16)]
    given = Arguments(outputs, dict.fromkeys(range(3), np.ones(3)), {}, None, None).written(tmp_path, 1)
    assert b"compare_arg2" in compiled(describe(arch), given.source)


FAULTS = {
    "WRONG_TAIL": "argument 0 at [4, 5] is",
    "WRONG_COUNT": "argument 2 at [0] is 62.0, but should be 63.0",
    "PAST_THE_END": "past the end of argument 0",
    "BEFORE_THE_START": "before the start of argument 1",
    "INTO_AN_INPUT": "wrote to argument 1, which is not in `expected`",
    "ONLY_ONCE": "on a later launch",
    "DONE_FLAG": "on a later launch",
    "TRUSTS_ZERO": "the workspace held 0x00",
    "CRASH": "",
}


@backends
def test_each_fault_is_recorded_the_sound_kernel_wins_and_no_array_changes(axpy, db, backend):
    before = X.copy(), Y.copy()
    space = {"FAULT": [*FAULTS, "SOUND"]}
    result = axpy(space=space, sampler="exhaustive", budget={"trials": 10}, backend=backend)
    assert result.config == {"FAULT": "SOUND"}
    failures = {trial.config["FAULT"]: trial.detail for trial in trials_of(db, result) if trial.outcome != "ok"}
    assert failures.keys() == FAULTS.keys()
    for fault, words in FAULTS.items():
        assert words in failures[fault]
    np.testing.assert_array_equal((X, Y), before)


def test_a_second_call_is_answered_from_the_database_unless_something_that_matters_differs(axpy, tmp_path, monkeypatch):
    first = axpy()
    monkeypatch.setattr(tuning, "_search", lambda *_: 1 / 0)
    assert axpy(budget={"trials": 9}) == first
    moved = shutil.copytree(HERE, tmp_path / "moved")
    assert axpy(moved / "faulty.hip") == first
    (moved / "faults.h").write_text((HERE / "faults.h").read_text() + "#define MORE")
    count, workspace, right = np.zeros(1, np.int32), np.empty(X.size, np.int32), Y + 1.5 * X + 2
    for change in [
        {"source": moved / "faulty.hip"},
        {"kernel": "::axpy"},
        {"space": {"FAULT": ["SOUND", "CRASH"]}},
        {"block": 64},
        {"grid": 3},
        {"shared_bytes": 4},
        {"arguments": [Y, X, count, workspace, np.float32(1.25), np.int32(X.size)]},
        {"arguments": [Y, X.ravel(), count, workspace, np.float32(1.5), np.int32(X.size)]},
        {"arguments": [Y, X + 1, count, workspace, np.float32(1.5), np.int32(X.size)]},
        {"expected": {0: right + 1, 2: X.size, 3: None}},
        {"constants": {"offset": np.float32(3)}},
        {"rtol": 1e-3},
        {"atol": 1e-3},
        {"force": True},
    ]:
        with pytest.raises(ZeroDivisionError):
            axpy(**change)


def test_the_service_shows_a_stored_result_and_exports_it_but_takes_no_source(axpy, db):
    result = axpy()
    with Served(db) as served:
        listed = served.http.get("/results?op=source&format=2").json()["items"]
        (shown,) = (item for item in listed if item["id"] == result.id)
        assert (shown["problem"]["kernel"], shown["config"], shown["stale"]) == ("axpy", {"FAULT": "SOUND"}, False)
        assert served.http.get("/results?op=source").json()["items"] == []
        (entry,) = served.http.get(f"/results/{result.id}/t4").json()["results"]
        assert entry["configuration"] == {"template": "source", "FAULT": "SOUND"}
        refusal = served.http.post("/tune", json=result.problem.model_dump(mode="json"))
        assert (refusal.status_code, refusal.json()["field"]) == (422, "op")


def test_tensors_of_any_type_and_one_array_in_two_places(tmp_path, db):
    torch = pytest.importorskip("torch")
    (file := tmp_path / "twice.cu").write_text(
        "#include <cuda_bf16.h>\n"
        "__global__ void twice(__nv_bfloat16* y, const __nv_bfloat16* x, long long* wide) {\n"
        "    y[blockIdx.z] = __float2bfloat16(SCALE * __bfloat162float(x[blockIdx.z]));\n"
        "    *wide = (1LL << 60) + LOW;\n"
        "}\n"
    )
    x, wide = torch.arange(1.0, 6.0, dtype=torch.bfloat16, requires_grad=True), torch.zeros(1, dtype=torch.int64)
    call = {"arguments": [x, x, wide], "expected": {0: -2.5 * x, 2: 2**60 + 1}, "block": 1, "grid": (1, 1, 5)}
    space = {"SCALE": [-2.5, 2], "LOW": [0, 1]}
    result = hiptune.tune_source(file, "twice", space=space, budget={"trials": 4}, backend="cpu", db=db, **call)
    assert (result.config, result.search.failed) == ({"SCALE": -2.5, "LOW": 1}, 3)
    assert x.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"space": {"FAULT": ["UNKNOWN"]}}, "compile_error", "faulty.hip:14"),
        ({"space": {"FAULT": ["WRONG_TAIL"]}}, "wrong_result", "with FAULT=WRONG_TAIL: argument 0 at [4, 5] is"),
        ({"arguments": [Y, X], "expected": {0: X}}, "rejected", "launch axpy: the kernel takes 6 arguments, but got 2"),
        ({"constants": {"absent": X}}, "rejected", "absent"),
        ({"block": 2048}, "rejected", "2048 threads"),
        ({"where": lambda config: False}, "invalid", "where: is false for each"),
        ({"space": {"FAULT": "SOUND"}}, "invalid", "must have a list"),
        ({"space": {"FAULT": [None]}}, "invalid", "a number or a string"),
        ({"space": dict.fromkeys("ABC", range(101))}, "invalid", "1,030,301 combinations"),
        ({"grid": lambda config: 63 / 32}, "invalid", "grid: must give one to three whole numbers"),
        ({"arguments": [Y, 3]}, "invalid", "argument 1 has the type int"),
        ({"arguments": [Y.T]}, "invalid", "not contiguous"),
        ({"arguments": [Y, Y[1:]]}, "invalid", "overlaps"),
        ({"expected": {}}, "invalid", "at least one"),
        ({"expected": {4: X}}, "invalid", "4 is not the place of an array"),
        ({"expected": {0: X.T}}, "invalid", "has the shape (9, 7)"),
        ({"expected": {0: Y}}, "invalid", "even an empty kernel would pass"),
        ({"rtol": float("nan")}, "invalid", "rtol"),
        ({"budget": {"trails": 3}}, "invalid", "budget.trails"),
        ({"source": "absent.hip"}, "invalid", "absent.hip"),
    ],
)
def test_a_call_that_cannot_succeed_says_why(axpy, change, code, words):
    with pytest.raises(HiptuneError) as error:
        axpy(**change)
    assert words in error.value.detail
    assert error.value.code == code
