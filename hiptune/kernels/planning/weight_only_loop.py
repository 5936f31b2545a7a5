"""The configs, cost and launches of `include/loops/weight_only_loop.hip`."""

from functools import cached_property
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost, instructions
from hiptune.kernels.planning.architecture import lanes_per_clock
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, round_up
from hiptune.kernels.planning.instructions import Instruction, M
from hiptune.kernels.planning.tiling import Tiling
from hiptune.kernels.space import Column, Table
from hiptune.kernels.template import MATRIX_TERMS
from hiptune.model.dtype import DType
from hiptune.model.plan import Config

PARAMETERS = {
    "tile_m": "tokens that a block takes",
    "tile_n": "rows of the weights that a block takes",
    "warps_n": "warps side by side, which share those rows",
    "warps_k": "layers of warps, which share each tile's depth",
    "unroll": "reads of each row that a lane makes for one tile",
    "split_k": "blocks that share one tile's reduction",
}
_SHORTLIST = 150  # configs kept with split-K, and as many without
_MAX_UNROLLED = 512  # matrix instructions for one tile
_FEW_TOKENS = 16  # up to which NVIDIA's devices scale the sums faster than the weights
_PREFETCH_US = 0.5  # any more holds up a block's first loads, where the launch before it lets it start no sooner


class WeightOnlyLoop(Tiling):
    longest_sum = MATRIX_TERMS

    @cached_property
    def _instruction(self) -> Instruction:
        return instructions.required(self.device, self._dtype)

    @property
    def _read(self) -> int:
        """Weights that a lane reads at once."""
        return 8 * VECTOR_BYTES // self.products[0].b.dtype.bits

    @property
    def _step(self) -> int:
        """The depth of a warp's read."""
        return self._read * self._instruction.k // self._instruction.run

    @property
    def _promotes(self) -> bool:
        """A read's sums can be scaled if it lies within a group. They must be, if a scale is no half."""
        product = self.products[0]
        scales = product.scales[1]
        if not scales or not scales.columns or product.scale_depth < self._step:
            return False
        return scales.dtype is DType.FP32 or product.group_rows <= _FEW_TOKENS or not self._instruction.nvidia

    def _with_tiles(self, table: Table) -> Table:
        return table.derive(
            tile_k=table.warps_k * table.unroll * self._step,
            threads=table.warps_n * table.warps_k * self.device.warp_size,
            lines=np.minimum(table.tile_m, self.products[0].m),
        )

    def table(self) -> Table:
        product, device, instruction = self.products[0], self.device, self._instruction
        heights = {round_up(ceil_div(product.m, ceil_div(product.m, most)), instruction.n) for most in (32, 64)}
        table = Table().vary(tile_m=self._group_heights(instruction.n) if product.groups else heights)
        table = table.vary(rows=(1, 2, 3, 4), warps_n=range(1, 9))
        table = table.derive(tile_n=table.rows * M * table.warps_n)
        table = self._with_tiles(table.vary(warps_k=(1, 2, 3, 4, 6, 8, 12, 16), unroll=(1, 2, 4)))
        needed = (table.tile_k < 2 * product.k) | (table.tile_k == self._step)
        unrolled = table.rows * table.tile_m // instruction.n * table.unroll * self._read // instruction.run
        table = table.keep(
            needed & (table.tile_n < product.n + M) & (unrolled <= _MAX_UNROLLED)
            & (table.threads <= 512)
            & cost.registers_fit(device, table.threads, self._registers(table))
            & (self._shared_bytes(table) <= device.shared_bytes_per_block)
        )  # fmt: skip
        table = self._vary_splits(table, (0, 1, 2, 4)).distinct(PARAMETERS)
        table = table.keep(self._workspace_fits(table))
        return table.cheapest(self.estimate_us(table), _SHORTLIST, 1 * (table.split_k > 1))

    def _registers(self, table: Table) -> Any:
        product, instruction = self.products[0], self._instruction
        rows = table.tile_n // table.warps_n
        lane_rows, slots = rows // instruction.n, rows * instruction.n // self.device.warp_size
        scales = product.scales[1]
        groups = bool(scales and scales.columns) * ceil_div(self._read, product.scale_depth)
        reads = lane_rows * (4 + groups * (1 + bool(product.zeros))) + slots * (self._promotes > instruction.nvidia)
        staged = 4 * ceil_div(table.lines * table.tile_k, 8 * table.threads)
        sums = slots * table.tile_m // instruction.n * (1 + self._promotes)
        return sums + 2 * table.unroll * reads + staged * 5 // 4 + lane_rows * (3 + instruction.wide_run // 2) + 28

    def _shared_bytes(self, table: Table) -> Any:
        """Of two stages of tokens, or of the tables of sums that later take their place."""
        stage = table.lines * ((table.tile_k + table.tile_k // 64 * 16) | 8) * self._dtype.size
        sums = self._instruction.table_bytes(table.tile_m // self._instruction.n, transposed=True)
        return np.maximum(2 * stage, table.warps_k * table.tile_n // M * sums)

    def _resident(self, table: Table) -> Column:
        sizes = (table.threads, self._registers(table), self._shared_bytes(table))
        return cost.resident_blocks(self.device, self._blocks(table), *sizes)

    def estimate_us(self, table: Table) -> Column:
        device, instruction = self.device, self._instruction
        blocks, tiles, resident = self._blocks(table), self._tiles_per_split(table), self._resident(table)
        in_turn, weights = ceil_div(blocks, device.compute_units), table.tile_n * table.tile_k
        weight_bytes, token_bytes = weights * VECTOR_BYTES / self._read, table.lines * table.tile_k * self._dtype.size
        # A block's cycles for one tile: in issuing instructions, in the matrix units, and in shared memory.
        issue = (2 * weights + 2 * token_bytes + 60 * table.threads) / lanes_per_clock(device)
        matrix = weights * table.tile_m / instruction.speedup / lanes_per_clock(device)
        shared = (table.tile_m * table.tile_k * table.warps_n * self._dtype.size + 2 * token_bytes) / 128
        busy = cost.overlapped(issue + matrix / 2, np.maximum(matrix, shared))
        busy = busy * np.maximum(1, 8 * device.warp_size / (resident * table.threads)) ** 0.7
        waiting = ceil_div(in_turn, resident) * (tiles + 1) * 1.2 * cost.MEMORY_LATENCY_CYCLES
        cycles = cost.overlapped(in_turn * tiles * np.maximum(busy, (weight_bytes + token_bytes) / 30), waiting)
        memory_us = cost.memory_us(device, self.problem.traffic_bytes, blocks * tiles * (weight_bytes + token_bytes))
        # Nothing hides the arithmetic on a block's last tile, or the sum of its layers.
        ending = busy + table.warps_k * table.tile_n * table.tile_m / 8
        busy_us = cost.overlapped(memory_us, cycles / device.clock_mhz) + ending / device.clock_mhz
        return np.asarray(cost.LAUNCH_US + busy_us + self._reduction_us(table))

    def add_launches(self, builder: Builder, kernel: str, config: Config) -> None:
        table = self._with_tiles(Table.of(config))
        tiles, block = config | {"tile_k": int(table.tile_k[0])}, (int(table.threads[0]), 1, 1)
        builder.constants |= {name.upper(): value for name, value in tiles.items() if name != "split_k"}
        resident = int(self._resident(table)[0])
        builder.constants |= {"Instruction": self._instruction.alias, "RESIDENT": resident}
        builder.constants["PREFETCH_K"] = self._prefetched_depth(config, resident, _PREFETCH_US)
        self._launch_tiles(builder, kernel, tiles, block, int(self._shared_bytes(table)[0]))
