"""The sizes that follow from a config of `templates/patch_wgrad.hip`."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, round_up
from hiptune.kernels.planning.instructions import Instruction
from hiptune.kernels.planning.planes import Planes, Source
from hiptune.kernels.planning.product import Product, operand_view
from hiptune.kernels.planning.sliding import Sliding
from hiptune.kernels.planning.views import Digit
from hiptune.kernels.space import Table
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo


@dataclass(frozen=True)
class Step:
    """What a worker needs to add one strip for each share of its lanes. Counts are for one thread."""

    sums: Any
    cells: Any  # of one filter column, for the whole worker
    registers: Any
    instructions: Any
    data_cycles: Any


@dataclass(frozen=True)
class WgradLayout:
    """Its methods take tables with the template's parameters. With no `instruction`, workers are threads."""

    problem: Conv
    device: DeviceInfo
    window: Sliding
    instruction: Instruction | None

    @property
    def size(self) -> int:
        return self.problem.dtype.size

    @property
    def shares(self) -> int:
        return self.instruction.k // self.instruction.run if self.instruction else 1

    @cached_property
    def _sources(self) -> tuple[Source, Source]:
        it = self.window
        x = Source(self.size, self.problem.c, it.input, it.x_strides)
        return x, Source(self.size, self.problem.k, it.output, it.y_strides)

    @property
    def product(self) -> Product:
        """Only its result matters."""
        it = self.window
        extents = (self.problem.k, it.group_c, *it.taps)
        k, c, d, h, w = (Digit(*digit) for digit in zip(extents, it.w_strides[1:], strict=True))
        view = operand_view(self.problem.output, [], [w], [k, d, c, h], it.w_origin)
        return Product(view, view, view)

    @property
    def split_bytes(self) -> int:
        columns = self.window.taps[2]
        return int(columns * round_up(self.problem.output.count // columns * self.window.sum_bytes, VECTOR_BYTES))

    def _window_columns(self, pixels: Any) -> Any:
        it, x = self.window, self._sources[0]
        lead = -it.pad[2] % x.vector(1) if x.along_w else 0
        return lead + (pixels - 1) * it.stride[2] + (it.taps[2] - 1) * it.dilation[2] + 1

    def planes(self, table: Table) -> tuple[Planes, Planes]:
        it, (x, dy), threads = self.window, self._sources, table.warps * self.device.warp_size
        rows = (table.tile_h - 1) * it.stride[1] + (it.taps[1] - 1) * it.dilation[1] + 1
        window = Planes(x, table.block_g * table.block_c, rows, self._window_columns(table.tile_w), threads)
        return window, Planes(dy, table.block_g * table.block_k, table.tile_h, table.tile_w, threads)

    def reach(self, table: Table) -> int:
        """Idle threads form addresses too."""
        sides = ((it, it.source.strides) for it in self.planes(table))
        beyond = (
            (it.channels + it.threads) * c + (it.height + it.threads) * h + it.width * w
            for it, (_, c, _, h, w) in sides
        )
        return max(self.window.reach, self.problem.features.span) + int(max(beyond)[0])

    def step(self, table: Table) -> Step:
        it, instruction, unit = self.window, self.instruction, VECTOR_BYTES // self.size
        line_step = np.where(table.band > 1, gcd(it.stride[1], it.dilation[1]), it.dilation[1])
        lines = ((table.band - 1) * it.stride[1] + (table.task_r - 1) * it.dilation[1]) // line_step + 1
        span, run = ceil_div(self._window_columns(table.run), unit), table.run // unit
        if instruction:
            return self._matrix_step(table, instruction, lines, span, run)
        return self._fma_step(table, lines, span, run)

    def _fma_step(self, table: Table, lines: Any, span: Any, run: Any) -> Step:
        """`span` and `run` are the 16-byte reads of a line of x and of a row of dy."""
        it, unit = self.window, VECTOR_BYTES // self.size
        cells, words = table.task_c * table.task_k * table.task_r, it.sum_bytes // 4
        reads = table.task_c * lines * span + table.band * table.task_k * run
        arithmetic = cells * it.taps[2] * table.band * table.run * words
        held = cells * it.taps[2] + (table.band * table.task_k * run + 2 * span) * unit
        # Neighbouring threads read the same pixels unless each has a group of its own.
        own_pixels = (table.task_c == it.group_c) & (table.task_k == it.group_k)
        issued = arithmetic + reads * (1 + unit * (self.size == 2)) + 12
        registers = held * words + table.task_c + table.task_k
        return Step(cells * it.taps[2], cells, registers, issued, reads * np.where(own_pixels, 4, 3))

    def _matrix_step(self, table: Table, instruction: Instruction, lines: Any, span: Any, run: Any) -> Step:
        it = self.window
        m, n, a_rows = instruction.m, instruction.n, instruction.m // instruction.n
        rows, columns = ceil_div(lines * table.task_c, m), ceil_div(table.band * table.task_k, n)
        sums = table.task_g * rows * columns * it.taps[2] * m * n // self.device.warp_size
        fragments = table.task_g * rows * it.taps[2] * table.run // instruction.run
        conflicts = np.maximum(1, np.gcd(run * it.stride[2], 8) // 2)
        x_reads, dy_reads = table.task_g * rows * a_rows * span, table.task_g * columns * run
        arithmetic = sums * table.run * self.shares / instruction.speedup
        issued = fragments * (1.5 * instruction.a_registers + columns) + x_reads + dy_reads + 12
        registers = sums * it.sum_bytes // 4 + 4 * (columns * run + a_rows * span) + 2 * instruction.a_registers
        registers = registers + table.task_g * (rows * a_rows + columns)
        cells = table.task_g * rows * m * (columns * n + 1)
        return Step(sums, cells, registers, cost.overlapped(arithmetic, issued), 4 * (x_reads * conflicts + dy_reads))

    def tasks(self, table: Table) -> Any:
        weights = table.block_g * table.block_c * table.block_k * self.window.taps[1]
        return weights // (table.task_g * table.task_c * table.task_k * table.task_r)

    def layer_count(self, table: Table) -> Any:
        return table.warps * (1 if self.instruction else self.device.warp_size) // self.tasks(table)

    def steps(self, table: Table) -> Any:
        return table.tile_h // table.band * (table.tile_w // table.run) // self.shares

    def block_tiles(self, table: Table) -> Any:
        """The blocks of one split."""
        it = self.window
        in_group = (it.group_c // table.block_c) * (it.group_k // table.block_k) * it.taps[0]
        return ceil_div(it.groups, table.block_g) * in_group

    def patches(self, table: Table) -> Any:
        depth, height, width = self.window.output
        return self.window.images * depth * ceil_div(height, table.tile_h) * ceil_div(width, table.tile_w)

    def shared_bytes(self, table: Table) -> Any:
        """The patch and its window, and at the end the workers' sums of at least one filter column."""
        sums = self.layer_count(table) * self.tasks(table) * (self.step(table).cells | 1) * self.window.sum_bytes
        return np.maximum(sum(planes.shared_bytes for planes in self.planes(table)), sums)
