"""Integer helpers, and launches that keep to a device's grid limits."""

from collections.abc import Iterable
from math import prod
from typing import Any

from hiptune.model.device import DeviceInfo
from hiptune.model.plan import OUT, WORKSPACE, BufferArg, Dim3, Launch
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
    device: DeviceInfo, kernel: str, blocks: int, block: Dim3, args: Iterable[str | BufferArg], shared_bytes: int = 0
) -> Launch:
    """A launch of at least `blocks` blocks, folded into the grid's second dimension if the first is too short."""
    rows = ceil_div(blocks, max_grid_x(device, prod(block)))
    buffers = tuple(BufferArg(name=arg) if isinstance(arg, str) else arg for arg in args)
    return Launch(
        kernel=kernel, grid=(ceil_div(blocks, rows), rows, 1), block=block, shared_bytes=shared_bytes, args=buffers
    )


def output_args(problem: Problem) -> list[str]:
    """A kernel's `bias`, `addend` and `out`. One that the problem lacks is never read, so `out` stands in."""
    present = {operand.name for operand in problem.inputs}
    return [name if name in present else OUT for name in ("bias", "addend", OUT)]


class Workspace:
    """Hands out aligned regions of a plan's workspace."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, size: int) -> BufferArg:
        region = BufferArg(name=WORKSPACE, offset=self.size)
        self.size += round_up(size, 256)
        return region
