"""The configs, cost and launches of `include/loops/skinny_loop.hip`."""

from functools import cached_property
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost, instructions
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import ceil_div, divisors, round_up
from hiptune.kernels.planning.instructions import Instruction, M
from hiptune.kernels.planning.tiling import Tiling
from hiptune.kernels.space import Column, Table
from hiptune.kernels.template import MATRIX_TERMS
from hiptune.model.plan import Config

PARAMETERS = {
    "warps": "warps of a block, which share the depth",
    "tile_n": "rows of the weights that a block takes",
    "unroll": "reads of each row that a lane has in flight",
    "split_k": "blocks that share one tile's reduction",
    "tile_m": "of a grouped product: rows of a group that a block takes",
}
_PREFETCH_US = 1.0


class SkinnyLoop(Tiling):
    longest_sum = MATRIX_TERMS

    @cached_property
    def _instruction(self) -> Instruction:
        return instructions.required(self.device, self.products[0].b.dtype, self._dtype)

    @property
    def parameters(self) -> list[str]:
        return [name for name in PARAMETERS if name != "tile_m" or self.products[0].groups]

    def _with_tiles(self, table: Table) -> Table:
        if not hasattr(table, "tile_m"):
            product, multiple = self.products[0], self._instruction.n
            table = table.vary(
                tile_m=self._group_heights(multiple) if product.groups else [round_up(product.m, multiple)]
            )
        return table.derive(tile_k=table.warps * table.unroll * self._instruction.wide_k)

    def table(self) -> Table:
        product, device = self.products[0], self.device
        evenly = divisors(ceil_div(product.k, self._instruction.wide_k), 16)
        table = Table().vary(warps=(1, 2, 4, 8, 16, *evenly), tile_n=(16, 32, 48, 64), unroll=(1, 2, 4, 8))
        table = self._with_tiles(table)
        needed = (table.tile_k < 2 * product.k) | (table.tile_k == table.tile_k.min())
        table = table.keep(
            needed & (table.tile_n < product.n + M)
            & cost.registers_fit(device, self._threads(table), self._registers(table))
            & (self._shared_bytes(table) <= device.shared_bytes_per_block)
        )  # fmt: skip
        table = self._vary_splits(table, (0, 2, 4, 8)).distinct(self.parameters)
        return table.keep(self._workspace_fits(table))

    def _threads(self, table: Table) -> Any:
        return table.warps * self.device.warp_size

    def _registers(self, table: Table) -> Any:
        instruction = self._instruction
        lane_rows = (table.tile_m + table.tile_n) // instruction.n
        sums = table.tile_m * table.tile_n // self.device.warp_size * self._sum_bytes // 4
        scales = lane_rows * sum(1 + bool(it.columns) * table.unroll // 2 for it in self.products[0].scales if it)
        return (
            sums * (1 + self._promotes)
            + scales
            + lane_rows * (table.unroll * instruction.wide_run * instruction.element_bytes // 4 + 2)
            + 28
        )

    def _shared_bytes(self, table: Table) -> Any:
        fragments = table.tile_m // self._instruction.n
        return table.warps * table.tile_n // M * self._instruction.table_bytes(fragments, transposed=True)

    def _resident(self, table: Table) -> Column:
        sizes = (self._threads(table), self._registers(table), self._shared_bytes(table))
        return cost.resident_blocks(self.device, self._blocks(table), *sizes)

    def estimate_us(self, table: Table) -> Column:
        device, product, size = self.device, self.products[0], self._dtype.size
        blocks, rounds = self._blocks(table), self._tiles_per_split(table)
        # A block waits out the memory's latency once a round, so speed is a matter of bytes in flight.
        waves = ceil_div(blocks, self._resident(table) * device.compute_units)
        waiting_us = waves * (rounds + 1) * 1.5 * cost.MEMORY_LATENCY_CYCLES / device.clock_mhz
        block_bytes = rounds * table.tile_k * (table.tile_n + np.minimum(table.tile_m, product.group_rows)) * size
        intake_us = ceil_div(blocks, device.compute_units) * block_bytes / 40 / device.clock_mhz
        memory_us = cost.memory_us(device, self.problem.traffic_bytes, blocks * block_bytes)
        busy_us = cost.overlapped(memory_us, np.maximum(waiting_us, intake_us))
        return np.asarray(cost.LAUNCH_US + busy_us + self._reduction_us(table))

    def add_launches(self, builder: Builder, kernel: str, config: Config) -> None:
        table = self._with_tiles(Table.of(config))
        tiles = config | {"tile_m": int(table.tile_m[0]), "tile_k": int(table.tile_k[0])}
        builder.constants |= {name.upper(): tiles[name] for name in ("warps", "tile_m", "tile_n", "unroll")}
        resident = int(self._resident(table)[0])
        builder.constants |= {"Instruction": self._instruction.alias, "RESIDENT": resident}
        builder.constants["PREFETCH_K"] = self._prefetched_depth(config, resident, _PREFETCH_US)
        block = (int(self._threads(table)[0]), 1, 1)
        self._launch_tiles(builder, kernel, tiles, block, int(self._shared_bytes(table)[0]))
