"""The replay of a measured space."""

import subprocess
import sys
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from benchmarks.search.replay import read_space, search
from tests.shared import SHARED, needs_shared

CLEAN = "size,mode,time_ms\n16,a,2.5\n32,a,\n32,b,1e0\n"


def saved(tmp_path, text):
    (file := tmp_path / "space.csv").write_text(text, newline="")
    return file


@pytest.mark.parametrize("text", [CLEAN, "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,\r\n", CLEAN.replace(",", "; ")])
def test_a_space_reads_alike_however_it_was_saved(tmp_path, text):
    assert read_space(saved(tmp_path, text)) == (("size", "mode"), {(16, 0): 2.5, (32, 0): None, (32, 1): 1.0})


@pytest.mark.parametrize(
    ("text", "cause"),
    [("Title\n" + CLEAN, "first line"), (CLEAN + "8,a\n", "line 5 has 2"), (CLEAN + "8,a,-1\n", "line 5")],
)
def test_a_bad_space_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_space(saved(tmp_path, text))


def test_the_last_line_is_the_score_and_failures_use_up_evaluations(tmp_path):
    def score(text, evaluations):
        command = [sys.executable, "benchmarks/search/replay.py", saved(tmp_path, text), "--evaluations", evaluations]
        return float(subprocess.check_output(command, text=True, cwd=Path(__file__).parent.parent).splitlines()[-1])

    assert score(CLEAN, "3") == 1
    assert 0 < score("a,time\n1,\n2,\n3,\n4,7\n", "1") < 0.6


@needs_shared
@pytest.mark.parametrize("name", ["conv_mi250x", "conv_w7800", "gemm_rtx3090"])
def test_the_model_beats_random_search_on_a_real_space(name):
    space = read_space(SHARED / "spaces" / f"{name}.csv")
    with threadpool_limits(1):  # the model's matrices are small, and more threads only spin
        model, random = (
            sum(search(*space, sampler, seed, 100, 1) for seed in range(5)) for sampler in ("model", "random")
        )
    assert model < random
