"""Runs a range's plan with fewer tokens than the judge's operands have.

A token's result does not depend on later tokens, so one reference serves every count.
"""

import struct
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

from hiptune.devices.base import Device
from hiptune.model.plan import OUT, Operand
from hiptune.model.problem import Tokens
from hiptune.tuner.buffers import Buffers
from hiptune.tuner.judge import WrongResult

_ALLOCATION_BYTES = 256


def verified_counts(m_min: int, m: int) -> tuple[int, ...]:
    """An odd count inside, which no tile divides, and then both ends."""
    return tuple(dict.fromkeys((min(m, (m_min + m) // 2 | 1), m_min, m)))


def timed_counts(m_min: int, m: int) -> tuple[int, ...]:
    """The end of each third of a span, so that no config wins by suiting one count."""
    return tuple(sorted({m - (m - m_min) * third // 3 for third in range(3)}))


class FirstRows:
    """The operands of a call that has the first `m` tokens of another's, each in memory that ends with its rows.

    On the CPU a read past an input's end is then a fault, and on a GPU a sanitizer sees it.
    """

    def __init__(self, device: Device, problem: Tokens, m: int, buffers: Mapping[str, int], owner: ExitStack) -> None:
        self._device, self._owner, self._whole_out = device, owner, buffers[OUT]
        self._out_bytes = problem.output.at(m).span_bytes
        # It has room for all the rows, so that stray ones harm nothing else.
        self._out = owner.enter_context(closing(Buffers(device, {OUT: problem.output.span_bytes})))
        device.copy(self._out.addresses[OUT], buffers[OUT], self._out_bytes)
        self.addresses = {**buffers, **self._out.addresses}
        for operand in problem.inputs:
            if buffers[operand.name] == buffers[OUT]:
                self.addresses[operand.name] = self.addresses[OUT]
            elif operand.m_axis is not None:
                self.addresses[operand.name] = self._copy(operand.at(m), buffers[operand.name])
        # Offsets that are out of range on purpose stay so.
        self.addresses |= _offsets(device, problem, buffers, owner, lambda end: m if m < end <= problem.m else end)

    def put_back(self) -> None:
        """Over the first rows of the whole result, where the judge will look."""
        if not self._out.guards_hold(OUT, self._out_bytes):
            raise WrongResult("it wrote before the start of the output, or past the call's own rows")
        self._device.copy(self._whole_out, self._out.addresses[OUT], self._out_bytes)

    def _copy(self, operand: Operand, source: int) -> int:
        size = operand.span_bytes
        spare = -size % _ALLOCATION_BYTES
        address = _allocate(self._device, spare + size, self._owner) + spare // operand.alignment * operand.alignment
        self._device.copy(address, source, size)
        return address


def shrunken_groups(
    device: Device, problem: Tokens, m: int, buffers: Mapping[str, int], owner: ExitStack
) -> dict[str, int]:
    """For timing: offsets by which every group keeps its share of the rows."""
    return _offsets(device, problem, buffers, owner, lambda end: end * m // problem.m)


def _offsets(
    device: Device, problem: Tokens, buffers: Mapping[str, int], owner: ExitStack, changed: Callable[[int], int]
) -> dict[str, int]:
    addresses = {}
    for operand in (it for it in problem.inputs if it.fill.rule == "offsets"):
        form = struct.Struct(f"{operand.count}i")
        ends = form.unpack(device.download(buffers[operand.name], form.size))
        addresses[operand.name] = _allocate(device, form.size, owner)
        device.upload(addresses[operand.name], form.pack(*map(changed, ends)))
    return addresses


def _allocate(device: Device, size: int, owner: ExitStack) -> int:
    address = device.allocate(size)
    owner.callback(device.free, address)
    return address
