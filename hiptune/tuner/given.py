"""Judges a candidate by arrays and expected values that a user gave. `given.hip` has the kernels."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path

from hiptune.devices.base import Device, Module
from hiptune.kernels.references import FOLDER
from hiptune.kernels.source import expand
from hiptune.kernels.template import Method
from hiptune.tuner.buffers import GUARD_BYTES, POISON, Buffers, guarded_size
from hiptune.tuner.judge import FRESH, NOTHING, PLAUSIBLE, Judge, Run, Setting, WrongResult

_FINDING = struct.Struct("q2d")  # a place, and then the value there and the expected one
_LATER = Setting(", on a later launch", workspace=None)


@dataclass(frozen=True)
class Expected:
    """The right values of one array. An element that is wider than `format` is compared in `parts`."""

    format: str  # a type of references/tensor.hip
    stored_as: str  # `float` or `double`, in the file
    shape: tuple[int, ...]
    parts: int
    rtol: float
    atol: float


@dataclass(frozen=True)
class Given:
    """Arrays by name. Their bytes are files in `folder`, so that a sandbox that was replaced can read them again."""

    folder: Path
    sizes: Mapping[str, int]
    expected: Mapping[str, Expected]
    workspaces: frozenset[str]
    constants: Mapping[str, bytes]
    timeout: float  # seconds of one launch

    def file(self, name: str, expected: bool = False) -> Path:
        return self.folder / f"{name}{'.expected' * expected}"

    @property
    def source(self) -> str:
        kernels = (
            f"JUDGE compare_{name}(void* output, {it.stored_as}* expected, Bits* finding, Long count, Long explain) {{"
            f" compare<{it.format}>(output, expected, finding, count, {it.rtol!r}, {it.atol!r}, explain); }}\n"
            for name, it in self.expected.items()
        )
        return expand(FOLDER / "tensor.hip", Path(__file__).with_name("given.hip")) + "".join(kernels)


class GivenJudge(Judge):
    """Each checked run starts from a copy of the user's arrays, and may change only outputs and workspaces."""

    reads_outputs = True

    def __init__(self, device: Device, given: Given, binary: bytes) -> None:
        blocks, threads = (1, 1) if device.info.backend == "cpu" else (16 * device.info.compute_units, 128)
        super().__init__(device, binary, blocks, threads)
        self._given, self.sizes = given, given.sizes
        self._original, self._tested = self._allocate(given.sizes), self._allocate(given.sizes)
        self._expected = self._allocate({name: given.file(name, True).stat().st_size for name in given.expected})
        self._finding = self._allocate({"finding": _FINDING.size}).addresses["finding"]
        for buffers in (self._original, self._expected):
            for name, address in buffers.addresses.items():
                device.upload(address, given.file(name, buffers is self._expected).read_bytes())
        self.fill(self._tested)

    def prepare(self, candidate: Module) -> None:
        for name, data in self._given.constants.items():
            candidate.set_constant(name, data)

    def fill(self, operands: Buffers, seed: int = 0) -> None:
        self._run("copy", [self._original.start, operands.start], operands.size)

    def restore(self, operands: Buffers) -> None:
        for name in self._given.expected:
            self._run("copy", [self._original.addresses[name], operands.addresses[name]], self.sizes[name])

    def settings_in_use(self, workspace_bytes: int) -> list[Setting]:
        return [_LATER, *PLAUSIBLE * bool(self._given.workspaces)]

    def check(self, run: Run, workspace_bytes: int, method: Method, integers: bool, setting: Setting = FRESH) -> None:
        addresses = self._tested.addresses
        self.restore(self._tested)
        if setting.workspace is not None:
            for name in self._given.workspaces:
                self._device.fill(addresses[name], setting.workspace, self.sizes[name])
        run(addresses)
        if complaint := self._stray_write() or next(filter(None, map(self._wrong_value, self._given.expected)), None):
            self.fill(self._tested)
            raise WrongResult(complaint + setting.words)

    def _stray_write(self) -> str | None:
        starts = {name: address - self._tested.start for name, address in self._tested.addresses.items()}
        written = [name for name in starts if name in self._given.expected or name in self._given.workspaces]
        firsts, ends = [0, *(starts[name] + self.sizes[name] for name in written)], [starts[name] for name in written]
        self._device.fill(self._finding, POISON, _FINDING.size)
        for first, end in zip(firsts, [*ends, self._tested.size], strict=True):
            self._run("find_change", [self._original.start, self._tested.start, self._finding], first, end)
        if (place := self._found()[0]) == NOTHING:
            return None
        name = next(it for it in starts if place < starts[it] - GUARD_BYTES + guarded_size(self.sizes[it]))
        if 0 <= place - starts[name] < self.sizes[name]:
            return f"it wrote to {_spelled(name)}, which is not in `expected`; give its values there, or None"
        return f"it wrote {'before the start' if place < starts[name] else 'past the end'} of {_spelled(name)}"

    def _wrong_value(self, name: str) -> str | None:
        expected = self._given.expected[name]
        pointers = [self._tested.addresses[name], self._expected.addresses[name], self._finding]
        self._run(f"compare_{name}", pointers, prod(expected.shape) * expected.parts, False)
        if self._found()[0] == NOTHING:
            return None
        self._run(f"compare_{name}", pointers, 0, True)
        place, value, wanted = self._found()
        element, part = divmod(place, expected.parts)
        index = [element // prod(expected.shape[at + 1 :]) % extent for at, extent in enumerate(expected.shape)]
        where = f"{_spelled(name)} at {index}" + (f", in part {part + 1} of 2," if expected.parts > 1 else "")
        return f"{where} is {value}, but should be {wanted}"

    def _found(self) -> tuple[int, float, float]:
        return _FINDING.unpack(self._device.download(self._finding, _FINDING.size))


def array_name(place: int) -> str:
    return f"arg{place}"


def _spelled(name: str) -> str:
    return name.replace("arg", "argument ")
