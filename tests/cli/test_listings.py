import json

import pytest

from hiptune.cli import listings
from hiptune.model.result import Timing
from hiptune.model.source import SourceProblem
from tests.cli.test_commands import db, run  # noqa: F401
from tests.service.bare import AMD, answer, bare, store  # noqa: F401

FP8 = {"op": "gemm", "shape": "16x32x64", "dtype": "fp8_e4m3", "a_scale": "row", "b_scale": "column", "gated": True}
TIMING = {"median_us": 2, "min_us": 2, "max_us": 2, "samples": 3, "default_us": None, "tflops": 1, "gbytes_per_s": 1}


@pytest.fixture(params=["--url", "--db"])
def where(request, bare):  # noqa: F811
    bare.join(AMD)
    return f"{request.param} {bare.http.base_url if request.param == '--url' else bare.database.path}"


def ids(line):
    return [json.loads(row)["id"] for row in run(f"{line} --json").stdout.splitlines()]


def test_results_lists_the_bests_and_on_request_the_former_winners(bare, where, monkeypatch):  # noqa: F811
    assert run(f"results {where}").stdout == "No result.\n"
    gemm, half = {"op": "gemm", "shape": "3x4x2"}, {"op": "gemm", "shape": "5x4x2", "dtype": "fp16"}
    former, best, other = (store(bare.database, it).id for it in (answer(gemm, 1), answer(gemm, 2), answer(half, 0)))
    monkeypatch.setattr(listings, "MAX_LISTED", 2)  # so that three take two pages
    monkeypatch.setenv("HIPTUNE_DTYPE", "bf16")
    assert ids(f"results {where}") == [other, best]
    assert ids(f"results --all {where}") == [other, best, former]
    assert ids(f"results --dtype half --op GEMM {where}") == [other]
    assert run(f"results --op conv {where}").stdout == "No result matches.\n"
    assert "more than 1" in run(f"results --limit 1 {where}").stderr
    headings, *rows = run(f"results --all {where}").stdout.splitlines()
    assert headings.split() == ["id", "tuned", "device", "time", "(µs)", "gain", "vendor", "template", "problem"]
    assert [(row.split()[0], "former winner" in row) for row in rows] == [(other, False), (best, False), (former, True)]
    assert rows[0][headings.index("problem") :].startswith("gemm dtype=fp16 m=5 n=4 k=2")


def test_a_users_own_kernel_is_listed_by_its_file_and_arguments(bare, where):  # noqa: F811
    own = SourceProblem(
        file="scale\x1b.cu", kernel="scale", arguments=("fp32[8]", "8"), array_bytes=32, sha256="ab" * 32
    )
    store(bare.database, answer({"op": "gemm", "shape": "3x4x2"}, problem=own, template="source"))
    assert "source scale\\x1b.cu scale(fp32[8], 8) abababab" in run(f"results --op source {where}").stdout


def test_jobs_lists_each_state(bare, where):  # noqa: F811
    assert run(f"jobs {where}").stdout == "No job.\n"
    first, second = (
        bare.http.post("/tune?wait=0", json={"op": "gemm", "shape": f"{m}x8x8"}).json()["id"] for m in (8, 9)
    )
    bare.http.delete(f"/jobs/{first}")
    assert ids(f"jobs {where}") == [second, first]
    assert run(f"jobs --state running {where}").stdout == "No job is running.\n"
    headings, row = run(f"jobs --state CANCELLED {where}").stdout.splitlines()
    assert row.startswith(first)
    assert " ".join(row[headings.index("state") :].split()) == "cancelled 0 gemm m=8 n=8 k=8"


@pytest.fixture
def url(bare):  # noqa: F811
    bare.join(AMD)
    store(bare.database, answer(FP8, timing=Timing(**TIMING, vendor_us=6, compared_us=4, vendor="cuBLAS 13.1.0")))
    store(bare.database, answer(FP8 | {"dtype": "int8"}, timing=Timing(**TIMING, vendor_note="It has no such call.")))
    return f"--url {bare.http.base_url}"


def test_the_ratio_is_that_of_the_two_times_of_one_run(url, tmp_path):
    options = f"gemm 16x32x64 --a-scale row --b-scale COLUMN --gated {url}"
    text = run(f"tune {options} --dtype torch.float8_e4m3fn --compare").stdout
    assert "vendor    1.50× as fast as cuBLAS 13.1.0 (6.00 µs against 4.00 µs)\n" in text
    assert "vendor    It has no such call.\n" in run(f"best {options} --dtype int8 --backend hip").stdout
    [row] = run(f"results --dtype fp8 {url}").stdout.splitlines()[1:]
    assert " 1.50× " in row
    assert row.endswith("dtype=fp8_e4m3 m=16 n=32 k=64 a_scale=row b_scale=column gated=True")
    (tmp_path / "list").write_text(json.dumps(FP8))
    headings, row, *summary = run(f"tune --file {tmp_path / 'list'} --compare {url}").stdout.splitlines()
    assert row[: headings.index("vendor") + len("vendor")].endswith(" 1.50×")
    assert "They are 1.50× as fast as the vendor's library (geometric mean of 1)." in summary


def test_a_senseless_option_is_named(url):
    assert "--a-scale: must be none with dtype fp32" in run(f"tune gemm 4x4x4 --a-scale row {url}", 2).stderr
