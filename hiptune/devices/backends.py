"""Finds devices and compilers by backend name. A vendor's libraries are loaded only when asked for."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hiptune.devices.base import Compiler, Device, DeviceError
from hiptune.devices.cache import cache_limit
from hiptune.devices.child import Child, ChildError
from hiptune.model.errors import HiptuneError, invalid

if TYPE_CHECKING:
    from hiptune.model.device import Backend, DeviceInfo

# In order of preference. A runtime module has `describe_all()` and `open_device(ordinal)`.
_RUNTIMES: dict[Backend, str] = {
    "hip": "hiptune.devices.hip:",
    "cuda": "hiptune.devices.cuda:",
    "cpu": "hiptune.devices.cpu.device:",
}
_COMPILERS: dict[Backend, str] = {
    "hip": "hiptune.devices.hiprtc:Hiprtc",
    "cuda": "hiptune.devices.nvrtc:Nvrtc",
    "cpu": "hiptune.devices.cpu.compiler:HostCompiler",
}
DRIVER_NODES = {"hip": "/dev/kfd", "cuda": "/dev/nvidiactl"}  # one exists where its driver has found a GPU
_PROBE_SECONDS = 120.0  # a driver without persistence mode takes seconds for each GPU

_log = logging.getLogger(__name__)


@cache
def compiler(backend: Backend) -> Compiler:
    """Raises `HiptuneError`, with code `unavailable`, if it is not installed."""
    found: Compiler = _load(_COMPILERS, backend)()
    return found


def open_device(backend: Backend, ordinal: int = 0) -> Device:
    """Needs no compiler: where there is none, `info.compiler` is empty."""
    try:
        device: Device = _load(_RUNTIMES, backend).open_device(ordinal)
    except DeviceError as error:
        raise _unavailable(f"Cannot open {backend} device {ordinal}: {error}.") from error
    with suppress(HiptuneError):
        device.info = _with_compiler(device.info)
    return device


class Survey(NamedTuple):
    devices: list[DeviceInfo]
    passed_over: list[str]  # a sentence for each backend that was tried first, which says why it failed
    missed_gpu: bool  # whether one of those backends has a GPU on this machine


def discover(backend: Backend | Literal["auto"] = "auto") -> list[DeviceInfo]:
    """The devices that can be tuned for, by ordinal. `auto` takes the first backend that has one, and logs why."""
    found = survey(backend)
    if found.passed_over:
        level = logging.WARNING if found.missed_gpu else logging.INFO
        _log.log(level, "Using the %s backend. %s", found.devices[0].backend, " ".join(found.passed_over))
    return found.devices


def survey(backend: Backend | Literal["auto"] = "auto") -> Survey:
    cache_limit()  # a bad setting should stop a command now, not fail each compile
    names = list(_RUNTIMES) if backend == "auto" else [backend]
    # GPUs are probed in children, so that we hold no context and outlive a broken driver.
    probes = {name: Child(f"{__name__}:{_probe.__name__}", name) for name in names if name != "cpu"}
    reasons: list[str] = []
    missed_gpu = False
    try:
        for name in names:
            try:
                # A child serves the list that `_probe` gave it.
                devices = probes[name].call("copy", timeout=_PROBE_SECONDS) if name in probes else _probe(name)
                return Survey(devices, reasons, missed_gpu)
            except (HiptuneError, DeviceError, ChildError) as error:
                if isinstance(error, HiptuneError) and error.field:
                    raise
                reason, node = f"No usable {name} device: {str(error).rstrip('.')}.", DRIVER_NODES.get(name)
                if node and os.path.exists(node):
                    missed_gpu, allowed = True, os.access(node, os.R_OK | os.W_OK)
                    reason += f" Yet {node} exists." if allowed else f" This user may not open {node}; join its group."
                reasons.append(reason)
    finally:
        for probe in probes.values():
            probe.close()
    raise _unavailable(" ".join(reasons))


def _probe(backend: Backend) -> list[DeviceInfo]:
    if not (found := _load(_RUNTIMES, backend).describe_all()):
        raise DeviceError("the driver reports none")
    return [_with_compiler(info) for info in found]


def _with_compiler(info: DeviceInfo) -> DeviceInfo:
    return info.model_copy(update={"compiler": compiler(info.backend).version})


def _load(names: dict[Backend, str], backend: Backend) -> Any:
    if backend not in names:
        raise invalid("backend", f"expected one of {', '.join(names)}, got {backend!r:.60}")
    try:
        return resolve_name(names[backend])
    except ImportError as error:
        remedy = "the `cuda` extra of hiptune" if backend == "cuda" else "hip-python, which exists only for x86-64"
        raise _unavailable(f"{error}; install {remedy}.") from error


def _unavailable(detail: str) -> HiptuneError:
    return HiptuneError(detail, "unavailable")
