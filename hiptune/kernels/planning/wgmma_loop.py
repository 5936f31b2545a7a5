"""The configs, cost and launches of `include/loops/wgmma_loop.hip`, for products that the copy engine can read."""

from typing import Any, ClassVar

import numpy as np

from hiptune.kernels.planning import cost, walks
from hiptune.kernels.planning.boxes import Boxes
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import ceil_div, round_up
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.wgmma_layout import BARRIER_BYTES, MAX_STAGES, WARP_ROWS, WARPGROUP, WgmmaLayout
from hiptune.kernels.source import Alias, Constants, Macro, instance
from hiptune.kernels.space import Column, Table
from hiptune.model.dtype import DType
from hiptune.model.gemm import SCALE_BLOCK
from hiptune.model.plan import Arg, Config, Rule, ScalarArg
from hiptune.model.problem import as_range

PARAMETERS = {
    "consumers": "warpgroups that multiply, beside the one that loads",
    "tile_m": "rows of a block's tile",
    "tile_n": "columns of a block's tile",
    "tile_k": "depth of a tile in shared memory",
    "stages": "tiles in shared memory at a time",
    "cluster_m": "2: neighbouring tiles along M share their loads of B",
    "cluster_n": "2: neighbouring tiles along N share their loads of A",
    "cluster_k": "blocks of a cluster that share one tile's reduction",
    "split_k": "parts of the reduction that are added through the workspace",
    "slabs": "boxes of results that a warp may have in flight; 0: it stores them itself",
    "resident": "blocks on a compute unit together, so that one multiplies while another stores",
}
TYPE_NAMES = {
    DType.FP16: "f16",
    DType.BF16: "bf16",
    DType.TF32: "tf32",
    DType.FP8_E4M3: "e4m3",
    DType.FP8_E5M2: "e5m2",
    DType.INT8: "s8",
}
_SHORTLIST = 500
# For a compute unit, in a cycle: bytes through shared memory, and bytes from the cache.
SHARED_BYTES_PER_CYCLE, _INTAKE_BYTES = 155, 64
_LATENCY_CYCLES, _SHORTEST_STAGE_CYCLES = 1300, 190
_PROMOTION_CYCLES = 90  # from a wave's last instruction to the next one's first, beside the arithmetic
_SUSTAINED_CLOCK = 0.88  # of the nominal one, with the matrix units busy
_CACHE_SPEEDUP = 2.9
_CLUSTERED_UNITS = 0.92  # a cluster must fit in one group of units, so those of 4 or 8 leave some idle


class WgmmaLoop(WgmmaLayout):
    struct: ClassVar[str] = "WgmmaLoop"

    def table(self) -> Table:
        table = self._with_sizes(self._tilings())
        table = table.keep((table.a_bytes > 0) & (table.b_bytes > 0))
        if not len(table):
            return table
        table = self._vary_splits(table, (0, 1, 2)).distinct(set(PARAMETERS) - {"stages", "slabs"})
        depths = [ceil_div(product.k, table.tile_k) // self._splits(table, product) for product in self.products]
        blocks, units = self._blocks(table), self.device.compute_units
        table = table.keep(
            (np.min(depths, axis=0) >= table.cluster_k) & self._workspace_fits(table)
            & ((table.cluster_k == 1) | (blocks <= 4 * units))
            & ((table.resident == 1) | (blocks > units) | self._lets_next_start)  # or the second is the next launch's
        )  # fmt: skip
        table = self._vary_buffers(table)
        kinds = (table.split_k > 1) + 2 * (table.cluster_k > 1)
        return table.cheapest(self._promise(table), _SHORTLIST, kinds)

    def _tilings(self) -> Table:
        first, size = self.products[0], self._dtype.size
        table = Table().vary(consumers=(1, 2, 3), rows=(64, 128), tile_n=range(16, 257, 16), resident=(1, 2))
        table = table.derive(tile_m=table.consumers * table.rows)
        table = table.keep((table.tile_m <= 256) & self._registers_fit(table))
        if (scales := first.scales[1]) and scales.columns:  # a tile's fragments know at compile time which they share
            shared = SCALE_BLOCK * first.sums_per_result
            table = table.keep((shared % table.tile_n == 0) | (table.tile_n % shared == 0))
        table = table.keep(self._padding(table) <= 1.5 * self._padding(table).min())
        # Shallow tiles are slower, and only for a depth that the others do not divide.
        depth_bytes = np.gcd.reduce([product.k * size for product in self.products])
        lines = {max(32, int(np.gcd(depth_bytes, 128))), *(line for line in (128, 256) if line < 2 * first.k * size)}
        table = table.vary(tile_k=[line // size for line in lines])
        return self._vary_clusters(table)

    def _vary_clusters(self, table: Table) -> Table:
        """Blocks cannot share gathered rows. Those that share a reduction need a grid that has no tile to spare."""
        first = self.products[0]
        along_n, along_k = [1] if first.a.is_gathered else [1, 2], [1] if first.groups else [1, 2, 4, 8]
        table = table.vary(cluster_m=(1, 2), cluster_n=along_n, cluster_k=along_k)
        return table.keep(
            (np.sum([table.cluster_m > 1, table.cluster_n > 1, table.cluster_k > 1], axis=0) <= 1)
            & ((table.cluster_m == 1) | (table.tile_m < first.m)) & ((table.cluster_n == 1) | (table.tile_n < first.n))
        )  # fmt: skip

    def _vary_buffers(self, table: Table) -> Table:
        """Shares shared memory out between the slabs and as many stages as fit and can be used."""
        table = table.vary(most_stages=(8, MAX_STAGES))
        whole = [table.derive(slabs=self._whole_slabs(table))] if self._has_addend else []
        table = Table.joined([table.vary(slabs=(0, 1, 2, 4)), *whole])
        boxed = (table.slab_line > 0) & (table.split_k == 1) & (table.cluster_k == 1)
        needed = table.slabs <= self._whole_slabs(table)
        table = table.keep(((table.slabs > 0) == boxed) & needed)
        room = self.device.shared_bytes_per_unit // table.resident - cost.SHARED_RESERVE
        fitting = (room - BARRIER_BYTES - self._behind_ring(table)) // self._stage_bytes(table)
        rounds = ceil_div(self._blocks(table), self.device.compute_units)
        useful = np.ceil(rounds * self._mean_depth(table) / table.cluster_k).astype(int)
        table = table.derive(stages=np.minimum.reduce([fitting, table.most_stages, np.maximum(useful, 2)]))
        return table.keep((table.stages >= 2) & (self._shared_bytes(table) <= room)).distinct(PARAMETERS)

    def traits(self, table: Table) -> list[Column]:
        return [table.tile_m * table.tile_n, table.split_k * table.cluster_k]

    def estimate_us(self, table: Table) -> Column:
        device, blocks, depth = self.device, self._blocks(table), self._mean_depth(table) / table.cluster_k
        units = (np.where(table.cluster_k > 2, _CLUSTERED_UNITS, 1) * device.compute_units).astype(int)
        rounds = ceil_div(blocks, np.maximum(units // table.cluster_k, 1) * table.cluster_k)
        together, ending = np.minimum(table.resident, rounds), self._ending_cycles(table)
        starting = _LATENCY_CYCLES + 500 * (table.cluster_m * table.cluster_n > 1)
        cycles = starting + rounds * (depth * self._stage_cycles(table, together) + ending / together) + ending / 2
        cache_bytes = blocks * depth * (table.a_bytes / table.cluster_n + table.b_bytes / table.cluster_m)
        memory = cost.memory_us(device, np.maximum(self.problem.traffic_bytes, cache_bytes / _CACHE_SPEEDUP))
        busy = cost.overlapped(cycles / (device.clock_mhz * _SUSTAINED_CLOCK), memory)
        return np.asarray(len(self.products) * cost.LAUNCH_US + busy + self._reduction_us(table))

    def _stage_cycles(self, table: Table, together: Column) -> Any:
        operands = ((table.a_bytes, table.a_line), (table.b_bytes, table.b_line))
        loading = sum(total * np.maximum(1, 96 / line) for total, line in operands) / _INTAKE_BYTES
        waiting = np.maximum((_LATENCY_CYCLES + loading) / (table.stages - 1), _SHORTEST_STAGE_CYCLES) / together
        return np.maximum.reduce([self._consuming_cycles(table, together), loading, waiting])

    def _consuming_cycles(self, table: Table, together: Column) -> Any:
        depth_bytes = table.tile_k * self._dtype.size
        multiplying = table.tile_m * table.tile_n * table.tile_k / self.device.matrix_fma_per_clock[self._dtype]
        if self.products[0].has_run_time_rows:  # a warpgroup with no rows stays idle
            first, height = self.products[0], table.tile_m * table.cluster_m
            busy = self._row_tiles(first, table.tile_m // table.consumers) / self._row_tiles(first, height)
            multiplying = multiplying * np.minimum(busy / table.consumers, 1)
        read_lines = table.tile_m * table.tile_n * (1 / 64 + 1 / self._instruction_n(table))
        sharing = (read_lines * depth_bytes + self._stage_bytes(table)) / SHARED_BYTES_PER_CYCLE
        if self._promotes:  # a warpgroup waits for each wave, and only others can use the units meanwhile
            waves = table.tile_m * table.tile_n / 64 / self._instruction_n(table) * ceil_div(table.tile_k, SCALE_BLOCK)
            promoting = waves * (_PROMOTION_CYCLES + self._instruction_n(table) * 0.6)
            multiplying = cost.overlapped(multiplying, (multiplying + promoting) / (table.consumers * together))
        return np.maximum(multiplying + 10, sharing)

    def _ending_cycles(self, table: Table) -> Any:
        first, size = self.products[0], self._result_dtype.size
        sums = np.minimum(table.tile_m, round_up(first.m, WARP_ROWS)) * table.tile_n
        vector = np.where(table.split_k > 1, 4, min(first.c.vector, 4))
        stored = sums / table.consumers * (0.1 + 0.25 / vector)
        unbuffered_bytes = np.maximum(0, sums * size - table.slabs * table.slab_line * table.tile_m)
        boxed = sums / table.consumers * (0.02 + 2 * size / np.maximum(table.slab_line, 1)) + unbuffered_bytes / 150
        # An addend that is not staged is waited for slab by slab.
        waits = np.where(self._addend_in_shared(table), 0.5, self._whole_slabs(table))
        boxed = boxed + self._has_addend * waits * _LATENCY_CYCLES
        return np.where(table.cluster_k > 1, sums / 8 + 1200, np.where(table.slabs, boxed, stored) + 300)

    def add_launches(self, builder: Builder, kernel: str, config: Config) -> None:
        table = self._with_sizes(Table.of(config))
        boxes_a = self._boxes(0, config["tile_m"], config["tile_k"], config["cluster_n"])
        boxes_b = self._boxes(1, config["tile_n"], config["tile_k"], config["cluster_m"])
        slabs = self._slabs(config["tile_n"]) if config["slabs"] else []
        aliases, partials = self._declare_products(builder, table, config["tile_m"] * config["cluster_m"])
        cluster, loops = config["cluster_m"] * config["cluster_n"] * config["cluster_k"], []
        shared_bytes = int(self._shared_bytes(table)[0])
        for index, product in enumerate(self.products):
            a, b, c = boxes_a[index], boxes_b[index], slabs[index] if slabs else None
            stored = c.alias(f"BoxesC{index}") if c else Alias("void")
            boxes = a.alias(f"BoxesA{index}"), b.alias(f"BoxesB{index}"), stored
            loops.append(instance(self.struct, aliases[index], *boxes).named(f"Loop{index}"))
            args = [*self._operand_args(product, a, b, c), *builder.result_args(product), partials]
            args += [ScalarArg(value=index), *builder.walk_args]
            block = ((config["consumers"] + 1) * WARPGROUP, 1, 1)
            launch = builder.launch_by_rows(kernel, self._grid(config, product), block, args, shared_bytes)
            builder.launches.append(launch.model_copy(update={"cluster": (cluster, 1, 1)}))
        builder.constants |= {name.upper(): config[name] for name in PARAMETERS if name not in ("split_k", "slabs")}
        builder.constants |= {
            "LOOPS": instance("List", *loops),
            "GATHERS_A": self.products[0].a.is_gathered,
            "STORE_STAGES": config["slabs"],
            "SHARED_BYTES": shared_bytes,
            "STORE_FRAGMENTS": int(self._written(table)[0]),
            "BIAS_IN_SHARED": bool(self._bias_in_shared(table)[0]),
            "ADDEND_IN_SHARED": bool(self._addend_in_shared(table)[0]),
            "PRODUCER_REGISTERS": self._producer_registers,
            "CONSUMER_REGISTERS": int(self._moved_registers(table)[0]),
            **self._instruction(table),
        }
        if config["split_k"] > 1:
            builder.reduce_splits(self.products, partials, config["split_k"])

    def _operand_args(self, product: Product, a: Boxes, b: Boxes, c: Boxes | None) -> list[str | Arg]:
        """The three maps and the scales. A map that is never used repeats another."""
        a_scale, b_scale = product.scale_args
        if product.a.is_gathered:
            a, a_scale = b, product.a.buffer
        maps = [boxes.tensor_map for boxes in (a, b, c or a)]
        if not as_range(self.problem):  # groups count their rows at run time too, but within a fixed total
            maps = [it.model_copy(update={"by_m": None}) for it in maps]
        return [*maps, a_scale, b_scale]

    def _grid(self, config: Config, product: Product) -> Rule:
        table, pair = Table.of(config), config["cluster_m"] * config["cluster_n"]
        height, across = config["tile_m"] * config["cluster_m"], int(self._blocks_across(table, product)[0])
        blocks = walks.tile_rule(product, height, product.batch * across * config["cluster_m"])
        if config["cluster_k"] > 1:
            return blocks
        clusters, room = blocks.at_most // pair, self.device.compute_units * config["resident"] // pair
        if product.groups or (product.has_run_time_rows and product.m > height):
            clusters = min(clusters, room)
        else:  # the fewest that take no more rounds
            clusters = ceil_div(clusters, ceil_div(clusters, room))
        return blocks.model_copy(update={"at_most": clusters * pair})

    def _instruction(self, table: Table) -> Constants:
        (a, b), size = (TYPE_NAMES[view.dtype] for view in self.products[0].sides), self._dtype.size
        transposed = [int(not k_major) for k_major in self._k_major]
        # Floats can be negated, which we never ask for, and halves transposed.
        options = [] if self._dtype.is_integer else [1, 1, *(transposed if size == 2 else [])]
        return {
            "WGMMA_N": Macro(int(self._instruction_n(table)[0])),
            "WGMMA_TYPES": Macro(f'"k{32 // size}.{"s32" if self._dtype.is_integer else "f32"}.{a}.{b}"'),
            "WGMMA_OPTIONS": Macro('"' + "".join(f", {option}" for option in options) + '"'),
            "TRANSPOSE_A": bool(transposed[0]),
            "TRANSPOSE_B": bool(transposed[1]),
        }
