"""Convolution on matrix instructions, from a patch of the image in shared memory."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost, instructions
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, divisors, launch, output_args, round_up
from hiptune.kernels.planning.instructions import Instruction, M
from hiptune.kernels.planning.sliding import Sliding
from hiptune.kernels.space import Column, Space, Table
from hiptune.kernels.template import Build, Method, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Config

_MAX_REDUCTION = 640  # a deeper one is a GEMM's work
_MAX_STAGED = 64  # registers that hold the next window
_SHORTLIST = 3000


class PatchConv(Template[Conv]):
    name = "patch_conv"
    summary = "Matrix instructions on a patch of the image in shared memory; for first layers and narrow groups"
    ops = ("conv",)
    extensions = CONV_EXTENSIONS
    starts_early = True
    parameters = {
        "warps": "warps in a block",
        "tile_h": "rows of a block's patch of output pixels",
        "tile_w": "columns of that patch",
        "tile_k": "output channels of a block, with each group's padded to whole instructions",
        "rows": "instructions of a warp's task, along the pixels",
        "columns": "instructions of a warp's task, along the channels",
        "resident": "blocks on a compute unit together, which stride over the patches",
    }

    def serves(self, problem: Conv, device: DeviceInfo) -> bool:
        if problem.rank > 2 or problem.direction == "backward_weight":
            return False
        window = Sliding.of(problem)
        mixes = window.group_k > 1 or window.group_c >= 8  # a depthwise layer would leave the instructions empty
        suits = mixes and prod(window.by_phases().taps) > 1 and window.is_shallow(_MAX_REDUCTION)
        return suits and instructions.instruction(device, problem.dtype) is not None

    def method(self, config: Config) -> Method:
        return "matrix"

    def space(self, problem: Conv, device: DeviceInfo) -> Space:
        layer = _Layer(problem, device, Sliding.of(problem).by_phases())
        table = layer.table()
        return table.ranked(self.parameters, layer.estimate_us(table), [table.tile_h * table.tile_w])

    def build(self, problem: Conv, device: DeviceInfo, config: Config) -> Build:
        window = Sliding.of(problem)
        layer, table = _Layer(problem, device, window.by_phases()), Table.of(config)
        derived = {
            "PIXEL_PITCH": layer.pixel_pitch,
            "OUT_VECTOR": layer.out_vector,
            "STORE_FRAGMENTS": layer.written,
            "SHARED_BYTES": layer.shared_bytes,
        }
        constants = {"BLOCK_CHANNELS" if name == "tile_k" else name.upper(): value for name, value in config.items()}
        constants |= {name: int(rule(table)[0]) for name, rule in derived.items()}
        constants |= {"PADDED_C": layer.padded_c, "READ": layer.read, "IN_VECTOR": layer.in_vector}
        block, args = ((config["warps"] * device.warp_size, 1, 1), [window.source.name, "w", *output_args(problem)])
        return Build(
            {**window.constants, **constants, "Instruction": layer.instruction.alias},
            [launch(device, self.name, int(layer.blocks(table)[0]), block, args, constants["SHARED_BYTES"])],
            reach=window.reach + 256 * max(problem.stride) * sum(window.x_strides[3:] + window.y_strides[3:]),
        )


@dataclass(frozen=True)
class _Layer:
    problem: Conv
    device: DeviceInfo
    window: Sliding

    @cached_property
    def instruction(self) -> Instruction:
        return instructions.required(self.device, self.window.source.dtype)

    @cached_property
    def read(self) -> int:
        """The widest read that pads a group's channels by little more than whole words would.

        NVIDIA's fragments interleave two rows word by word, so anything wider would have to be moved again.
        """
        size, channels = self.instruction.element_bytes, self.window.group_c
        word = max(1, 4 // size)
        if self.instruction.nvidia:
            return word
        widths = (width for width in divisors(self.instruction.run, VECTOR_BYTES // size) if width >= word)
        return max(width for width in widths if round_up(channels, width) <= 1.34 * round_up(channels, word))

    @property
    def padded_c(self) -> int:
        return int(round_up(self.window.group_c, self.read))

    @property
    def padded_k(self) -> int:
        return int(round_up(self.window.group_k, self.instruction.n))

    @property
    def steps(self) -> int:
        return int(ceil_div(self.padded_c * prod(self.window.taps), self.instruction.k))

    @property
    def in_vector(self) -> int:
        return self.window.vector(self.window.x_strides, 1, self.window.group_c)

    @property
    def _unit(self) -> int:
        """Channels that a thread stores to the window at a time."""
        return gcd(self.padded_c, VECTOR_BYTES // self.instruction.element_bytes)

    def out_vector(self, table: Table) -> Column:
        window = Sliding.of(self.problem)
        if window.channels_last:
            return np.full(len(table), window.vector(window.y_strides, 1, window.group_k))
        if window.spread[2] > 1:
            return np.full(len(table), 1)
        return np.asarray(np.gcd(window.vector(window.y_strides, 4, window.output[2]), table.tile_w))

    def written(self, table: Table) -> Any:
        return np.where(table.columns * self.instruction.n <= 64, table.columns, np.gcd(table.columns, 4))

    def _block_channels(self, table: Table) -> Any:
        return ceil_div(table.tile_k, self.padded_k) * self.padded_c

    def pixel_pitch(self, table: Table) -> Column:
        """The pitch, with little padding, at which the lanes that read together meet least in a bank."""
        unit, needed = self._unit, self._block_channels(table)
        pitches = {
            channels: min(range(channels, channels + 4 * unit + 1, unit), key=self._bank_conflicts)
            for channels in np.unique(needed).tolist()
        }
        return np.array([pitches[channels] for channels in needed.tolist()], dtype=np.int64)

    def _bank_conflicts(self, pitch: int) -> int:
        instruction, size = self.instruction, self.instruction.element_bytes
        lanes, shares = 128 // (self.read * size), instruction.k // instruction.run
        addresses = set()
        for lane in range(lanes):
            pixel, share = divmod(lane, shares) if instruction.nvidia else (lane % M, lane // M % shares)
            tap, channel = divmod(share * self.read, self.padded_c)
            addresses.add((pixel * self.window.stride[2] + tap * self.window.dilation[2]) * pitch + channel)
        return max(Counter(address // self.read % lanes for address in addresses).values())

    def _window_pixels(self, table: Table) -> Any:
        sides = zip(
            (table.tile_h, table.tile_w),
            self.window.stride[1:],
            self.window.taps[1:],
            self.window.dilation[1:],
            strict=True,
        )
        return prod((tile - 1) * stride + (taps - 1) * dilation + 1 for tile, stride, taps, dilation in sides)

    def _loads(self, table: Table) -> Any:
        """Of one thread, for a window."""
        unit, threads = self._unit, table.warps * self.device.warp_size
        return ceil_div(self._window_pixels(table) * self._block_channels(table) // unit, threads) * (
            unit // self.in_vector
        )

    def _staged_registers(self, table: Table) -> Any:
        return self._loads(table) * ceil_div(self.in_vector * self.instruction.element_bytes, 4)

    def _registers(self, table: Table) -> Any:
        instruction = self.instruction
        sums = (
            table.rows
            * table.columns
            * M
            * instruction.n
            // self.device.warp_size
            * max(1, instruction.element_bytes // 4)
        )
        fragments = 2 * (table.rows * instruction.a_registers + instruction.b_registers)
        offsets = 0 if self.padded_c % instruction.k == 0 else min(self.steps * instruction.run // self.read, 30)
        return sums + fragments + offsets + 3 * self._staged_registers(table) // 2 + (36 if instruction.nvidia else 72)

    def shared_bytes(self, table: Table) -> Any:
        size, instruction = self.instruction.element_bytes, self.instruction
        window = round_up(self._window_pixels(table) * self.pixel_pitch(table) * size, VECTOR_BYTES)
        tables = table.warps * instruction.table_bytes(self.written(table), not self.window.channels_last)
        return table.tile_k * self.steps * instruction.k * size + window + tables

    def _counts(self, table: Table) -> tuple[Any, Any]:
        """The patches, and the blocks that each needs to cover all channels."""
        _, height, width = self.window.output
        patches = self.window.images * ceil_div(height, table.tile_h) * ceil_div(width, table.tile_w)
        return patches, ceil_div(self.window.groups * self.padded_k, table.tile_k)

    def blocks(self, table: Table) -> Any:
        patches, channel_blocks = self._counts(table)
        side_by_side = np.maximum(1, table.resident * self.device.compute_units // channel_blocks)
        return ceil_div(patches, ceil_div(patches, side_by_side)) * channel_blocks

    def _tasks(self, table: Table) -> Any:
        return ceil_div(table.tile_h * table.tile_w, table.rows * M) * (
            table.tile_k // (table.columns * self.instruction.n)
        )

    def table(self) -> Table:
        window, n, device = self.window, self.instruction.n, self.device
        _, height, width = window.output
        per_group, groups = self.padded_k // n, window.groups
        # Fragments divide a group or take whole groups.
        spans = {*divisors(per_group, 16), *(per_group * count for count in (2, 4, 8, 16) if count < 2 * groups)}
        table = Table().vary(fragments=[span for span in spans if span <= 16], columns=[s for s in spans if s <= 8])
        table = table.keep(table.fragments % table.columns == 0)
        table = table.derive(tile_k=table.fragments * n).vary(
            tile_h={min(height, rows) for rows in (1, 2, 4, 8, 16, *divisors(height, 16))},
            tile_w={min(width, columns) for columns in (8, 16, 32, 64, 128, *divisors(width, 128)[-3:])},
            rows=(1, 2, 4),
            warps=[warps for warps in range(2, 17) if warps * device.warp_size <= 512],
        )
        busy = (round_up(self._tasks(table), table.warps) <= 1.35 * self._tasks(table)) | (table.warps == 2)
        even = np.isin(table.warps, (2, 4, 8, 16)) | (self._tasks(table) % table.warps == 0)
        registers = self._registers(table)
        table = table.keep(
            busy & even & (self._staged_registers(table) <= _MAX_STAGED)
            & cost.registers_fit(device, table.warps * device.warp_size, registers)
        )  # fmt: skip
        table = table.keep(self.shared_bytes(table) <= device.shared_bytes_per_block)
        sizes = (table.warps * device.warp_size, self._registers(table), self.shared_bytes(table))
        table = table.derive(resident=cost.resident_blocks(device, prod(self._counts(table)), *sizes))
        return table.cheapest(self.estimate_us(table), _SHORTLIST, np.zeros(len(table)))

    def estimate_us(self, table: Table) -> Column:
        device, instruction, size = self.device, self.instruction, self.instruction.element_bytes
        threads, patches = table.warps * device.warp_size, prod(self._counts(table))
        blocks, tasks = self.blocks(table), ceil_div(self._tasks(table), table.warps)
        rounds, sums = (ceil_div(patches, blocks), table.rows * table.columns * M * instruction.n / device.warp_size)
        groups = ceil_div(table.columns * instruction.n, self.padded_k)
        words = self.steps * (groups * table.rows * instruction.a_registers + table.columns * instruction.b_registers)
        arithmetic = sums * self.steps * instruction.k / instruction.speedup
        issued = words * 6 / (self.read * size) + self.steps * table.rows * table.columns
        task = cost.overlapped(arithmetic, issued) + sums * (1 + 16 / np.minimum(self.out_vector(table), 4)) + 60
        run_bytes = self.written(table) * instruction.n * size if self.window.channels_last else M * size
        task_cycles = words + sums * (2 + size / 4 * np.maximum(1, 128 / run_bytes))
        loads = self._loads(table)
        load_bytes = self._block_channels(table) * size if self.window.groups > 1 else 128
        load_cycles = loads * max(2, self.in_vector * size / 2) * np.maximum(1, 64 / load_bytes)
        staging = table.tile_k * self.steps * instruction.k / threads
        compute = cost.compute_us(
            device, blocks, threads, table.resident,
            rounds * (tasks * task + 8 * loads + 40) + 8 * staging,
            rounds * (tasks * task_cycles + load_cycles) + 6 * staging,
            rounds * 500 + (2 + staging / 32) * cost.MEMORY_LATENCY_CYCLES,
        )  # fmt: skip
        return cost.LAUNCH_US + cost.overlapped(compute, cost.memory_us(device, self.problem.traffic_bytes))


TEMPLATE = PatchConv()
