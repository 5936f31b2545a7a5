import json
import sys
from pathlib import Path

import pytest
import typer

from benchmarks import amd
from hiptune.devices.backends import discover


def steps_of(tmp_path, status, **options):
    with pytest.raises(typer.Exit) as ended:
        amd.main(out=tmp_path / "report.json", **options)
    assert ended.value.exit_code == status
    return json.loads((tmp_path / "report.json").read_text())["steps"]


def test_the_report_holds_the_device_and_each_check(tmp_path):
    steps = steps_of(tmp_path, 0, backend="cpu")
    assert [device["key"] for device in steps["devices"]["records"]] == [discover("cpu")[0].key]
    assert {check["outcome"] for check in steps["selftest"]["records"]} == {"ok"}


def test_the_report_says_why_there_is_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    (step,) = steps_of(tmp_path, 1).values()
    assert "No usable hip device" in step["log"]


def test_a_row_that_aborts_costs_no_other(tmp_path, monkeypatch):
    python = Path(tmp_path, "python")  # stands in for every step, with the arguments that the suite would get
    python.write_text(
        '#!/bin/sh\n[ "$3" = transform-k8 ] && { echo Memory access fault; kill -KILL $$; }\n'
        '[ "$6" = --save ] && echo \'{"ours_us": 2}\' > "$7"; exit 0'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    steps = steps_of(tmp_path, 1, only=["transform-k8", "transform-k10"])
    assert steps["transform-k8"]["status"] != 0
    assert "Memory access fault" in steps["transform-k8"]["log"]
    assert (steps["transform-k10"]["status"], steps["transform-k10"]["records"]) == (0, [{"ours_us": 2}])
