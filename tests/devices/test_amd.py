"""What differs from one install of ROCm to the next. The scripts run on the double of the HIP runtime."""

import os
import shutil
import subprocess
import sys

import pytest

from hiptune.devices import amd_names
from tests.devices.doubles import built, pretend_gpu

LOADED_RUNTIMES = "print(*{line.split()[-1] for line in open('/proc/self/maps') if 'libamdhip64' in line})"


def output(*lines, **settings):
    command = [sys.executable, "-c", "\n".join(lines)]
    return subprocess.check_output(command, text=True, env=os.environ | settings).splitlines()


@pytest.mark.hiprtc
@pytest.mark.parametrize("order", ["torch, device", "device, torch", "another, device"])
def test_a_process_has_one_runtime_whatever_the_order_of_imports(tmp_path, order):
    for package in ("torch", "another"):  # each loads a copy of its own
        (tmp_path / package / "lib").mkdir(parents=True)
        library = shutil.copy(built("hip"), tmp_path / package / "lib")
        (tmp_path / package / "__init__.py").write_text(f"import ctypes; ctypes.CDLL({library!r})")
    (tmp_path / "device.py").write_text("from hiptune.devices.hip import open_device; open_device(1).allocate(8)")
    with pretend_gpu("hip"):
        (loaded,) = output(f"import sys; sys.path.insert(0, {str(tmp_path)!r})", f"import {order}", LOADED_RUNTIMES)
    assert loaded == str(tmp_path / ("another" if "another" in order else "torch") / "lib" / "libamdhip64.so")


@pytest.mark.hiprtc
def test_compiling_loads_no_runtime_and_yet_knows_its_release(tmp_path):
    version, loaded, number = output(
        "from hiptune.devices.backends import compiler",
        "print(compiler('hip').version)",
        LOADED_RUNTIMES,
        "from rocm.bindings import hip; print(hip.hipRuntimeGetVersion()[1])",
        HIPTUNE_CACHE_DIR=str(tmp_path),
    )
    major, minor, patch = map(int, version.removeprefix("hipRTC ").split("."))
    assert (loaded, major * 10**7 + minor * 10**5 + patch) == ("", int(number))


def plug_in(folder, address, chip, revision):
    (folder / address).mkdir()
    (folder / address / "device").write_text(f"0x{chip}\n")
    (folder / address / "revision").write_text(f"0x{revision}\n")


def test_a_name_follows_the_pci_id(tmp_path, monkeypatch):
    monkeypatch.setattr(amd_names, "PCI_DEVICES", tmp_path)
    for bus, card in enumerate([("75a3", "c0"), ("744c", "c8"), ("744c", "cc"), ("744c", "01")]):
        plug_in(tmp_path, f"0000:a{bus}:00.0", *card)
    names = [amd_names.product_name(f"0000:A{place}") for place in ("0:00.3", "1:00.0", "2:00.0", "3:00.0", "4:00.0")]
    assert names == ["AMD Instinct MI355X", "AMD Radeon RX 7900 XTX", "AMD Radeon RX 7900 XT", "AMD GPU 744c:01", None]


@pytest.mark.hiprtc
def test_a_device_keeps_the_drivers_name_only_as_its_former_one(tmp_path):
    plug_in(tmp_path, "ffff:00:00.0", "15bf", "c4")
    plug_in(tmp_path, "ffff:01:00.0", "74a1", "00")
    with pretend_gpu("hip"):
        keys = output(
            "import pathlib; from hiptune.devices import amd_names, hip",
            f"amd_names.PCI_DEVICES = pathlib.Path({str(tmp_path)!r})",
            "for info in hip.describe_all(): print(info.key, info.former_key)",
        )
    assert keys == ["hip-gfx1103-amd-gpu-15bf-c4-6 hip-gfx1103-amd-gpu-6", "hip-gfx942-amd-instinct-mi300x-304 None"]


@pytest.mark.hiprtc
def test_twice_the_infinity_cache_is_read_before_each_replay_and_outside_its_time():
    with pretend_gpu("hip"):
        *times, swept = output(
            "import ctypes; from hiptune.devices.hip import open_device",
            "graph = open_device(1).record(lambda: None)",
            "print(graph.time_us(), graph.time_us(), sep='\\n')",
            f"print(ctypes.c_uint64.in_dll(ctypes.CDLL({str(built('hip'))!r}), 'pretend_swept_bytes').value)",
        )
    assert (times, int(swept)) == (["0.0", "0.0"], 2 * 2 * 256 * 2**20)
