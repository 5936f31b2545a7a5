import re
import subprocess
import sys

import pytest

from hiptune.devices import backends
from hiptune.devices.backends import discover, survey
from hiptune.model.errors import HiptuneError

GPUS = ["hip", "cuda"]


@pytest.fixture
def no_gpu(monkeypatch):
    for variable in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.setenv(variable, "-1")


@pytest.mark.parametrize("backend", GPUS)
def test_asking_for_an_absent_gpu_says_why(no_gpu, backend):
    with pytest.raises(HiptuneError, match=rf"No usable {backend} device: \w") as caught:
        discover(backend)
    assert caught.value.code == "unavailable"


def test_with_no_gpu_the_cpu_is_chosen_and_no_vendor_library_is_loaded(no_gpu):
    script = """
import sys
from hiptune.devices.backends import discover
print(*[info.backend for info in discover()], *{"cuda", "rocm"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["cpu"]


def test_auto_says_what_it_tried_and_warns_of_a_gpu_that_it_cannot_use(no_gpu, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(backends, "DRIVER_NODES", {"hip": str(tmp_path / "kfd")})
    found = survey()
    assert [reason.partition(":")[0] for reason in found.passed_over] == [f"No usable {it} device" for it in GPUS]
    assert not found.missed_gpu
    (tmp_path / "kfd").touch()
    assert discover()[0].backend == "cpu"
    (warning,) = caplog.records
    assert warning.levelname == "WARNING"
    assert re.match(r"Using the cpu backend\. No usable hip.*kfd exists\. No usable cuda", warning.getMessage())


def test_an_unknown_backend_is_bad_input():
    with pytest.raises(HiptuneError, match="backend: expected one of hip, cuda, cpu"):
        discover("metal")


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [("HIPTUNE_CPU_WARP_SIZE", "48", "expected 32 or 64"), ("HIPTUNE_CXX", "absent++", "`cpu` extra")],
)
def test_a_bad_setting_is_named(monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    script = "from hiptune.devices.backends import discover; discover('cpu')"
    assert cause in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
