"""The CPU as a device. Work is done by the time a call returns, so streams mean nothing here."""

import ctypes
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial

from hiptune.devices.base import TOKENS, Device, DeviceError, Graph, Launcher, Module
from hiptune.devices.cpu import machine
from hiptune.devices.cpu.fibers import Cores, Grid, place_arguments
from hiptune.devices.cpu.native import GuardedMemory, load_library, unload_library, variable
from hiptune.devices.entry import ENTRY
from hiptune.devices.limits import check_launch
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Launch

Step = Callable[[], object]


def describe_all() -> list[DeviceInfo]:
    return [machine.describe()]


def open_device(ordinal: int) -> Device:
    if ordinal != 0:
        raise DeviceError("all cores together are device 0")
    return CpuDevice()


class _Recording(threading.local):
    steps: list[Step] | None = None


class CpuDevice(Device):
    stream = 0
    identifier = "cpu"

    def __init__(self) -> None:
        self.info = machine.describe()
        self.reverse = machine.setting("HIPTUNE_CPU_FIBER_ORDER", "forward", "reverse") == "reverse"
        self._cores = Cores(self.info.compute_units, self.info.shared_bytes_per_block)
        self._allocations: dict[int, GuardedMemory] = {}
        self._recording = _Recording()

    def allocate(self, size: int) -> int:
        if size > self.info.memory_bytes:
            raise DeviceError(f"cannot allocate {size} bytes: out of memory")
        memory = GuardedMemory(max(size, 1))
        self._allocations[memory.address] = memory
        return memory.address

    def free(self, address: int) -> None:
        if self._allocations.pop(address, None) is None:
            raise DeviceError(f"{address:#x} is not allocated")

    def fill(self, address: int, byte: int, size: int) -> None:
        self._check_inside(size, address)
        self._do(partial(ctypes.memset, address, byte, size))

    def copy(self, to: int, source: int, size: int) -> None:
        self._check_inside(size, to, source)
        self._do(partial(ctypes.memmove, to, source, size))

    def _check_inside(self, size: int, *addresses: int) -> None:
        """A GPU's driver refuses to touch the padding after an allocation, so this device does too."""
        for memory in list(self._allocations.values()):
            if any(memory.address <= it < memory.end and it + size > memory.address + memory.size for it in addresses):
                raise DeviceError(f"{size} bytes reach past an allocation of {memory.size}")

    def upload(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def download(self, address: int, size: int) -> bytes:
        return bytes((ctypes.c_char * size).from_address(address))  # `string_at` stops at 2 GiB

    def load(self, binary: bytes) -> Module:
        return CpuModule(self, binary)

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def record(self, launches: Callable[[], None]) -> Graph:
        self._recording.steps = []
        try:
            launches()
            return CpuGraph(self._recording.steps)
        finally:
            self._recording.steps = None

    def run(self, grid: Grid) -> None:
        self._do(partial(self._cores.run, grid))

    def _do(self, step: Step) -> None:
        if self._recording.steps is None:
            step()
        else:
            self._recording.steps.append(step)


class CpuModule(Module):
    _device: CpuDevice

    def __init__(self, device: CpuDevice, binary: bytes) -> None:
        self._device, self._binary = device, binary
        self._library: ctypes.CDLL | None = load_library(binary)

    def launcher(self, launch: Launch) -> Launcher:
        device = self._device
        check_launch(launch, device.info, self._binary)
        words, floats = place_arguments(launch)
        if self._library is None or not hasattr(self._library, launch.kernel):
            raise DeviceError(f"the module has no kernel named {launch.kernel}")
        kernel = ctypes.cast(self._library[launch.kernel], ctypes.c_void_p)
        if is_entry := launch.kernel == ENTRY:
            kernel = ctypes.c_void_p.in_dll(self._library, ENTRY)
        warp_size = ctypes.c_int.in_dll(self._library, "hiptune_warp_size").value
        geometry = (launch.block, launch.shared_bytes, warp_size, device.reverse, is_entry)

        def run(addresses: Mapping[str, int], stream: int) -> None:
            m = addresses.get(TOKENS)
            args = (arg.value_at(m) if arg.kind == "scalar" else addresses[arg.name] + arg.offset for arg in words)
            device.run(Grid(kernel, tuple(args), launch.grid_at(m), *geometry, floats))

        return run

    def constant(self, name: str) -> tuple[int, int]:
        if self._library is None or not (found := variable(self._library, name)):
            raise DeviceError(f"cannot find the constant {name}")
        return found

    def close(self) -> None:
        if self._library is not None:
            unload_library(self._library)
            self._library = None


class CpuGraph(Graph):
    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps

    def time_us(self) -> float:
        start = time.perf_counter_ns()
        for step in self._steps:
            step()
        return (time.perf_counter_ns() - start) / 1000

    def close(self) -> None:
        self._steps = []
