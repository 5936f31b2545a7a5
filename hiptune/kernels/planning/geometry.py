"""Integer helpers, and launches that keep to a device's grid limits."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from hiptune.model.device import DeviceInfo
from hiptune.model.plan import OUT, WORKSPACE, Arg, BufferArg, Launch, ScalarArg
from hiptune.model.problem import Problem

VECTOR_BYTES = 16


def ceil_div(a: Any, b: Any) -> Any:
    """For integers and columns alike."""
    return -(-a // b)


def round_up(a: Any, b: Any) -> Any:
    return ceil_div(a, b) * b


def divisors(number: int, limit: int) -> list[int]:
    return [divisor for divisor in range(1, limit + 1) if number % divisor == 0]


def widest_vector(element_bytes: int, multiples: Iterable[int]) -> int:
    """The most elements, up to 16 bytes of them, that divide all the given extents, strides and offsets."""
    width = VECTOR_BYTES // element_bytes
    for multiple in multiples:
        while multiple % width:
            width //= 2
    return width


def workspace_limit(device: DeviceInfo) -> int:
    """Bytes that a plan may ask its caller for."""
    return min(2**31, device.memory_bytes // 16)


def max_grid_x(device: DeviceInfo, threads: int) -> int:
    return min(device.max_grid[0], device.max_grid_threads // threads)


def launch(
    device: DeviceInfo,
    kernel: str,
    blocks: int | tuple[int, ...],
    block: tuple[int, ...],
    args: Iterable[str | Arg | np.generic],
    shared_bytes: int = 0,
) -> Launch:
    """`blocks` is a grid, or else the least number of blocks, which fold into a second dimension if they must."""
    if not isinstance(blocks, tuple):
        rows = ceil_div(blocks, max_grid_x(device, prod(block)))
        blocks = (ceil_div(blocks, rows), rows)
    grid, threads = ((*extents, *[1] * (3 - len(extents))) for extents in (blocks, block))
    fields = {"kernel": kernel, "grid": grid, "block": threads, "shared_bytes": shared_bytes}
    return Launch.model_validate({**fields, "args": tuple(map(_arg, args))})


def _arg(given: str | Arg | np.generic) -> Arg:
    if isinstance(given, int | float) and not isinstance(given, np.generic):
        raise TypeError(f"give the argument {given} its type, as in np.int32({given}) or np.float32({given})")
    if isinstance(given, str):
        return BufferArg(name=given)
    return ScalarArg.of(given) if isinstance(given, np.generic) else given


def output_args(problem: Problem) -> list[str]:
    """A kernel's `bias`, `addend` and `out`. One that the problem lacks is never read, so `out` stands in."""
    present = {operand.name for operand in problem.inputs}
    return [name if name in present else OUT for name in ("bias", "addend", OUT)]


class Workspace:
    """Hands out aligned regions of a plan's workspace, or of its packed weights."""

    def __init__(self, name: str = WORKSPACE) -> None:
        self.name, self.size = name, 0

    def reserve(self, size: int) -> BufferArg:
        region = BufferArg(name=self.name, offset=self.size)
        self.size += round_up(size, 256)
        return region
