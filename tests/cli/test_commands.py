import gzip
import json
import os
import pty
import shlex
import signal
import socket
from contextlib import suppress

import pytest
import typer
from typer.testing import CliRunner

from hiptune.cli import program
from hiptune.cli.helping import EXAMPLES
from hiptune.cli.problems import read_fields
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Plan
from tests.exports.stored import trial
from tests.service.running import GEMM, Process


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch, no_settings_from_outside):
    monkeypatch.setenv("HIPTUNE_DB", str(tmp_path / "hiptune.db"))
    monkeypatch.setenv("HIPTUNE_BACKEND", "cpu")
    return tmp_path / "hiptune.db"


def run(line, status=0):
    outcome = CliRunner().invoke(program(), shlex.split(line), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def test_tune_and_best_need_no_server(db):
    assert json.loads(run("best gemm 32x32x32 --json", 1).stdout)["code"] == "not_tuned"
    assert not db.exists()
    result = json.loads(run(f"tune gemm 32x32x32 --trials 2 --backend cpu --db {db} --json").stdout)
    assert (result["verified"], result["search"]["trials"]) == (True, 2)
    assert json.loads(run("""best '{"op": "gemm", "m": 32, "n": 32, "k": 32}' --json""").stdout) == result
    text = run("tune gemm --m 32 --n 32 --k 32").stdout
    assert result["id"] in text
    assert "gemm m=32 n=32 k=32\n" in text
    assert "× as fast as the template's default config" in text
    assert text.endswith("A stored result answered, so nothing was searched. --force searches again.\n")


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("gemm 2x6x5x4 --trans-a --ldc 8 --alpha -2", {"batch": 2, "trans_a": True, "ldc": 8, "alpha": -2}),
        ("conv 1x2x6x6,2x1x3x3 --stride 2x1 --bias", {"groups": 2, "stride": [2, 1], "bias": True}),
        ("im2col 1x2x6,3 --layout nhwc --dtype half", {"filter": [3], "layout": "nhwc", "dtype": "fp16"}),
        ("transform 2x4", {"batch": 2, "k": 4, "dtype": "fp64"}),
    ],
)
def test_every_op_tunes_on_a_service(server, db, monkeypatch, words, fields):
    result = json.loads(run(f"tune {words} --trials 1 --url {server.url} --json").stdout)
    assert fields.items() <= result["problem"].items()
    monkeypatch.setenv("HIPTUNE_URL", server.url)
    assert result["id"] in run(f"best {words}").stdout
    assert f"no database at {db}" in run(f"best {words} --db {db}", 1).stderr


def test_with_no_database_there_is_nothing_to_plan_from_list_or_retune(db):
    assert f"no database at {db}" in run("best gemm 8x8x8 --fallback nearest", 1).stderr
    assert run("misses --json").stdout == ""
    assert run("retune").output == f"There is no database at {db}, which HIPTUNE_DB names.\nNo result is stale.\n"
    for command in ("results", "jobs", "misses", "retune"):
        assert run(f"{command} --db {db}", 2).output == f"Error: --db: there is no database at {db}.\n"
    assert not db.exists()


@pytest.mark.parametrize(("option", "rows"), [("--url", 31), ("--db", 33)])
def test_a_fallback_is_marked_and_its_miss_is_listed(server, option, rows):
    server.tune(GEMM)
    store = f"{option} {server.url if option == '--url' else server.db}"
    assert "nearest: neither tuned nor verified" in run(f"best gemm {rows}x20x12 --fallback NEAREST {store}").stdout
    assert "has not been tuned" in run(f"best gemm {rows}x20x12 {store}", 1).stderr
    headings, *lines = run(f"misses {store}").stdout.splitlines()
    [line] = (line for line in lines if line.endswith(f"m={rows} n=20 k=12"))
    assert (headings.split(), line.split()[0]) == (["count", "device", "problem"], "2")
    [most] = run(f"misses --limit 1 --json {store}").stdout.splitlines()
    assert json.loads(most)["count"] >= 2


def test_a_budget_option_keeps_the_other_limit_of_a_written_budget(server):
    written = json.dumps({"op": "gemm", "shape": "9x7x5", "budget": {"trials": 1, "seconds": 9}})
    line = f"tune '{written}' --seconds 5 --sampler TPE --backend CPU --url {server.url}"
    assert ["A stored result answered" in run(line).stdout for _ in range(2)] == [False, True]
    [job] = server.http.get("/jobs?limit=1").json()["items"]
    assert job["options"]["budget"] == {"trials": 1, "seconds": 5}
    assert job["options"]["sampler"] == "tpe"


def test_an_option_beats_the_problem_which_beats_the_environment(monkeypatch):
    monkeypatch.setenv("HIPTUNE_DTYPE", "bf16")
    monkeypatch.setenv("HIPTUNE_LAYOUT", "nhwc")
    written = [json.dumps(GEMM | {"dtype": "fp16"})]
    assert read_fields(["gemm", GEMM["shape"]], {"dtype": None}) == GEMM | {"dtype": "bf16"}
    assert read_fields(written, {})["dtype"] == "fp16"
    assert read_fields(written, {"dtype": "fp64"})["dtype"] == "fp64"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune gemm 32x32", "shape: expected MxNxK"),
        ("tune gemm 32 32 32", "problem: expected JSON, or OP SHAPE"),
        ("tune matmul 8x8x8", "op: must be one of"),
        ("tune {op: gemm}", "problem: is not JSON"),
        ("tune gemm 8x8x8 --pad 1", "--pad: is for conv, im2col, not gemm"),
        ("tune gemm 8x8x8 --trials 0", "--trials: "),
        ("tune gemm 8x8x8 --seconds=-1", "--seconds: "),
        ("""tune '{"op": "gemm", "shape": "8x8x8", "budget": {"seconds": 0}}'""", "budget.seconds: "),
        ("tune conv 1x1x4,1x1x3 --pad-end x", "--pad-end: "),
        ("results --dtype fp7", "--dtype: "),
        ("export all.hpp", "file: a .hpp file holds one result"),
        ("export all.csv", "file: all results go into a gzip archive"),
        ("tune gemm 8x8x8 --template none", "--template: "),
        ("best gemm 8x8x8 --url nowhere", "--url: expected an address"),
        ("best gemm 8x8x8 --url nowhere --db none", "--url: give --url or --db"),
        ("compile gemm 8x8x8 --arch gfx1 --out none", "--arch: expected one of"),
        ("retune --seconds 0", "--seconds: "),
        ("selftest --ordinal 1", "--ordinal: must be below 1"),
    ],
)
def test_bad_input_is_one_line_and_status_2(line, message):
    outcome = run(line, 2)
    assert outcome.stderr.startswith(f"Error: {message}")
    assert (outcome.stdout, outcome.stderr.count("\n")) == ("", 1)


def test_an_error_names_the_variable_that_gave_the_value(monkeypatch):
    monkeypatch.setenv("HIPTUNE_SECONDS", "0")
    outcome = run("tune gemm 8x8x8 --json", 2)
    assert outcome.stderr.startswith("Error: HIPTUNE_SECONDS: ")
    assert json.loads(outcome.stdout)["field"] == "budget.seconds"


def test_help_shows_no_python_types_and_its_examples_parse():
    group = typer.main.get_command(program())
    assert "<bool>" not in run("--help").stdout
    for name in group.commands:
        text = run(f"{name} --help").stdout
        assert ("<bool>" in text, "list[" in text, f"\n hiptune {name} " in text) == (False, False, True), name
        for example in EXAMPLES[name]:
            group.commands[name].make_context(name, shlex.split(example)[1:])


def test_an_export_takes_its_format_from_the_files_suffix(server, tmp_path):
    result = server.tune(GEMM)
    one = f"--result {result['id']} --url {server.url}"
    run(f"export {tmp_path}/trials.json {one}")
    assert (tmp_path / "trials.json").read_bytes() == server.http.get(f"/results/{result['id']}/t4").content
    assert "a header needs a result from a hip or cuda device" in run(f"export {tmp_path}/kernel.hpp {one}", 2).stderr
    run(f"export {tmp_path}/all.json --format archive --url {server.url}")
    assert result["id"].encode() in gzip.decompress((tmp_path / "all.json").read_bytes())


@pytest.mark.parametrize("path", ["~no-such-user/hiptune.db", "x" * 300], ids=["home", "long"])
def test_a_database_that_cannot_be_there_is_a_miss(path):
    assert json.loads(run(f"best gemm 8x8x8 --db {path} --json", 1).stdout)["code"] == "not_tuned"


def test_a_taken_port_is_one_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in run(f"serve --port {taken.getsockname()[1]}", 1).stderr


@pytest.mark.parametrize(
    ("arch", "binary"),
    [
        pytest.param("gfx942", "kernel.hsaco", marks=pytest.mark.hiprtc),
        pytest.param("sm_90", "kernel.cubin", marks=pytest.mark.nvrtc),
    ],
)
def test_compile_writes_the_default_with_no_gpu(tmp_path, db, arch, binary):
    out = tmp_path / "new" / "folder"
    run(f"compile conv 8x16x14x14,32x16x3x3 --pad 1 --arch {arch} --out {out} --template implicit_gemm")
    plan = json.loads((out / "plan.json").read_text())
    assert (plan["match"], plan["verified"], plan["template"]) == ("default", False, "implicit_gemm")
    for launch in Plan.model_validate(plan).launches:
        assert launch.kernel in (out / "kernel.hip").read_text()
        assert launch.kernel.encode() in (out / binary).read_bytes()
    assert not db.exists()


def test_compile_prefers_the_stored_best(server, tmp_path):
    result = server.tune(GEMM)
    line = f"compile gemm {GEMM['shape']} --arch {result['device']['arch']} --out {tmp_path} --json"
    for store in (f"--url {server.url}", f"--db {server.db}"):
        assert json.loads(run(f"{line} {store}").stdout) == result
        assert (tmp_path / "kernel.so").read_bytes() == server.http.get(f"/results/{result['id']}/binary").content


def test_selftest_fails_where_a_gpu_is_present_but_unusable(monkeypatch, tmp_path):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    monkeypatch.setattr("hiptune.devices.backends.DRIVER_NODES", {"hip": str(tmp_path)})
    assert f"{tmp_path} exists" in run("selftest --backend auto", 1).stderr


def test_selftest_prints_a_table_and_why_a_check_failed(monkeypatch):
    failed = trial(1, "compile_error")
    monkeypatch.setattr("hiptune.tuner.selftest.selftest", lambda *_: [(parse_problem(GEMM), failed)])
    assert run("selftest", 1).stdout.splitlines()[:4] == [
        "outcome        template          problem",
        "compile_error  tiled_gemm        gemm m=24 n=20 k=12",
        *(f"    {line}" for line in failed.detail.splitlines()),
    ]


@pytest.mark.slow
def test_selftest_covers_every_template_that_the_cpu_runs():
    matrix_templates = {"warp_mma", "hopper_wgmma", "skinny_gemm", "weight_only_gemm", "patch_conv"}
    matrix_templates |= {"moe_mma", "moe_wgmma", "moe_skinny", "moe_weight_only"}
    matrix_templates |= {"weight_only_wgmma", "moe_weight_only_wgmma"}
    checks = [json.loads(line) for line in run("selftest --json").stdout.splitlines()]
    assert {check["template"] for check in checks} == registry.templates().keys() - matrix_templates
    assert {check["outcome"] for check in checks} == {"ok"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_best_so_far_and_leaves_no_child(how):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with Process("tune", "gemm", "40x48x32", "--seconds", 3600, stderr=terminal, env=environment) as tuning:
        os.close(terminal)
        drawn = b""
        while b"trials, best" not in drawn:  # the progress bar
            drawn += os.read(screen, 4096)
        assert len(tuning.family()) > 1
        os.killpg(tuning.pid, how)
        with suppress(OSError):  # which is how a terminal ends
            while more := os.read(screen, 4096):
                drawn += more
        assert tuning.wait() == 128 + how
        assert tuning.family() == []
    os.close(screen)
    assert b"Traceback" not in drawn
    assert not json.loads(run("best gemm 40x48x32 --json").stdout)["search"]["complete"]
