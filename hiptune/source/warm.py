"""Keeps a tuner for a few seconds after a call, since starting its processes takes longer than a small search."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

from hiptune.devices.backends import discover
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.errors import invalid
from hiptune.tuner.tuner import Tuner

IDLE_SECONDS = 30.0


def find_device(backend: Backend | Literal["auto"], ordinal: int) -> DeviceInfo:
    devices = _discovered(str(backend).lower(), _settings())
    if not isinstance(ordinal, int) or ordinal not in range(len(devices)):
        raise invalid("ordinal", f"must be below {len(devices)}, the number of devices")
    return devices[ordinal]


@cache
def _discovered(backend: Backend | Literal["auto"], settings: object) -> list[DeviceInfo]:
    return discover(backend)


def _settings() -> object:
    return frozenset(pair for pair in os.environ.items() if pair[0].startswith("HIPTUNE_"))


class _Keeper:
    """Calls from several threads take turns, as their kernels would have to."""

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._tuner: Tuner | None = None
        self._serves: object = None
        self._expiry = threading.Timer(0, self.close)

    @contextmanager
    def tuner(self, device: DeviceInfo, ordinal: int) -> Iterator[Tuner]:
        with self._turn:
            self._expiry.cancel()
            if self._tuner is None or self._serves != (device, ordinal, _settings()):
                self.close()
                self._tuner, self._serves = Tuner(device, ordinal), (device, ordinal, _settings())
            try:
                yield self._tuner
            finally:
                self._expiry = threading.Timer(IDLE_SECONDS, self.close)
                self._expiry.daemon = True
                self._expiry.start()

    def close(self) -> None:
        with self._turn:
            tuner, self._tuner = self._tuner, None
            if tuner:
                tuner.close()


keeper = _Keeper()
atexit.register(keeper.close)
