"""What the rig asks of whatever tells a right candidate from a wrong one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from enum import IntEnum

from hiptune.devices.base import Device, Launcher, Module
from hiptune.kernels.template import Method
from hiptune.model.plan import Arg, BufferArg, Launch, ScalarArg
from hiptune.tuner.buffers import POISON, Buffers, Scratch

Run = Callable[[Mapping[str, int]], object]

NOTHING = -1  # a finding that still holds the poison


class WrongResult(Exception):
    """The message says what was wrong, and where."""


class Pattern(IntEnum):
    """How offsets send rows to groups, and choices tokens to experts. `routes.hip` makes each."""

    AT_RANDOM = 0  # uniformly, as in timed runs
    UNEVEN = 1  # every third gets nothing. Some choices repeat, and some are out of range
    ALL_ON_ONE = 2
    SPARSE = 3  # the offsets end early, and most choices are out of range
    NOWHERE = 4
    HOSTILE = 5  # offsets that fall and exceed the rows, which leave the result's values open


@dataclass(frozen=True)
class Setting:
    """What a run finds in the memory that it may write: in each byte of `out`, and in each byte of the workspace."""

    words: str = ""  # that end a complaint
    out: int = POISON
    workspace: int | None = POISON  # or else what the last run left there
    in_place: bool = False  # `out` is the addend
    pattern: Pattern | None = None  # in place of the check's usual one


FRESH = Setting()
# A comparison can hide the poison, which is also -1 in int8. 0x40 and 0xC0 make ordinary numbers of either sign.
PLAUSIBLE = [Setting(f", when each byte of the workspace held {it:#04x}", workspace=it) for it in (0x40, 0xC0, 0)]


class Judge(ABC):
    """It owns one job's test data on the device, and the kernels in `binary` that fill and compare it."""

    sizes: Mapping[str, int]  # of the buffers that a timed run takes, besides the workspace
    reads_outputs = False  # so a timed run cannot take the buffers of an earlier one until they are restored

    def __init__(self, device: Device, binary: bytes, blocks: int, threads: int) -> None:
        self._device, self._blocks, self._threads = device, blocks, threads
        self._owned = ExitStack()
        self._module = self._owned.enter_context(closing(device.load(binary)))
        self._launchers: dict[tuple[object, ...], Launcher] = {}
        self.scratch = self._owned.enter_context(closing(Scratch(device)))

    def close(self) -> None:
        self._owned.close()

    def expect(self, method: Method, integers: bool) -> object:
        """Do the slow part of `check`, unless that is done."""
        return None

    def prepare(self, candidate: Module) -> None:  # noqa: B027 - most kernels need nothing
        """Before a module's first launch."""

    def rare_settings(self) -> list[Setting]:
        """Other inputs that a winner must get right. Each takes a reference of its own."""
        return []

    def restore(self, operands: Buffers) -> None:  # noqa: B027
        """Undo what a run did to buffers that `fill` has filled."""

    @abstractmethod
    def fill(self, operands: Buffers, seed: int) -> None:
        """Make buffers of `sizes` ready for timed runs."""

    @abstractmethod
    def settings_in_use(self, workspace_bytes: int) -> list[Setting]:
        """What a kernel meets in a program, once it has run on other buffers."""

    @abstractmethod
    def check(self, run: Run, workspace_bytes: int, method: Method, integers: bool, setting: Setting = FRESH) -> None:
        """Call `run` with the address of each buffer, and raise `WrongResult` unless all that it did was right."""

    def _allocate(self, sizes: Mapping[str, int]) -> Buffers:
        return self._owned.enter_context(closing(Buffers(self._device, sizes)))

    def _run(self, kernel: str, pointers: Sequence[int], *numbers: int) -> None:
        buffers, key = {str(index): address for index, address in enumerate(pointers)}, (kernel, *numbers)
        if key not in self._launchers:
            args: tuple[Arg, ...] = (*(BufferArg(name=it) for it in buffers), *(ScalarArg(value=it) for it in numbers))
            launch = Launch(kernel=kernel, grid=(self._blocks, 1, 1), block=(self._threads, 1, 1), args=args)
            self._launchers[key] = self._module.launcher(launch)
        self._launchers[key](buffers, self._device.stream)
