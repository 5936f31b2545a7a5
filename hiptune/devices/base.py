"""The interface that every backend implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from hiptune.devices.cache import cached

if TYPE_CHECKING:  # pydantic would double the time that each compiler's process takes to start
    from hiptune.model.device import DeviceInfo
    from hiptune.model.plan import Launch

# Runs one launch, given the address of each buffer by name and a stream handle.
Launcher = Callable[[Mapping[str, int], int], None]
# Beside the addresses, a call to a range may have its count of tokens under this name, for the rules `by_m`.
TOKENS = "count of tokens"


class CompileError(Exception):
    """The compiler refused the source. The message is its log."""


class DeviceError(Exception):
    """A runtime call failed. After a fault in a kernel, only a new process can use the device."""


class Compiler(ABC):
    """Compiles for a target without needing a device. It may kill its process: see `CompilePool`."""

    @property
    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def options(self, target: str) -> tuple[str, ...]: ...

    @abstractmethod
    def compile(self, source: str, target: str) -> bytes: ...

    def compile_cached(self, source: str, target: str) -> bytes:
        return cached(lambda: self.compile(source, target), source, self.version, target, *self.options(target))


class Module(ABC):
    """A loaded code object."""

    _device: Device

    @abstractmethod
    def launcher(self, launch: Launch) -> Launcher:
        """Do all the work that does not depend on addresses, such as opting in to large shared memory."""

    @abstractmethod
    def constant(self, name: str) -> tuple[int, int]:
        """The address and the bytes of a `__constant__` variable."""

    def set_constant(self, name: str, data: bytes) -> None:
        """Fill a `__constant__` variable, or the start of it."""
        address, size = self.constant(name)
        if len(data) > size:
            raise DeviceError(f"the constant {name} has {size} bytes, but got {len(data)}")
        self._device.upload(address, data)

    @abstractmethod
    def close(self) -> None: ...


class Graph(ABC):
    """Recorded launches."""

    @abstractmethod
    def time_us(self) -> float:
        """Replay once, wait, and give the time on the device."""

    @abstractmethod
    def close(self) -> None: ...


class Device(ABC):
    """An open device. Addresses are plain integers, aligned to 256 bytes; work is ordered on `stream`."""

    info: DeviceInfo
    stream: int
    identifier: str  # names this physical device in every process of the machine

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def fill(self, address: int, byte: int, size: int) -> None: ...

    @abstractmethod
    def copy(self, to: int, source: int, size: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def download(self, address: int, size: int) -> bytes:
        """Wait for the stream, then read."""

    @abstractmethod
    def load(self, binary: bytes) -> Module: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def trim(self) -> None:  # noqa: B027 - most drivers keep nothing
        """Give back what the driver has kept for kernels that are gone."""

    @abstractmethod
    def record(self, launches: Callable[[], None]) -> Graph:
        """Capture, without running them, the launches that the callback makes on `stream`."""
