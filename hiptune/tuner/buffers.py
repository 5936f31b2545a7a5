"""Device memory for one job: sets of operands between guard bands."""

from collections.abc import Mapping
from itertools import accumulate

from hiptune.devices.base import Device
from hiptune.model.plan import WORKSPACE
from hiptune.model.problem import Problem

GUARD_BYTES = 2**16
POISON = 0xFF  # as every byte of a number, a NaN in most formats


def guarded_size(size: int) -> int:
    return -(-size // 256) * 256 + 2 * GUARD_BYTES


def starts(sizes: Mapping[str, int]) -> dict[str, int]:
    """Of each buffer, in the allocation that holds them all."""
    return dict(zip(sizes, accumulate(map(guarded_size, sizes.values()), initial=GUARD_BYTES), strict=False))


def input_sizes(problem: Problem) -> dict[str, int]:
    return {operand.name: operand.span_bytes for operand in problem.inputs}


class Buffers:
    """Named buffers in one poisoned allocation, so that a read past any of their ends meets a NaN."""

    def __init__(self, device: Device, sizes: Mapping[str, int]) -> None:
        self._device = device
        self.sizes = dict(sizes)
        self.size = sum(map(guarded_size, sizes.values()))
        self.start = device.allocate(self.size)
        self.addresses = {name: self.start + start for name, start in starts(sizes).items()}
        self.poison()

    def poison(self) -> None:
        self._device.fill(self.start, POISON, self.size)

    def guards_hold(self, name: str, used: int | None = None) -> bool:
        """Those around the buffer, or around its first `used` bytes."""
        bands = (self.addresses[name] - GUARD_BYTES, self.addresses[name] + (used or self.sizes[name]))
        return all(self._device.download(band, GUARD_BYTES).count(POISON) == GUARD_BYTES for band in bands)

    def close(self) -> None:
        self._device.synchronize()
        self._device.free(self.start)


class Scratch:
    """A workspace that grows to the largest size asked of it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._buffers = Buffers(device, {WORKSPACE: 0})

    def address(self, size: int) -> int:
        if size > self._buffers.sizes[WORKSPACE]:
            smaller, self._buffers = self._buffers, Buffers(self._device, {WORKSPACE: size})
            smaller.close()
        return self._buffers.addresses[WORKSPACE]

    def guarded(self, size: int) -> int:
        """With guard bands on both sides of the first `size` bytes."""
        address = self.address(size)
        for band in (address - GUARD_BYTES, address + size):
            self._device.fill(band, POISON, GUARD_BYTES)
        return address

    def close(self) -> None:
        self._buffers.close()
