"""The configs, cost and launches of `include/loops/mma_loop.hip`, for any list of products."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hiptune.kernels.planning import cost, instructions
from hiptune.kernels.planning.architecture import chiplets
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div
from hiptune.kernels.planning.instructions import Instruction
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.tiling import Tiling
from hiptune.kernels.planning.views import View, splits
from hiptune.kernels.source import Expression
from hiptune.kernels.space import Column, Table
from hiptune.kernels.template import MATRIX_TERMS
from hiptune.model.gemm import SCALE_BLOCK
from hiptune.model.plan import Config
from hiptune.model.problem import Problem

PARAMETERS = {
    "warps_m": "warps along the result's rows",
    "warps_n": "warps along its contiguous axis",
    "tile_m": "rows of a block's tile",
    "tile_n": "columns of a block's tile",
    "tile_k": "depth of a tile in shared memory",
    "stages": "tiles in shared memory at a time",
    "split_k": "blocks that share one tile's reduction",
    "resident": "blocks that must fit on a compute unit together, which caps a thread's registers",
}
_MAX_LOADS = 40  # of a thread, for one operand's tile; more slow the compiler
_SHORTLIST = 600


class MmaLoop(Tiling):
    longest_sum = MATRIX_TERMS
    warp_rows: ClassVar[tuple[int, ...]] = (1, 2, 3, 4)  # of instructions
    register_margin: ClassVar[int | None] = None  # the architecture's usual one

    @staticmethod
    def channel_bytes(problem: Problem) -> int:
        return VECTOR_BYTES

    @staticmethod
    def accepts(product: Product, view: View) -> bool:
        """Whether the loop reads it at full speed. It can read any view."""
        return view.vector * view.element_bytes == VECTOR_BYTES and (view.along_columns or view.element_bytes > 1)

    @cached_property
    def _instruction(self) -> Instruction:
        return instructions.required(self.device, self._dtype, self.products[0].b.dtype)

    def table(self) -> Table:
        first, instruction, size = self.products[0], self._instruction, self._dtype.size
        table = Table().vary(warps_m=(1, 2, 4, 8), warps_n=(1, 2, 4, 8))
        table = table.keep((self._threads(table) >= 64) & (self._threads(table) <= 512))
        table = table.vary(rows=self.warp_rows, columns=(1, 2, 3, 4, 5, 6, 8))
        table = table.derive(
            tile_m=table.warps_m * table.rows * instruction.m, tile_n=table.warps_n * table.columns * instruction.n
        )
        table = table.keep(np.maximum(table.tile_m, table.tile_n) <= 256)
        table = table.keep(self._padding(table) <= 1.6 * self._padding(table).min())
        depths = [line // size for line in (64, 128, 256) if line == 64 or line // size < 2 * first.k]
        depths = [depth for depth in depths if depth <= SCALE_BLOCK or not self._promotes]
        table = self._vary_splits(table.vary(tile_k=depths), (0, 1, 2, 4))
        table = table.distinct(set(PARAMETERS) - {"stages", "resident"})
        table = self._vary_stages(table)
        table = table.keep(self._fits(table))
        sizes = (self._blocks(table), self._threads(table), self._registers(table), self._shared_bytes(table))
        table = table.derive(resident=cost.resident_blocks(self.device, *sizes))
        return table.cheapest(self.estimate_us(table), _SHORTLIST, table.split_k > 1)

    def traits(self, table: Table) -> list[Column]:
        return [table.tile_m // table.warps_m, table.tile_n // table.warps_n, self._threads(table)]

    def _vary_stages(self, table: Table) -> Table:
        copies = any(self._copies_directly(view) for view in self.products[0].sides)
        table = table.vary(stages=(2, 3, 4, 6) if copies else [2])
        return table.keep(table.stages <= np.maximum(self._tiles_per_split(table), 2))

    @property
    def _async_copy(self) -> bool:
        """NVIDIA's copies came with its mma.sync."""
        return self.device.matrix == "mma"

    @property
    def _schedule(self) -> str:
        return "READ_AHEAD" if self._async_copy else "PHASES"

    def _threads(self, table: Table) -> Any:
        return table.warps_m * table.warps_n * self.device.warp_size

    def _fragments(self, table: Table) -> tuple[Any, Any]:
        """A warp's instructions along each side."""
        return (
            table.tile_m // table.warps_m // self._instruction.m,
            table.tile_n // table.warps_n // self._instruction.n,
        )

    def _operands(self, table: Table, product: Product) -> list[tuple[View, Any, Any]]:
        """Each view, with its tile's rows and a thread's loads."""
        sides = zip(product.sides, (table.tile_m, table.tile_n), strict=True)
        return [(v, rows, ceil_div(rows * table.tile_k // v.vector, self._threads(table))) for v, rows in sides]

    def _copies_directly(self, view: View) -> bool:
        readable = view.along_columns or view.element_bytes > 1
        return self._async_copy and view.vector * view.element_bytes >= 4 and readable

    def _fits(self, table: Table) -> Column:
        loads = [loads for product in self.products for _, _, loads in self._operands(table, product)]
        return np.asarray(
            (self._shared_bytes(table) <= self.device.shared_bytes_per_block)
            & cost.registers_fit(self.device, self._threads(table), self._registers(table), self.register_margin)
            & (np.max(loads, axis=0) <= _MAX_LOADS)
            & self._workspace_fits(table)
        )

    def _written(self, table: Table) -> Any:
        """Fragments that leave a warp together: all of a row, if that is at most 1024 sums."""
        columns, most = self._fragments(table)[1], 1024 // (self._instruction.m * self._instruction.n)
        return np.where(columns <= most, columns, np.gcd(columns, min(most, 4)))

    def _shared_bytes(self, table: Table) -> Any:
        def lines(view: View, rows: Any) -> Any:
            group = 4 if view.element_bytes == 8 else 8
            return ((rows // group) | 1) * group if self._copies_directly(view) and not view.along_columns else rows

        stage = np.max([lines(p.a, table.tile_m) + lines(p.b, table.tile_n) for p in self.products], axis=0)
        ring = np.minimum(table.stages, self._tiles_per_split(table)) * stage * table.tile_k * self._dtype.size
        return np.maximum(ring, table.warps_m * table.warps_n * self._instruction.table_bytes(self._written(table)))

    def _promotion_registers(self, table: Table) -> Any:
        """A second set of sums, and their scales."""
        rows, columns = self._fragments(table)
        return self._promotes * (table.tile_m * table.tile_n // self._threads(table) + 4 * rows + 2 * columns)

    def _registers(self, table: Table) -> Any:
        instruction, (rows, columns) = self._instruction, self._fragments(table)
        sums = rows * columns * instruction.m * instruction.n // self.device.warp_size * self._sum_bytes // 4
        sets = 2 if self._async_copy else instruction.wide_run // instruction.run
        registers = (
            sums
            + self._promotion_registers(table)
            + sets * (rows * instruction.a_registers + columns * instruction.b_registers)
            + 26
        )
        for view, _, loads in self._operands(table, self.products[0]):
            # A vector that must be turned is taken apart, and each element may then have a register of its own.
            element_bytes = view.element_bytes if view.along_columns else max(view.element_bytes, 4)
            staged = 0 if self._copies_directly(view) else ceil_div(view.vector * element_bytes, 4)
            registers = registers + loads * staged + loads * (1 + 2 * any(view.bounds)) // (2 - view.along_columns)
        return np.maximum(registers, instruction.fewest_registers)

    def estimate_us(self, table: Table) -> Column:
        device, first, instruction = self.device, self.products[0], self._instruction
        (rows, columns), threads, size = self._fragments(table), self._threads(table), self._dtype.size
        blocks, tiles = self._blocks(table), self._mean_depth(table)
        # The matrix units' time counts as that of as many plain instructions.
        arithmetic = table.tile_m * table.tile_n * table.tile_k / threads / instruction.speedup
        fragment_words = (
            (rows * instruction.a_registers + columns * instruction.b_registers) * table.tile_k / instruction.k
        )
        issued = rows * columns * table.tile_k / instruction.k + fragment_words * (2.5 if size == 4 else 0.3) + 25
        issued = issued + 2 * self._promotion_registers(table)
        data_cycles, cache_bytes = fragment_words * device.warp_size / 32, 0
        for view, side, loads in self._operands(table, first):
            decoding = 0 if splits(view.columns, 8) else (2 if view.along_columns else 4) * len(view.columns)
            issued = issued + loads * (4 + 3 * any(view.bounds) + decoding + self._transposing(view, side, loads))
            data_cycles = data_cycles + loads * max(1.0, view.vector * size / 4) * (1 + min(view.waste, 8))
            cache_bytes = cache_bytes + blocks * tiles * side * table.tile_k * size
        busy = cost.overlapped(arithmetic, issued)
        sums = table.tile_m * table.tile_n / threads
        ending = sums * (1 + 10 / np.where(table.split_k > 1, 4, min(first.c.vector, 4))) + 150
        stall = self._stall_cycles(table, busy)
        compute = cost.compute_us(
            device, blocks, threads, table.resident,
            tiles * busy + ending, tiles * data_cycles + 3 * sums, tiles * stall + 2 * cost.MEMORY_LATENCY_CYCLES,
        )  # fmt: skip
        memory = cost.memory_us(device, self.problem.traffic_bytes, cache_bytes)
        return np.asarray(cost.LAUNCH_US + cost.overlapped(compute, memory) + self._reduction_us(table))

    def _transposing(self, view: View, side: Any, loads: Any) -> Any:
        """Further instructions for each of a thread's loads."""
        return 0

    def _stall_cycles(self, table: Table, busy: Any) -> Any:
        """Of a block, for each tile of depth, in which a thread issues `busy` instructions."""
        ahead = table.stages - 1 if all(map(self._copies_directly, self.products[0].sides)) else 1
        return np.maximum(60, cost.MEMORY_LATENCY_CYCLES / ahead - busy)

    def add_launches(self, builder: Builder, kernel: str, config: Config) -> None:
        table = Table.of(config)
        builder.constants |= {name.upper(): config[name] for name in PARAMETERS if name != "split_k"}
        builder.constants |= {
            "Instruction": self._instruction.alias,
            "SCHEDULE": Expression(f"Schedule::{self._schedule}"),
            "ASYNC_COPY": self._async_copy,
            "STORE_FRAGMENTS": int(self._written(table)[0]),
            "CHIPLETS": chiplets(self.device),
        }
        block = (int(self._threads(table)[0]), 1, 1)
        self._launch_tiles(builder, kernel, config, block, int(self._shared_bytes(table)[0]))
