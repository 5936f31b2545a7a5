import json
import subprocess

import pytest

from tests.cli.test_commands import db, run  # noqa: F401
from tests.service.running import Process
from tests.workloads.expecting import CONV, ROCBLAS

TOO_LARGE = json.dumps({"op": "gemm", "shape": "900000x900000x8"})


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").write_text("\n".join([ROCBLAS, f"{CONV} -F 1 -O NHWC", ROCBLAS, TOO_LARGE, "done"]))
    return tmp_path / "log"


def test_import_prints_problems_and_reports_apart(log):
    outcome = run(f"import {log}")
    assert outcome.stdout == "count  problem\n    1  gemm m=900000 n=900000 k=8\n    2  gemm m=3 n=4 k=2\n"
    note, summary = outcome.stderr.splitlines()
    assert note.startswith("line 2: skipped: the layouts differ")
    assert summary == "Distinct problems: 2. Lines: 3 imported (0 with assumptions), 1 skipped, 1 ignored."


def test_what_import_prints_imports_again_through_a_pipe(log):
    printed = run(f"import {log} --layout nhwc --json").stdout
    assert [list(json.loads(line)) for line in printed.splitlines()] == [["problem", "count"]] * 3
    with Process("import", "-", "--json", stdin=subprocess.PIPE) as again:
        assert again.communicate(printed)[0] == printed


def test_a_problem_that_fails_does_not_stop_the_rest(log, server):
    headings, first, second, _, mean, summary = run(f"tune --file {log} --trials 1", 1).stdout.splitlines()
    result = json.loads(run("best gemm 3x4x2 --json").stdout)
    time, gain = result["timing"]["median_us"], result["timing"]["default_us"] / result["timing"]["median_us"]
    assert headings.split() == ["#", "time", "(µs)", "gain", "template", "problem"]
    assert " ".join(first.split()).startswith("1/2 failed gemm m=900000 n=900000 k=8: shape: ")
    assert second.split() == f"2/2 {time:.2f} {gain:.2f}× {result['template']} gemm m=3 n=4 k=2".split()
    assert headings.index("problem") == first.index("gemm m=") == second.index("gemm m=")
    assert (f"{gain:.2f}× as fast" in mean, summary) == (True, "Tuned 1 of 2 problems, 1 failed.")
    log.write_text(ROCBLAS)
    again = run(f"tune --file {log}").stdout
    assert ("k=2 (stored)\n" in again, "--force searches again" in again) == (True, True)
    record = json.loads(run(f"tune --file {log} --trials 1 --url {server.url} --json").stdout)
    assert (record["count"], record["error"], record["result"]["problem"]) == (1, None, record["problem"])
    assert server.http.get("/best?op=gemm&shape=3x4x2").json()["id"] == record["result"]["id"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import {log}.absent --json", "file: cannot read"),
        ("import {log.parent}", "Is a directory"),
        ("import {log} --layout chwn", "layout: must be"),
        ("tune", "give either"),
        ("tune gemm 8x8x8 --file {log}", "give either"),
        ("tune --file {log} --dtype fp16", "dtype: does not go with --file"),
        ("tune --file {log} --device none", "device: 'none' matches none"),
    ],
)
def test_bad_input_is_status_2(log, line, message):
    outcome = run(line.format(log=log), 2)
    assert (outcome.stdout, message in outcome.stderr) == ("", True)


def test_a_file_of_which_nothing_is_served_is_an_error_after_its_notes(log):
    log.write_text(f"{ROCBLAS} -r c")
    note, _, error = run(f"import {log} --json", 2).stderr.splitlines()
    assert (note[:15], error) == ("line 1: skipped", "Error: file: has no problem that can be imported.")
