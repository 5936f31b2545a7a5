"""The configs, cost and launches of `include/loops/fma_loop.hip`, for any list of products."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import ceil_div, round_up
from hiptune.kernels.planning.tiling import Tiling
from hiptune.kernels.planning.views import View, splits
from hiptune.kernels.source import INCLUDE, Macro
from hiptune.kernels.space import Column, Space, Table
from hiptune.model.plan import Config

KERNEL_FILE = INCLUDE.with_name("templates") / "fma_product.hip"
PLAIN, READ_ONLY, ASYNC = range(3)
PARAMETERS = {
    "bx": "threads along the result's contiguous axis (N)",
    "by": "threads along its other axis (M)",
    "bz": "layers of threads, which share each tile's depth",
    "tile_m": "rows of a block's tile",
    "tile_n": "columns of a block's tile",
    "tile_k": "depth of a tile in shared memory",
    "unroll": "steps of the inner loop that are unrolled",
    "stages": "tiles in shared memory at a time",
    "split_k": "blocks that share one tile's reduction",
    "fetch": "0: plain loads, 1: read-only (texture cache) loads, 2: asynchronous copies",
    "resident": "blocks that must fit on a compute unit together, which caps a thread's registers",
}
_SIDES = (1, 2, 4, 8, 16, 32, 64)
_MAX_UNROLLED_FMA = 1600  # more overflows the instruction cache and slows the compiler
_FIXED_COMPILE_FMA = 800  # the rest of a kernel takes as long to compile as this many unrolled multiply-adds
_SHORTLIST = 250  # tilings kept of each kind


class FmaLoop(Tiling):
    @property
    def _has_async(self) -> bool:
        device = self.device
        able = device.backend == "cpu" or device.is_nvidia(80)
        return able and any(self._copies_directly(view) for p in self.products for view in (p.a, p.b))

    def _copies_directly(self, view: View) -> bool:
        return view.element_bytes == self._sum_bytes and (not view.along_columns or view.vector == 1)

    def table(self) -> Table:
        """The valid configs that are worth a search."""
        table = self._tilings()
        best_fetch = ASYNC if self._has_async else PLAIN
        table = table.vary(fetch=[best_fetch], stages=[2]).derive(unroll=table.tile_k // table.bz)
        table = table.keep(self._fits(table))
        kinds = (table.split_k > 1) + 2 * (table.bz > 1)
        table = table.cheapest(self.estimate_us(self._with_resident(table, 1.0)), _SHORTLIST, kinds)

        fetches = [READ_ONLY if self.device.backend != "hip" else PLAIN, PLAIN, best_fetch]
        table = table.vary(fetch=fetches, stages=(2, 3, 4), halvings=(0, 1, 2, 3))
        steps = table.tile_k // table.bz
        table = table.derive(unroll=steps >> table.halvings)
        tiles = self._tiles_per_split(table)
        useful = (table.stages == 2) | ((table.fetch == ASYNC) & (table.stages <= tiles))
        whole = (table.halvings == 0) | (steps % (8 << table.halvings) == 0)
        unrolled = table.unroll * table.tile_m * table.tile_n // (table.bx * table.by)
        most = _MAX_UNROLLED_FMA // min(len(self.products), 2)  # each product has a loop of its own
        sensible = ((unrolled <= most) | (table.unroll <= 8)) & ((table.halvings == 0) | (unrolled >= most // 4))
        table = table.keep(useful & whole & sensible & self._fits(table))
        # The count of registers is a guess, so the search may squeeze a kernel or give it room.
        choices = [self._with_resident(table, scale) for scale in (1.0, 1.2)]
        return Table.joined(choices).distinct(PARAMETERS)

    def _tilings(self) -> Table:
        first, warp = self.products[0], self.device.warp_size
        table = Table().vary(bx=_SIDES, by=_SIDES, bz=(1, 2, 4, 8))
        threads = table.bx * table.by * table.bz
        table = table.keep((threads >= max(64, warp)) & (threads <= 512) & (table.bx * table.by >= 16))
        table = table.vary(thread_m=_thread_extents(first.m), thread_n=_thread_extents(first.n))
        table = table.keep(table.thread_n % first.sums_per_result == 0)
        table = table.derive(tile_m=table.by * table.thread_m, tile_n=table.bx * table.thread_n)
        sums = table.thread_m * table.thread_n * self._sum_bytes // 4
        table = table.keep((sums <= 128) & (np.maximum(table.tile_m, table.tile_n) <= 512))
        # A tile that hangs far over the edge is only worth having where none fits. Layers need depth to share,
        # so the standard is set without them.
        padded = self._padding(table)
        table = table.keep(padded <= 1.6 * padded[table.bz == 1].min())

        table = table.vary(tile_k=self._depths())
        steps = table.tile_k // table.bz
        table = table.keep((table.bz == 1) | ((table.tile_k % table.bz == 0) & (steps % 4 == 0)))
        table = self._vary_splits(table, (0, 1, 2, 3, 4, 6, 8, 12))
        return table.distinct(("bx", "by", "bz", "tile_m", "tile_n", "tile_k", "split_k"))

    def _depths(self) -> list[int]:
        """Powers of two, and depths that hold whole filter rows, so that a gather's pattern never changes."""
        first = self.products[0]
        depths = [depth for depth in (8, 16, 32, 64) if depth < 2 * first.k] or [first.k]
        if all(splits(view.columns, 8) for view in (first.a, first.b)):
            return depths
        whole = [d for d in range(5, 37) if first.k % d == 0 and all(splits(v.columns, d) for v in (first.a, first.b))]
        return depths + whole[:4]

    def _fits(self, table: Table) -> Column:
        return np.asarray(
            (self._shared_bytes(table) <= self.device.shared_bytes_per_block)
            & cost.registers_fit(self.device, _threads(table), self._registers(table))
            & self._workspace_fits(table)
        )

    def _shared_bytes(self, table: Table) -> Any:
        lines = round_up(table.tile_m, self._widest) + round_up(table.tile_n, self._widest)
        stage = table.tile_k * lines
        for views in zip(*((product.a, product.b) for product in self.products), strict=True):
            if widths := [min(view.vector, self._widest) for view in views if view.along_columns]:
                stage = stage + self._skew(table, min(widths))
        tiles = self._tiles_per_split(table)
        result_row = table.by * table.bz * round_up(table.tile_n, self._widest)
        return np.maximum(np.minimum(table.stages, tiles) * stage, result_row) * self._sum_bytes

    def _skew(self, table: Table, width: int) -> Any:
        """The most that `FmaLoader` adds to a tile, to keep stores of vectors this wide off each other's banks."""
        groups = table.tile_k // np.gcd(table.tile_k, width)
        return 2 * self._widest * np.maximum(groups, 8)

    def _registers(self, table: Table) -> Any:
        rows, columns = table.tile_m // table.by, table.tile_n // table.bx
        registers = (rows * columns + 2 * (rows + columns)) * self._sum_bytes // 4 + 18
        for view, side in ((self.products[0].a, table.tile_m), (self.products[0].b, table.tile_n)):
            elements = ceil_div(side * table.tile_k, _threads(table))
            direct = (table.fetch == ASYNC) & self._copies_directly(view)
            addresses = 2 * elements // view.vector if view.along_columns else elements // view.vector // 2
            registers = registers + np.where(direct, 0, ceil_div(elements * view.element_bytes, 4)) + addresses // 2
        return registers

    def _with_resident(self, table: Table, register_scale: float) -> Table:
        registers = (self._registers(table) * register_scale).astype(int)
        sizes = (self._blocks(table), _threads(table), registers, self._shared_bytes(table))
        return table.derive(resident=cost.resident_blocks(self.device, *sizes))

    def estimate_us(self, table: Table, memory_bytes: int | None = None) -> Column:
        device, first, threads = self.device, self.products[0], _threads(table)
        rows, columns, steps = table.tile_m // table.by, table.tile_n // table.bx, table.tile_k // table.bz
        blocks, tiles = self._blocks(table), self._mean_depth(table)

        reads = self._shared_reads(rows) + self._shared_reads(columns)
        squares = (table.bx > 1) & (table.by > 1)
        instructions = steps * (rows * columns * self._sum_bytes / 4 + reads + 3 / table.unroll) + 22
        data_cycles = steps * (rows + columns) * self._sum_bytes / np.where(squares, 8, 5)
        cache_bytes: Any = 0
        for view, side in ((first.a, table.tile_m), (first.b, table.tile_n)):
            load_instructions, load_cycles = self._load_cost(table, view, side)
            instructions, data_cycles = instructions + load_instructions, data_cycles + load_cycles
            short_run = view.along_columns * np.maximum(0, 64 / (table.tile_k * view.element_bytes) - 1) / 4
            cache_bytes = cache_bytes + blocks * tiles * side * table.tile_k * view.element_bytes * (1 + short_run)

        staged = (table.bz > 1) | ((table.split_k == 1) & (first.c.vector < self._widest))
        ending = rows * columns * np.where(staged, 2 + 8 / first.c.vector / table.bz, 1.5) + 120
        # Loads are hidden if the arithmetic on the tiles ahead of them lasts long enough.
        stall = np.maximum(60, cost.MEMORY_LATENCY_CYCLES / (table.stages - 1) - instructions)
        compute = cost.compute_us(
            device, blocks, threads, table.resident,
            tiles * instructions + ending, tiles * data_cycles + ending / 2,
            tiles * stall + 2 * cost.MEMORY_LATENCY_CYCLES,
        )  # fmt: skip
        memory = cost.memory_us(device, memory_bytes or self.problem.traffic_bytes, cache_bytes)
        return np.asarray(cost.LAUNCH_US + cost.overlapped(compute, memory) + self._reduction_us(table))

    def _shared_reads(self, count: Column) -> Any:
        return count // self._widest + count % self._widest // 2 + count % 2

    def _load_cost(self, table: Table, view: View, side: Column) -> tuple[Any, Any]:
        """A thread's instructions and a warp's data cycles, to bring in one tile."""
        width = np.gcd(min(view.vector, self._widest), table.tile_k if view.along_columns else side)
        loads = ceil_div(side * table.tile_k // width, _threads(table))
        direct = (table.fetch == ASYNC) & self._copies_directly(view)
        stores = np.where(direct, 0, width if view.along_columns else 1)
        repeating = np.isin(table.tile_k, [depth for depth in range(1, 65) if splits(view.columns, depth)])
        decoding = np.where(repeating, 0, (2 if view.along_columns else 5) * len(view.columns))
        instructions = loads * (3 + stores + any(view.bounds) + decoding) + 4 * len(view.columns)
        return instructions, loads * width * (1.2 + np.minimum(view.waste, 8))

    def space(self) -> Space:
        table = self.table()
        return ranked(table, PARAMETERS, self.mean_estimate_us(table))

    def add_launches(self, builder: Builder, kernel: str, config: Config) -> None:
        builder.constants |= {name.upper(): config[name] for name in PARAMETERS if name != "split_k"}
        builder.constants["TEMPLATE_NAME"] = Macro(kernel)
        builder.read_only_loads = config["fetch"] == READ_ONLY
        block, shared_bytes = (config["bx"], config["by"], config["bz"]), self._shared_bytes(Table.of(config))
        self._launch_tiles(builder, kernel, config, block, int(shared_bytes[0]))


def ranked(table: Table, parameters: Iterable[str], estimate_us: Column) -> Space:
    rows, columns = table.tile_m // table.by, table.tile_n // table.bx
    compile_cost = _FIXED_COMPILE_FMA + (table.unroll + 4) * rows * columns  # storing a sum costs as much as four
    return table.ranked(parameters, estimate_us, [rows, columns, _threads(table)], compile_cost)


def _threads(table: Table) -> Column:
    return table.bx * table.by * table.bz  # type: ignore[no-any-return]


def _thread_extents(extent: int) -> list[int]:
    """The usual register tiles, and those that cover a short side exactly."""
    snug = [ceil_div(extent, threads) for threads in (1, 2, 4, 8, 16) if extent <= 256]
    return [count for count in (1, 2, 4, 6, 8, 12, 16, *snug) if count <= 16]
