"""Describes the host as a device."""

import os
import platform
import re
from pathlib import Path
from typing import cast

from hiptune.devices.base import DeviceError
from hiptune.devices.host import usable_cores
from hiptune.devices.targets import KIB, MAX_GRID, MIB
from hiptune.model.device import DeviceInfo, MatrixFamily
from hiptune.model.errors import invalid

# Naming the instruction set, where `-march=native` would not, keeps a shared cache safe across machines.
_X86_LEVELS = {
    "x86-64-v4": ({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}, 16),
    "x86-64-v3": ({"avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}, 8),
    "x86-64": (set(), 4),
}
_MATRIX_FAMILIES = {"32": ("mma", "wmma11", "wmma12"), "64": ("mfma", "mfma_tf32")}


def setting(variable: str, *choices: str) -> str:
    """An environment variable whose default is the first of its choices."""
    value = os.environ.get(variable) or choices[0]
    if value not in choices:
        raise invalid(variable, f"expected {' or '.join(choices)}, got {value!r:.60}")
    return value


def describe() -> DeviceInfo:
    """Limits are a typical GPU's, so that the same configs are valid here."""
    arch, cores = platform.machine(), usable_cores()
    if arch not in ("x86_64", "aarch64"):
        raise DeviceError(f"the CPU backend runs on x86_64 and aarch64, not on {arch}")
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    facts = dict(re.findall(r"^(.*?)\s*: (.*)$", first_core, re.MULTILINE))
    instructions, lanes = "armv8-a", 4
    if arch == "x86_64":
        flags = set(facts.get("flags", "").split())
        instructions = next(level for level, (needed, _) in _X86_LEVELS.items() if needed <= flags)
        lanes = _X86_LEVELS[instructions][1]
    warp_size = setting("HIPTUNE_CPU_WARP_SIZE", "32", "64")
    return DeviceInfo(
        backend="cpu",
        arch=arch,
        name=" ".join(facts.get("model name", "CPU").split()),
        compute_units=cores,
        target=f"{instructions}:warp{warp_size}",
        compiler="",
        warp_size=int(warp_size),
        matrix=cast(MatrixFamily, setting("HIPTUNE_CPU_MATRIX", "none", *_MATRIX_FAMILIES[warp_size])),
        max_threads_per_block=1024,
        max_threads_per_unit=2048,
        registers_per_unit=65536,
        shared_bytes_per_block=64 * KIB,
        shared_bytes_per_unit=64 * KIB,
        max_grid=MAX_GRID,
        max_grid_threads=2**32 - 1,
        memory_bytes=_memory_bytes(),
        cache_bytes=_cache_bytes(),
        # The rates are nominal: the reported clock changes from one reading to the next.
        clock_mhz=2500,
        fma_per_clock=lanes,
        memory_gbytes_per_s=min(10.0 * cores, 100.0),
    )


def _memory_bytes() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(installed, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):  # no cgroup, or a limit of "max"
        return installed


def _cache_bytes() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(size.read_text().strip().removesuffix("K")) * KIB for size in sizes), default=8 * MIB)
