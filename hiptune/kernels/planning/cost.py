"""A rough model of a kernel's time. It picks defaults and orders a search's first trials; timings do the rest."""

from typing import Any

import numpy as np

from hiptune.kernels.planning.architecture import Architecture, architecture, lanes_per_clock
from hiptune.kernels.planning.geometry import ceil_div, round_up
from hiptune.kernels.space import Column
from hiptune.model.device import DeviceInfo

LAUNCH_US = 1.4
MEMORY_LATENCY_CYCLES = 800
MAX_REGISTERS = 255
_CACHE_SPEEDUP = 1.8  # of the last-level cache over memory
_MAX_BLOCKS_PER_UNIT = 16
SHARED_RESERVE = Architecture.shared_reserve


def registers_fit(device: DeviceInfo, threads: Any, registers: Any, margin: int | None = None) -> Column:
    """Whether a block can have the registers that it is guessed to need, with the usual margin or the guess's own."""
    most = MAX_REGISTERS - (architecture(device).register_margin if margin is None else margin)
    quarters = round_up(threads, 4 * device.warp_size)
    return np.asarray((registers <= most) & (quarters * round_up(registers, 8) <= device.registers_per_unit))


def resident_blocks(device: DeviceInfo, blocks: Any, threads: Any, registers: Any, shared_bytes: Any) -> Column:
    """How many blocks are on a compute unit at a time."""
    warps = ceil_div(threads, device.warp_size)
    # Each quarter of a unit has its own register file, which holds whole warps.
    warps_by_registers = device.registers_per_unit // 4 // (device.warp_size * round_up(registers, 8)) * 4
    limits = (
        np.minimum(warps_by_registers, device.max_threads_per_unit // device.warp_size) // warps,
        device.shared_bytes_per_unit // np.maximum(shared_bytes + architecture(device).shared_reserve, 1),
        ceil_div(blocks, device.compute_units),
    )
    return np.asarray(np.clip(np.minimum.reduce(np.broadcast_arrays(*limits)), 1, _MAX_BLOCKS_PER_UNIT), dtype=np.int64)


def overlapped(a: Any, b: Any) -> Column:
    """The time of two activities that hide each other well, but not perfectly."""
    a, b = np.square(a, dtype=float), np.square(b, dtype=float)
    return np.sqrt(np.sqrt(a * a + b * b))  # type: ignore[no-any-return]


def memory_us(device: DeviceInfo, memory_bytes: Any, cache_bytes: Any = 0) -> Column:
    return np.maximum(memory_bytes, cache_bytes / _CACHE_SPEEDUP) / (device.memory_gbytes_per_s * 900)  # type: ignore[no-any-return]


def compute_us(
    device: DeviceInfo, blocks: Any, threads: Any, resident: Any, instructions: Any, data_cycles: Any, wait_cycles: Any
) -> Column:
    """Time on the compute units, wave by wave.

    `instructions` counts for one thread, `data_cycles` is one warp's use of an L1 and shared-memory pipe of 128
    bytes, and `wait_cycles` is what a block spends stalled, which only other blocks can fill.
    """
    warps, figures = ceil_div(threads, device.warp_size), architecture(device)
    data_cycles = data_cycles * (128 / figures.shared_bytes_per_clock)
    busy = warps * overlapped(instructions * device.warp_size / lanes_per_clock(device), data_cycles)
    alone = np.maximum(figures.issue_cycles * instructions, busy) + wait_cycles
    waves, rest = np.divmod(ceil_div(blocks, device.compute_units), resident)
    cycles = waves * overlapped(resident * busy, alone) + (rest > 0) * overlapped(rest * busy, alone)
    return cycles / device.clock_mhz  # type: ignore[no-any-return]
