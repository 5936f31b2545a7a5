"""Finding this machine's device, and loading a stored result or a fallback plan on it."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import get_args

from hiptune.client.connection import Connection
from hiptune.client.kernel import Kernel, kernel_of
from hiptune.devices import backends
from hiptune.devices.base import Device, DeviceError, Module
from hiptune.model.device import Backend
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.miss import Fallback
from hiptune.model.modules import binaries_in
from hiptune.model.problem import Problem
from hiptune.model.result import Result

_BACKENDS: tuple[Backend, ...] = get_args(Backend)  # GPUs first

# Never unloaded: a captured graph may launch a kernel long after its `Kernel` is gone.
_modules: dict[tuple[str, int], list[Module]] = {}
open_device = cache(backends.open_device)


def load_best(
    connection: Connection, problem: Problem, backend: str, ordinal: int | None, fallback: Fallback | None
) -> Kernel:
    backend = str(backend).lower()
    if backend not in ("auto", *_BACKENDS):
        raise invalid("backend", f"must be auto or one of {', '.join(_BACKENDS)}, got {backend!r:.60}")
    known = connection.devices()
    reasons = []
    for name in _BACKENDS:
        if backend != name and not (backend == "auto" and any(each.backend == name for each in known)):
            continue
        index = 0 if name == "cpu" else _current_gpu() if ordinal is None else ordinal
        try:
            device = open_device(name, index)
        except HiptuneError as error:
            if backend != "auto":
                raise
            reasons.append(error.detail)
            continue
        for key in (device.info.key, device.info.former_key):
            if key and any(each.key == key for each in known):
                return _load(connection, problem, device, key, index, fallback)
        reasons.append(f"It has never seen {device.info.key}.")
    raise HiptuneError(" ".join(["The service has no results for this machine.", *reasons]), "not_tuned")


def _load(
    connection: Connection, problem: Problem, device: Device, key: str, ordinal: int, fallback: Fallback | None
) -> Kernel:
    result = connection.best(problem, key, fallback)
    if result is None:
        cause = f"This problem has not been tuned on {key}. `Client.tune` does that."
        raise HiptuneError(cause, "not_tuned")
    return load(result, partial(connection.source, result), partial(connection.binary, result), device, ordinal)


def load(
    result: Result, source: Callable[[], str], binary: Callable[[], bytes], device: Device, ordinal: int
) -> Kernel:
    """`source` and `binary` are called only if they are needed."""

    def modules() -> list[Module]:
        # A CPU binary suits only the machine that built it. A GPU's may need other target features or drivers.
        if result.verified and device.info.backend != "cpu":
            try:
                with suppress(DeviceError):
                    return list(map(device.load, binaries_in(result, binary())))
            except HiptuneError as error:
                if error.code != "damaged":
                    raise
                warnings.warn(f"{error.detail} Its source is compiled and verified here instead.", stacklevel=1)
        from hiptune.tuner.check import verified_binaries  # the templates and verifier, which few clients need

        return list(map(device.load, verified_binaries(result, source(), device.info, ordinal)))

    try:
        if (result.id, ordinal) not in _modules:
            _modules.setdefault((result.id, ordinal), modules())
        return kernel_of(result, _modules[result.id, ordinal], None if device.info.backend == "cpu" else ordinal)
    except DeviceError as error:
        raise HiptuneError(f"Result {result.id} does not load on this device: {error}.", "device") from error


def _current_gpu() -> int:
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_available() else 0
