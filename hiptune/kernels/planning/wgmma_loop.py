"""The configs, cost and launches of `include/wgmma_loop.hip`, for products that the copy engine can read."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.boxes import LINE_BYTES, Boxes, is_k_major, operand_boxes, tiled_boxes
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, round_up
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.tiling import Tiling
from hiptune.kernels.planning.views import View, length
from hiptune.kernels.source import Alias, Macro, instance
from hiptune.kernels.space import Column, Table
from hiptune.model.dtype import DType
from hiptune.model.plan import BufferArg, Config, Launch, ScalarArg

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
_WARPGROUP, _WARP_ROWS = 128, 16
_PRODUCER_REGISTERS, _SPARE_REGISTERS = 40, 40
_MAX_STAGES = 20
_BARRIER_BYTES = 16 * _MAX_STAGES
_SHORTLIST = 500
# Per compute unit and cycle.
_HALF_FMA, _SHARED_BYTES, _INTAKE_BYTES = 2048, 140, 58
_LATENCY_CYCLES, _SHORTEST_STAGE_CYCLES = 1300, 190
_SUSTAINED_CLOCK = 0.86  # of the nominal one, with the matrix units busy
_CACHE_SPEEDUP = 2.4


class WgmmaLoop(Tiling):
    channel_bytes = min(LINE_BYTES)

    @staticmethod
    def accepts(product: Product, view: View) -> bool:
        size = view.element_bytes
        dtype = DType.FP16 if size == 2 else DType.TF32
        # Boxes must be able to take many lines, or no tile is worth having.
        height = 64 if is_k_major(product, view) else 16
        return operand_boxes(product, view, dtype, height, min(LINE_BYTES) // size) is not None

    @cached_property
    def _k_major(self) -> list[bool]:
        return [is_k_major(self.products[0], view) for view in self.products[0].sides]

    def _boxes(self, side: int, rows: int, depth: int, pieces: int) -> list[Boxes]:
        """One operand's widest boxes that suit every product, or an empty list."""
        dtype, k_major = self.problem.dtype, self._k_major[side]
        views = [(product, product.sides[side]) for product in self.products]
        if any(is_k_major(*pair) != k_major for pair in views):
            return []
        # Lines that are never loaded hold anything, but only reach results that are never stored.
        loaded = min(rows, round_up(max(length(view.rows) for _, view in views), 8 * pieces))
        lines, across = (loaded, depth) if k_major else (depth, rows)
        for width in (line // dtype.size for line in LINE_BYTES):
            if across % width == 0 and lines % (8 * pieces) == 0:
                found = [operand_boxes(*pair, dtype, lines // pieces, width) for pair in views]
                # Past its last tap, im2col would read pixels where zeros are needed.
                overruns = (
                    boxes
                    and boxes.tensor_map.im2col
                    and k_major
                    and product.k % depth
                    and product.k > boxes.tensor_map.extents[0]
                    for boxes, product in zip(found, self.products, strict=True)
                )
                if all(found) and not any(overruns):
                    return [boxes for boxes in found if boxes]
        return []

    def _slabs(self, tile_n: int) -> list[Boxes]:
        """The boxes in which a warp's results can leave, or an empty list."""
        dtype = DType.FP32 if self.problem.dtype is DType.TF32 else self.problem.dtype
        results = [product.c for product in self.products]
        if any(not c.along_columns or c.vector * dtype.size < VECTOR_BYTES for c in results):
            return []
        for width in (line // dtype.size for line in LINE_BYTES):
            found = [tiled_boxes(c, c.rows, c.columns, dtype, _WARP_ROWS, width) for c in results]
            if tile_n % width == 0 and all(found):
                return [boxes for boxes in found if boxes]
        return []

    def _with_sizes(self, table: Table) -> Table:
        """Adds the bytes of each operand's stage and of its lines, and of a slab. 0 stands for impossible."""
        size, columns = self.problem.dtype.size, {}
        for side, name, rows, pieces in (
            (0, "a", table.tile_m, table.cluster_n),
            (1, "b", table.tile_n, table.cluster_m),
        ):

            def sizes(rows: int, depth: int, pieces: int, side: int = side) -> tuple[int, ...]:
                for boxes in self._boxes(side, rows, depth, pieces):
                    return boxes.height * pieces * (
                        depth if self._k_major[side] else rows
                    ) * size, boxes.width * size
                return 0, 0

            columns[f"{name}_bytes"], columns[f"{name}_line"] = _for_each_distinct(
                sizes, rows, table.tile_k, pieces
            )
        (columns["slab_line"],) = _for_each_distinct(
            lambda tile_n: (next((boxes.width * size for boxes in self._slabs(tile_n)), 0),), table.tile_n
        )
        return table.derive(**columns)

    def table(self) -> Table:
        first, size = self.products[0], self.problem.dtype.size
        table = Table().vary(consumers=(1, 2, 3), rows=(64, 128), tile_n=range(16, 257, 16), resident=(1, 2))
        table = table.derive(tile_m=table.consumers * table.rows)
        table = table.keep(
            (table.tile_m <= 256) & (self._needed_registers(table) <= self._consumer_registers(table))
        )
        table = table.keep(self._padding(table) <= 1.5 * self._padding(table).min())

        depths = [line // size for line in (64, 128, 256) if line // size < 2 * first.k] or [32 // size]
        table = table.vary(tile_k=depths, cluster_m=(1, 2), cluster_n=(1, 2), cluster_k=(1, 2, 3, 4, 6, 8))
        one_kind = (table.cluster_m > 1) * 1 + (table.cluster_n > 1) + (table.cluster_k > 1) <= 1
        paired = ((table.cluster_m == 1) | (table.tile_m < first.m)) & (
            (table.cluster_n == 1) | (table.tile_n < first.n)
        )
        table = self._with_sizes(table.keep(one_kind & paired))
        table = table.keep((table.a_bytes > 0) & (table.b_bytes > 0))
        if not len(table):
            return table

        table = self._vary_splits(table, (0, 1, 2))
        table = table.distinct(set(PARAMETERS) - {"stages", "slabs"})
        parts = np.array([ceil_div(p.k, table.tile_k) // self._splits(table, p) for p in self.products]).min(
            axis=0
        )
        few = (table.cluster_k == 1) | (self._blocks(table) <= 4 * self.device.compute_units)
        table = table.keep((parts >= table.cluster_k) & few & self._workspace_fits(table))

        table = table.vary(slabs=(0, 1, 2, 4), most_stages=(4, 8, _MAX_STAGES))
        boxed = (table.slab_line > 0) & (table.split_k == 1) & (table.cluster_k == 1)
        needed = table.slabs * table.slab_line <= table.rows // 64 * table.tile_n * size
        table = table.keep(((table.slabs > 0) == boxed) & needed)
        room = self.device.shared_bytes_per_unit // table.resident - cost.SHARED_RESERVE
        fitting = (room - _BARRIER_BYTES - self._behind_ring(table)) // self._stage_bytes(table)
        wanted = (
            self._mean_depth(table)
            / table.cluster_k
            * ceil_div(self._blocks(table), self.device.compute_units)
        )
        stages = np.minimum.reduce([fitting, table.most_stages, np.maximum(np.ceil(wanted).astype(int), 2)])
        table = table.derive(stages=stages, room=room)
        crowded = (table.resident == 1) | (self._blocks(table) > self.device.compute_units)
        table = table.keep((table.stages >= 2) & (self._shared_bytes(table) <= table.room) & crowded)
        table = table.distinct(PARAMETERS)
        return table.cheapest(
            self.estimate_us(table), _SHORTLIST, (table.split_k > 1) + 2 * (table.cluster_k > 1)
        )

    def traits(self, table: Table) -> list[Column]:
        return [table.tile_m * table.tile_n, table.split_k * table.cluster_k]

    def _product_blocks(self, table: Table, product: Product) -> Any:
        rows, columns = (
            round_up(ceil_div(product.m, table.tile_m), table.cluster_m),
            round_up(ceil_div(product.n, table.tile_n), table.cluster_n),
        )
        return product.batch * rows * columns * self._splits(table, product) * table.cluster_k

    def _entry_registers(self, table: Table) -> Any:
        threads = (table.consumers + 1) * _WARPGROUP * table.resident
        return np.minimum(self.device.registers_per_unit // threads, cost.MAX_REGISTERS) // 8 * 8

    def _consumer_registers(self, table: Table) -> Any:
        """The most that consumers can have, once the producer has given up what it does not need."""
        pool = self._entry_registers(table) * (table.consumers + 1) - _PRODUCER_REGISTERS
        return np.minimum(pool // table.consumers // 8 * 8, 248)

    def _needed_registers(self, table: Table) -> Any:
        return table.tile_m * table.tile_n // (table.consumers * _WARPGROUP) + _SPARE_REGISTERS

    def _written(self, table: Table) -> Any:
        return np.gcd(table.tile_n, 32) // 8

    def _stage_bytes(self, table: Table) -> Any:
        return round_up(table.a_bytes, 1024) + round_up(table.b_bytes, 1024)

    def _behind_ring(self, table: Table) -> Any:
        """The warps' slabs or tables. An instruction may also read that far past a short tile."""
        per_warp = _WARP_ROWS * np.where(
            table.slabs, table.slabs * table.slab_line, (8 * self._written(table) + 8) * 4
        )
        rows, columns = max(p.m for p in self.products), max(p.n for p in self.products)
        short_a = self._k_major[0] * (table.tile_m - rows) * table.a_line
        overrun = round_up(
            np.maximum(short_a, self._k_major[1] * (table.tile_n - columns) * table.b_line), 16
        )
        return np.maximum(4 * table.consumers * per_warp * (table.cluster_k == 1), overrun)

    def _shared_bytes(self, table: Table) -> Any:
        rows = np.minimum(table.tile_m, round_up(max(product.m for product in self.products), _WARP_ROWS))
        cluster_table = (table.cluster_k > 1) * rows * (table.tile_n + 8) * 4
        return (
            np.maximum(table.stages * self._stage_bytes(table) + self._behind_ring(table), cluster_table)
            + _BARRIER_BYTES
        )

    def estimate_us(self, table: Table) -> Column:
        device, first, size = self.device, self.products[0], self.problem.dtype.size
        blocks, depth = self._blocks(table), self._mean_depth(table) / table.cluster_k
        # A cluster must fit in one group of units, so large ones leave some idle.
        units = np.where(table.cluster_k > 2, device.compute_units * 0.92, device.compute_units).astype(int)
        per_unit = ceil_div(blocks, np.maximum(units // table.cluster_k, 1) * table.cluster_k)
        together = np.minimum(table.resident, per_unit)
        multiplying = table.tile_m * table.tile_n * table.tile_k * size / 2 / _HALF_FMA
        reading = table.tile_m / 64 * (64 + table.tile_n) * table.tile_k * size / _SHARED_BYTES
        loading = (
            sum(
                total * np.maximum(1, 96 / line)
                for total, line in ((table.a_bytes, table.a_line), (table.b_bytes, table.b_line))
            )
            / _INTAKE_BYTES
        )
        stage = cost.overlapped(np.maximum(multiplying, reading) + 20, 0.8 * loading)
        paced = (
            np.maximum((_LATENCY_CYCLES + loading) / (table.stages - 1), _SHORTEST_STAGE_CYCLES) / together
        )
        stage = np.maximum.reduce([stage, loading, paced])

        sums = np.minimum(table.tile_m, round_up(first.m, _WARP_ROWS)) * table.tile_n
        vector = np.where(table.split_k > 1, 4, min(first.c.vector, 4))
        unboxed = sums / table.consumers * (0.1 + 0.25 / vector)
        waiting = (
            sums * size * np.maximum(0, 1 - table.slabs * table.slab_line * table.tile_m / (sums * size)) / 60
        )
        ending = (
            np.where(
                table.slabs,
                sums / table.consumers * (0.02 + 2 * size / np.maximum(table.slab_line, 1)) + waiting,
                unboxed,
            )
            + 300
        )
        ending = np.where(table.cluster_k > 1, sums / 7 + 1200, ending)
        cycles = (
            per_unit * (depth * stage + ending / together**2)
            + ending / 2
            + _LATENCY_CYCLES
            + 400 * (table.cluster_m * table.cluster_n > 1)
        )
        cache_bytes = blocks * depth * (table.a_bytes / table.cluster_n + table.b_bytes / table.cluster_m)
        memory = cost.memory_us(device, np.maximum(self.problem.traffic_bytes, cache_bytes / _CACHE_SPEEDUP))
        compute = cycles / (device.clock_mhz * _SUSTAINED_CLOCK)
        return np.asarray(
            len(self.products) * cost.LAUNCH_US + cost.overlapped(compute, memory) + self._reduction_us(table)
        )

    def add_launches(self, builder: Builder, kernel: str, config: Config) -> None:
        table = self._with_sizes(Table.of(config))
        boxes_a = self._boxes(0, config["tile_m"], config["tile_k"], config["cluster_n"])
        boxes_b = self._boxes(1, config["tile_n"], config["tile_k"], config["cluster_m"])
        slabs = self._slabs(config["tile_n"]) if config["slabs"] else []
        aliases, partials = self._declare_products(builder, table)
        shared_bytes = int(self._shared_bytes(table)[0])
        tight = self._needed_registers(table) + _SPARE_REGISTERS > self._entry_registers(table)
        movable = self._consumer_registers(table) > self._entry_registers(table)
        cluster, boxed = config["cluster_m"] * config["cluster_n"] * config["cluster_k"], []
        for index, product in enumerate(self.products):
            a, b, c = boxes_a[index], boxes_b[index], slabs[index] if slabs else None
            boxed.append(
                instance("BoxedProduct", aliases[index], a.alias, b.alias, c.alias if c else Alias("void"))
            )
            clusters = int(self._product_blocks(table, product)[0]) // cluster
            if config["cluster_k"] == 1:  # the fewest that take no more rounds
                clusters = ceil_div(
                    clusters, ceil_div(clusters, self.device.compute_units * config["resident"] // cluster)
                )
            results = (
                BufferArg(name=arg) if isinstance(arg, str) else arg for arg in builder.result_args(product)
            )
            builder.launches.append(
                Launch(
                    kernel=kernel,
                    grid=(clusters * cluster, 1, 1),
                    block=((config["consumers"] + 1) * _WARPGROUP, 1, 1),
                    cluster=(cluster, 1, 1),
                    shared_bytes=shared_bytes,
                    args=(
                        a.tensor_map,
                        b.tensor_map,
                        (c or a).tensor_map,
                        *results,
                        partials,
                        ScalarArg(value=index),
                    ),
                )
            )
        builder.constants |= {name.upper(): config[name] for name in PARAMETERS if name != "split_k"}
        builder.constants |= {
            "PRODUCTS": instance("List", *aliases),
            "BOXED_PRODUCTS": instance("List", *boxed),
            "SHARED_BYTES": shared_bytes,
            "WRITTEN": int(self._written(table)[0]),
            "CONSUMER_REGISTERS": int((self._consumer_registers(table) * (tight & movable))[0]),
            "WGMMA_N": Macro(config["tile_n"]),
            "TRANSPOSE_A": Macro(int(not self._k_major[0])),
            "TRANSPOSE_B": Macro(int(not self._k_major[1])),
        }
        if config["split_k"] > 1:
            builder.reduce_splits(self.products, partials, config["split_k"])


def _for_each_distinct(function: Callable[..., tuple[int, ...]], *columns: Column) -> Column:
    """The columns of a function's values, which calls it once for each distinct row."""
    distinct, positions = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
    return np.array([function(*row) for row in distinct.tolist()])[positions.ravel()].T
