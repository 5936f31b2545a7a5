"""`hiptune export` and `hiptune restore`, on databases and through the service."""

import gzip
import io
import json
import subprocess
import sys
import tracemalloc
import zlib
from contextlib import closing, contextmanager, suppress
from importlib.metadata import EntryPoint
from pathlib import Path
from random import Random

import pytest
from sqlalchemy import event, select

from hiptune.db import neighbours, restore, results, tables
from hiptune.db.database import Database
from hiptune.db.dump import dump
from hiptune.exports import archive
from hiptune.model import ops, plugins
from hiptune.model.errors import HiptuneError
from hiptune.model.jsontext import check_size
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Plan
from hiptune.model.result_id import result_id
from hiptune.service.core import Service
from hiptune.service.exporting import restore_checked
from hiptune.service.http.routes import exports
from tests.exports.stored import genuine, keep, run, trial
from tests.service.bare import AMD, NVIDIA, refusal
from tests.service.running import eventually

GEMM = {"op": "gemm", "shape": "64x64x64"}
CONV = {"op": "conv", "shape": "1x8x9x9,8x8x3x3", "pad": 1, "alpha": 0.1}
VOLUME = {"op": "cost_volume", "shape": "2x5x3x20", "disparities": 7}


def contents(database):
    """Every row that an archive carries, in the order that listings use."""
    kept = [tables.results, tables.artifacts, tables.best, tables.lanes, tables.trials, tables.devices]
    with database.read() as connection:
        return {table.name: connection.execute(select(table).order_by(*table.primary_key)).all() for table in kept}


def packed(database):
    return b"".join(dump(database))


def lines_of(data):
    return [json.loads(line) for line in gzip.decompress(data).splitlines()]


def repacked(lines):
    return gzip.compress("".join(f"{json.dumps(line)}\n" for line in lines).encode(), 1)


def merge(database, data):
    archive.check(io.BytesIO(data))
    return restore_checked(Service(database), io.BytesIO(data))


def best_id(database, fields):
    with database.read() as connection:
        return results.get_best(connection, parse_problem(fields).key, AMD.device.key).id


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """Two devices, a former winner, and more trials than one line takes."""
    with closing(Database(tmp_path_factory.mktemp("origin") / "origin.db")) as database:
        keep(database, genuine(GEMM, 1, time_us=9), [trial(1), trial(2, "compile_error")])
        keep(database, genuine(GEMM, 2, time_us=10), [trial(number) for number in range(501)])
        keep(database, genuine(CONV))
        keep(database, genuine(GEMM, 1, NVIDIA.device), [trial(1)], NVIDIA.device)
        yield database


@pytest.fixture(scope="module")
def data(origin):
    return packed(origin)


@pytest.fixture
def target(location):
    with closing(Database(location)) as database:
        yield database


def test_a_restore_gives_the_same_rows_and_a_second_changes_nothing(origin, target, tmp_path):
    run(f"export {tmp_path}/all.gz --db {origin.path}")
    first = json.loads(run(f"restore {tmp_path}/all.gz --db {target.path} --json").stdout)
    devices = [AMD.device.key, NVIDIA.device.key]
    counts = {"results": 4, "added": 4, "repaired": 0, "promoted": 3, "trials": 504, "unreadable": 0}
    assert first == counts | {"devices": devices, "left_out": []}
    assert contents(target) == contents(origin)
    again = run(f"restore - --db {target.path}", input=run(f"export --db {target.path}").stdout_bytes).stdout
    assert again == "Added 0 of 4 results, and 0 trials. 0 became the best for their problem.\n"
    assert contents(target) == contents(origin)
    assert Service(target).best(parse_problem(GEMM | {"shape": "72x64x64"}), "hip", "nearest").match == "nearest"


def test_a_real_search_survives_a_pipe(tmp_path):
    tuned = run(f"tune gemm 24x20x12 --trials 1 --backend cpu --db {tmp_path}/a.db --json").stdout
    command = [sys.executable, "-m", "hiptune", "restore", "-", "--db", tmp_path / "b.db"]
    subprocess.run(command, input=run(f"export --db {tmp_path}/a.db").stdout_bytes, check=True)
    assert run(f"best gemm 24x20x12 --db {tmp_path}/b.db --json").stdout == tuned
    refused = run(f"export --format header --result {json.loads(tuned)['id']} --db {tmp_path}/b.db", 2)
    assert "hip or cuda device" in refused.stderr


@pytest.mark.both_engines
def test_a_service_takes_and_gives_an_archive(origin, data, bare, tmp_path):
    assert bare.http.post("/restore", content=bare.http.get("/export").content).json()["results"] == 0
    (tmp_path / "in.gz").write_bytes(data)
    assert "Added 4 of 4" in run(f"restore {tmp_path}/in.gz --url {bare.http.base_url}").stdout
    assert bare.http.get("/best", params=GEMM | {"device": "hip"}).json()["id"] == best_id(origin, GEMM)
    assert contents(bare.database) == contents(origin)
    run(f"export {tmp_path}/out.gz --url {bare.http.base_url}")
    assert (tmp_path / "out.gz").read_bytes() == data


def test_the_service_refuses_bad_requests_and_changes_nothing(data, bare, monkeypatch, tmp_path):
    post, before = bare.http.post, contents(bare.database)
    assert refusal(post("/restore", content=data[:-20])) == (422, "invalid", "archive")
    assert refusal(post("/restore?force=1", content=data)) == (422, "invalid", "force")
    assert refusal(bare.http.get("/export?device=hip")) == (422, "invalid", "device")
    assert refusal(post("/restore", content=data, headers={"Origin": "null"})) == (403, "cross_site", None)
    monkeypatch.setattr(exports, "MAX_ARCHIVE_BYTES", len(data) - 1)
    assert refusal(post("/restore", content=iter([data]))) == (413, "body_too_large", "body")
    (tmp_path / "large.gz").write_bytes(bytes(2**24))
    assert "over the limit" in run(f"restore {tmp_path}/large.gz --url {bare.http.base_url}", 2).stderr
    assert contents(bare.database) == before


@pytest.mark.both_engines
def test_a_reader_who_leaves_frees_the_database(bare):
    for index in range(4):
        keep(bare.database, genuine(GEMM, index).model_copy(update={"binary": Random(index).randbytes(2**21)}))
    with bare.http.stream("GET", "/export") as response:
        next(response.iter_raw())
    with bare.database.read() as connection:
        eventually(lambda: connection.engine.pool.checkedout() == 1)


@pytest.mark.both_engines
def test_an_export_shows_one_moment_and_holds_up_no_writer(target):
    first = keep(target, genuine(CONV).model_copy(update={"binary": Random(0).randbytes(2**19)}))
    kept = [keep(target, genuine(CONV, index), best=False) for index in range(2, 40)]
    chunks = dump(target)
    start = next(chunks)
    keep(target, genuine(CONV, 39))
    lines = [line for line in lines_of(start + b"".join(chunks)) if line["kind"] == "result"]
    assert lines[-1]["result"]["id"] == kept[-1].id == best_id(target, CONV)
    assert [line["result"]["id"] for line in lines if line["best"]] == [first.id]


@pytest.mark.parametrize(
    ("ours", "theirs", "promoted"),
    [
        ({"time_us": 10}, {"time_us": 9}, True),
        ({"time_us": 10}, {"time_us": 10}, False),
        ({"time_us": 10}, {"time_us": 5, "compiler": "older"}, False),
        ({"time_us": 10}, {"time_us": 5, "template_sha256": "older"}, False),
        ({"time_us": 5, "template_sha256": "older"}, {"time_us": 10}, True),
    ],
)
@pytest.mark.both_engines
def test_a_fresh_result_beats_a_stale_one_and_otherwise_the_faster_wins(target, tmp_path, ours, theirs, promoted):
    own = keep(target, genuine(GEMM, 1, **ours))
    with closing(Database(tmp_path / "other.db")) as other:
        device = AMD.device.model_copy(update={"compiler": theirs.get("compiler", AMD.device.compiler)})
        foreign = keep(other, genuine(GEMM, 2, **theirs), device=device)
        keep(other, genuine(GEMM, 3, time_us=1), device=device, best=False)
        restored = merge(target, packed(other))
    assert (restored.added, restored.promoted, restored.devices) == (2, promoted, ())
    assert best_id(target, GEMM) == (foreign if promoted else own).id


@pytest.mark.both_engines
def test_an_old_backup_does_not_bring_back_a_beaten_winner(target):
    keep(target, genuine(GEMM, 1, time_us=9))
    backup = packed(target)
    winner = keep(target, genuine(GEMM, 2, time_us=10))
    assert merge(target, backup).promoted == 0
    assert best_id(target, GEMM) == winner.id


def edited(data, number, path, value):
    lines = lines_of(data)
    *parents, last = path.split(".")
    place = lines[number - 1]
    for name in parents:
        place = place[name]
    place[last] = value
    return repacked(lines)


def without(data, number):
    lines = lines_of(data)
    return repacked(lines[: number - 1] + lines[number:])


DAMAGE = {
    "not a gzip file": gzip.decompress,
    "not a gzip file,": lambda data: b"",
    "not written by `hiptune export`": lambda data: gzip.compress(b'{"op": "gemm"}\n'),
    "newer release of hiptune (format 3": lambda data: edited(data, 1, "version", 3),
    "is cut short": lambda data: data[: len(data) // 2],
    "is cut short;": lambda data: data[:-1],
    "is cut short; copy": lambda data: repacked(lines_of(data)[:-1]),
    "is damaged (CRC": lambda data: data[:-8] + bytes(4) + data[-4:],
    "one at a time": lambda data: data + data,
    "but was written with": lambda data: without(data, 4),
    "line 2: no line before it": lambda data: without(data, 2),
    "line 3: these trials follow no result": lambda data: without(data, 3),
    "line 2: line: is not JSON": lambda data: gzip.compress(gzip.decompress(data).replace(b"\n", b"\n[", 1)),
    "line 2: the device's arch or target": lambda data: edited(data, 2, "device.target", "gfx942 -include x"),
    "line 2: the device has a limit": lambda data: edited(data, 2, "device.warp_size", 0),
    "line 3: the source": lambda data: edited(data, 3, "source", "other"),
    "line 3: the binary": lambda data: edited(data, 3, "binary", "AAAA"),
    "line 3: the problem does not match its key": lambda data: edited(data, 3, "result.problem.alpha", 2),
    "line 3: m:": lambda data: edited(data, 3, "result.problem.m", 0),
    "line 3: the id": lambda data: edited(data, 3, "result.workspace_bytes", 1),
    "line 3: result.result.format": lambda data: edited(data, 3, "result.format", 3),
    "line 3: a stored result": lambda data: edited(data, 3, "result.match", "nearest"),
    "line 3: timing.median_us": lambda data: edited(data, 3, "result.timing.median_us", float("inf")),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_archive_is_refused_before_a_database_is_even_made(data, tmp_path, cause):
    (tmp_path / "bad.gz").write_bytes(DAMAGE[cause](data))
    error = run(f"restore {tmp_path}/bad.gz --db {tmp_path}/new.db", 2).stderr
    assert cause in error
    assert error.endswith("Nothing was restored.\n")
    assert not (tmp_path / "new.db").exists()


def test_no_flipped_bit_or_endless_line_gets_through(data, monkeypatch):
    random = Random(0)
    for place in random.sample(range(10, len(data)), 40):  # the first ten bytes hold no content
        flipped = bytearray(data)
        flipped[place] ^= 1 << random.randrange(8)
        with suppress(OSError, EOFError, zlib.error):
            if gzip.decompress(flipped) == gzip.decompress(data):  # a back-reference moved to an equal run of text
                continue
        with pytest.raises(HiptuneError, match="Nothing was restored"):
            archive.check(io.BytesIO(flipped))
    monkeypatch.setattr(archive, "MAX_LINE_BYTES", 1000)
    with pytest.raises(HiptuneError, match="line over the limit"):
        archive.check(io.BytesIO(data))


@pytest.mark.parametrize(
    ("start", "count", "cause"),
    [
        ('{"kind": "trials", "job_id": "", "attempt": "", "trials": [', 100_000, "template: this field is required"),
        ('{"kind": "result", "result": {"launches": [', 100_000, "problem_key: this field is required"),
        ('{"kind": "trials", "trials": [', 2_000_000, "more than 250000 JSON values"),
    ],
)
def test_a_line_of_countless_items_is_refused_in_little_memory(start, count, cause):
    line = start + "{}," * count + "{}]" + "}" * start.count("{")
    bomb = io.BytesIO(gzip.compress(f'{{"kind": "hiptune_archive", "version": 1}}\n{line}\n'.encode()))
    tracemalloc.start()
    try:
        with pytest.raises(HiptuneError, match=cause):
            archive.check(bomb)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_commas_in_a_source_are_not_values():
    check_size(json.dumps({"source": '\\", [{' * 100}).encode(), "line", 3)
    with pytest.raises(HiptuneError, match="more than 3"):
        check_size(json.dumps({"source": "\\", "more": 1}).encode(), "line", 3)


def test_a_restore_that_the_database_interrupts_says_how_far_it_got_and_resumes(origin, data, target, monkeypatch):
    monkeypatch.setattr(restore, "BATCH_LINES", 3)

    def fill_the_disk(connection, cursor, statement, parameters, *_):
        if statement.startswith("INSERT INTO results") and "conv" in parameters:
            raise HiptuneError("The database failed: the disk is full.", "storage")

    with target.read() as connection:
        event.listen(connection.engine, "before_cursor_execute", fill_the_disk)
        with pytest.raises(HiptuneError, match=r"disk is full. That was after 2 results, of which 2 were new"):
            merge(target, data)
        event.remove(connection.engine, "before_cursor_execute", fill_the_disk)
    assert merge(target, data).added == 2
    assert contents(target) == contents(origin)


def rekeyed(line, problem_key, **changes):
    """The line with other fields in its result, and the id that follows from them."""
    result = line["result"] | changes
    plan = json.dumps({name: result[name] for name in Plan.model_fields if name in result}, separators=(",", ":"))
    result["id"] = result_id(problem_key, AMD.device.key, result["compiler"], result["source_sha256"], plan)
    return line | {"problem_key": problem_key, "result": result, "best": True}


def only(data, line):
    start, device = lines_of(data)[:2]
    return repacked([start, device, line, {"kind": "end", "lines": 4}])


def test_a_result_from_before_plans_gained_a_field_keeps_its_id(data, target):
    line = lines_of(data)[2]
    launches = [{name: it for name, it in each.items() if name != "early_start"} for each in line["result"]["launches"]]
    old = rekeyed(line, line["problem_key"], launches=launches)
    merge(target, only(data, old))
    assert lines_of(packed(target))[2] == old


@pytest.fixture
def stereo(monkeypatch):
    """Makes the example plugin's op readable, as installing its package would."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/plugin")
    entry = EntryPoint("cost_volume", "hiptune_stereo.cost_volume:CostVolume", "hiptune.ops")

    @contextmanager
    def installed():
        with monkeypatch.context() as patch:
            offered = {"cost_volume": plugins.Plugin("op", entry)}
            patch.setattr(plugins, "installed", lambda kind: offered if kind == "op" else {})
            patch.setattr(ops, "_added_types", lambda: {"cost_volume": entry.load()})
            yield

    yield installed
    for name in [name for name in sys.modules if name.startswith("hiptune_stereo")]:
        del sys.modules[name]


def test_a_result_whose_plugin_is_missing_passes_through_whole(data, target, stereo):
    with stereo():
        problem = parse_problem(VOLUME)
        line = rekeyed(lines_of(data)[2], problem.key, problem=problem.model_dump(mode="json"))
    restored = merge(target, only(data, line))
    assert (restored.added, restored.promoted, restored.unreadable) == (1, 1, 1)
    passed_on = packed(target)
    assert lines_of(passed_on)[2] == line
    with stereo():
        assert best_id(target, VOLUME) == line["result"]["id"]
        assert merge(target, passed_on).unreadable == 0
        with target.read() as connection:
            near = neighbours.nearest(connection, parse_problem(VOLUME | {"disparities": 8}), AMD.device.key, 1)
        assert near == [line["result"]["id"]]


def test_a_result_whose_plugin_now_gives_another_key_is_kept_but_not_served(data, target, stereo):
    with stereo():
        other = parse_problem(VOLUME | {"disparities": 8})
        line = rekeyed(lines_of(data)[2], other.key, problem=parse_problem(VOLUME).model_dump(mode="json"))
        restored = merge(target, only(data, line))
    assert (restored.added, restored.promoted, restored.unreadable) == (1, 0, 1)


def test_an_export_loses_no_file(origin, tmp_path):
    file = tmp_path / "backup.gz"
    file.write_text("precious")
    assert "--overwrite" in run(f"export {file} --db {origin.path}", 2).stderr
    assert "no such database" in run(f"export {file} --overwrite --db {tmp_path}/typo.db", 2).stderr
    assert "no result" in run(f"export {file} --overwrite --format t4 --result 0 --db {origin.path}", 2).stderr
    assert "no plain file" in run(f"export {tmp_path} --overwrite --db {origin.path}", 2).stderr
    assert "cannot write" in run(f"export {tmp_path}/absent/a.gz --db {origin.path}", 2).stderr
    assert "cannot read" in run(f"restore {tmp_path}/absent.gz --db {origin.path}", 2).stderr
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "precious")
    run(f"export {file} --overwrite --db {origin.path}")
    assert file.read_bytes() == packed(origin)
