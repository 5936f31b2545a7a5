"""The parent's side of the rig: turns every way in which a candidate can go wrong into a recorded outcome."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from hiptune.devices.base import DeviceError
from hiptune.devices.child import Child, ChildError, ChildTimeout
from hiptune.kernels.template import Method
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.problem import Problem, as_range
from hiptune.model.result import Outcome
from hiptune.tuner.given import Given
from hiptune.tuner.judge import WrongResult
from hiptune.tuner.rig import Rig, Runnable, Survey, Unlaunchable

PATIENCE_SECONDS = 5.0  # on top of the time that the slowest honest kernel would take
_SETUP_SECONDS = 3600.0
# Operations a second, counting each byte as ten, below which a kernel is taken to hang.
_SLOWEST_RATE = {"cpu": 2e7, "cuda": 1e11, "hip": 5e10}
_SLOWEST_RIVAL = 100  # times the best so far
_MOST_RUNS = 11  # in one verification


class Failure(Exception):
    def __init__(self, outcome: Outcome, detail: str) -> None:
        super().__init__(outcome, detail)
        self.outcome = outcome
        self.detail = detail[:2000]


class Sandbox:
    """A rig in a child process, which is replaced after a crash or a hang. It stays warm between problems."""

    def __init__(self, device: DeviceInfo, ordinal: int = 0, patience: float = PATIENCE_SECONDS) -> None:
        self._device, self._ordinal, self._patience = device, ordinal, patience
        self._lock: AbstractContextManager[Any] = nullcontext()
        self._child = self._start()
        self._prepared, self._holds_integers = False, True

    def load(self, problem: Problem, verifier_binary: bytes, given: Given | None = None) -> None:
        self._job = (problem, verifier_binary, given)
        work = problem.flops + 10 * problem.traffic_bytes
        self._slowest_seconds = given.timeout if given else work / _SLOWEST_RATE[self._device.backend]
        self._prepared = False

    def unload(self) -> None:
        """Give the device's memory back."""
        if self._prepared:
            self._prepared = False
            with suppress(Failure):
                self._call("release", seconds=_SETUP_SECONDS)

    def close(self) -> None:
        self._child.close()

    def expect(self, method: Method, integers: bool) -> None:
        """Compute the reference if need be. A failure here is no candidate's fault, and ends the job."""
        self._holds_integers = integers
        for last_try in (False, True):  # the child may have been killed from outside, even while it was idle
            try:
                if not self._prepared:
                    self._lock = device_lock(self._device.backend, self._call("identifier", seconds=_SETUP_SECONDS))
                    self._call("prepare", *self._job, seconds=_SETUP_SECONDS)
                    self._prepared = True
                self._call("expect", method, integers, seconds=_SETUP_SECONDS)
                return
            except Failure as failure:
                if last_try or failure.outcome != "crashed":
                    detail = f"The device could not compute the reference: {failure.detail}"
                    raise HiptuneError(detail, "device") from None

    def trial(self, runnable: Runnable, best_us: float | None) -> float:
        """The time of a candidate that is right on integers. Raises `Failure` for any other."""
        self.expect(runnable.method, integers=True)
        seconds = min(self._slowest_seconds, _SLOWEST_RIVAL * best_us / 1e6) if best_us else self._slowest_seconds
        time_us: float = self._call("trial", runnable, best_us, seconds=seconds)
        return time_us

    def verify(self, runnable: Runnable, integers: bool, counts: Sequence[int] = ()) -> None:
        self.expect(runnable.method, integers)
        runs = _MOST_RUNS * (3 if as_range(self._job[0]) else 1) + 2 * len(counts)
        self._call("verify", runnable, integers, counts, seconds=runs * self._slowest_seconds)

    def confirm(self, runnable: Runnable) -> None:
        """Every check. The reference that is at hand comes first, so a row of failures computes no other."""
        for integers in (self._holds_integers, not self._holds_integers):
            self.verify(runnable, integers)

    def race(self, runnables: Sequence[Runnable], expected_us: float) -> list[list[float]]:
        if not self._prepared:
            self.expect(runnables[0].method, integers=True)
        seconds = self._patience + 4 * len(runnables) * self._slowest_seconds
        samples: list[list[float]] = self._call("race", runnables, expected_us, seconds=seconds)
        return samples

    def survey(self, runnables: Sequence[Runnable], counts: Sequence[int], expected_us: float) -> Survey:
        if not self._prepared:
            self.expect(runnables[0].method, integers=True)
        seconds = len(counts) * (self._patience + 4 * len(runnables) * self._slowest_seconds)
        survey: Survey = self._call("survey", runnables, counts, expected_us, seconds=seconds)
        return survey

    def _call(self, method: str, *args: object, seconds: float) -> Any:
        try:
            with self._lock:
                return self._child.call(method, *args, timeout=self._patience + seconds)
        except (WrongResult, Unlaunchable) as error:
            raise Failure("wrong_result" if isinstance(error, WrongResult) else "rejected", str(error)) from None
        except (ChildError, DeviceError) as error:
            self._replace()
            raise Failure("timeout" if isinstance(error, ChildTimeout) else "crashed", str(error)) from None

    def _replace(self) -> None:
        self._child.close()
        self._child, self._prepared = self._start(), False

    def _start(self) -> Child:
        return Child(f"{Rig.__module__}:{Rig.__name__}", self._device.backend, self._ordinal)


def device_lock(backend: Backend, identifier: str) -> AbstractContextManager[Any]:
    """Keeps every other hiptune process of the machine off this GPU during a measurement."""
    if backend == "cpu":
        return nullcontext()
    return FileLock(Path(tempfile.gettempdir(), f"hiptune-{re.sub(r'[^0-9A-Za-z]', '', identifier)}.lock"), mode=0o666)
