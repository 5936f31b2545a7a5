"""What the main loops share: cutting products into tiles and splits, and the launches that follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, ClassVar

import numpy as np

from hiptune.kernels.planning import cost, walks
from hiptune.kernels.planning.builder import INCLUDES, PACK_ROWS, Builder, Copy
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, launch, round_up, workspace_limit
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.views import length
from hiptune.kernels.source import Alias, Macro, instance
from hiptune.kernels.space import Column, Table
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.plan import BufferArg, Config, Dim3
from hiptune.model.problem import Problem, as_range

# The files of all the passes that may come with a GEMM.
GEMM_INCLUDES = (*INCLUDES, PACK_ROWS, walks.INCLUDE)


@dataclass(frozen=True)
class Tiling:
    """Its methods take tables with the columns `tile_m`, `tile_n`, `tile_k` and `split_k`."""

    problem: Problem
    device: DeviceInfo
    products: Sequence[Product]  # the deepest first
    reserved_bytes: int = 0  # of the workspace, by other launches
    rows: int = field(default=0, kw_only=True)  # of the call whose time is estimated, if it has fewer than the most
    longest_sum: ClassVar[int] = 2**62  # of one split

    @property
    def _sum_bytes(self) -> int:
        return self.products[0].c.dtype.accumulator.size

    @property
    def _dtype(self) -> DType:
        """Of the values that are multiplied."""
        return self.products[0].a.dtype

    @property
    def _promotes(self) -> bool:
        """Whether a matrix loop promotes its sums after each block of depth. AMD's units sum fp8 in fp32 anyway."""
        first = self.products[0]
        blocked = any(scales.columns for scales in first.scales if scales)
        return blocked or (first.needs_fp32_sums and self.device.matrix == "mma")

    @property
    def _lets_next_start(self) -> bool:
        """A model's layers follow each other closely, and with few tokens the gap between two launches counts."""
        return self.problem.op == "gemm" and bool(self.problem.constant_operands) and self.device.is_nvidia(90)

    @property
    def _widest(self) -> int:
        return VECTOR_BYTES // self._sum_bytes

    def estimate_us(self, table: Table) -> Column:
        raise NotImplementedError

    def mean_estimate_us(self, table: Table) -> Column:
        """Over a span's ends and its middle, where the problem is a range."""
        if not (span := as_range(self.problem)) or not span.m_min or not len(table):
            return self.estimate_us(table)
        counts = (span.m_min, (span.m_min + span.m) // 2, span.m)
        return np.asarray(np.mean([replace(self, rows=rows).estimate_us(table) for rows in counts], axis=0))

    def _promise(self, table: Table) -> Column:
        """Orders configs for a shortlist. In a range, one that suits some count has a place, as it may win there."""
        if not (span := as_range(self.problem)) or self.products[0].groups or not len(table):
            return self.estimate_us(table)
        counts = np.unique(np.linspace(*span.ends, 5).astype(int))[1:]
        estimates = (replace(self, rows=int(rows)).estimate_us(table) for rows in counts)
        return np.asarray(np.min([each / each.min() for each in estimates], axis=0))

    def _row_tiles(self, product: Product, height: Any) -> Any:
        return walks.likely_row_tiles(product, self.rows or product.m, height)

    def _tallest_tile(self, multiple: int) -> Any:
        """Groups differ in size, so a tile may have to be taller than the usual one."""
        return round_up(min(3 * self.products[0].group_rows + 8, self.products[0].m), multiple)

    def _group_heights(self, multiple: int) -> list[int]:
        """For loops of few rows."""
        tallest = self._tallest_tile(multiple)
        return [height for height in (8, 16, 24, 32, 48, 64) if height % multiple == 0 and height <= tallest]

    def _padding(self, table: Table) -> Any:
        """Work done for each useful unit, where tiles hang over the edge."""
        first = self.products[0]
        rows = self._row_tiles(first, table.tile_m) * table.tile_m
        return rows / first.m * round_up(first.n, table.tile_n) / first.n

    def _vary_splits(self, table: Table, rounds: Sequence[int]) -> Table:
        """Splits come in the numbers that just fill some rounds of the compute units."""
        blocks, tiles = self._blocks(table.vary(split_k=[1])), ceil_div(self.products[0].k, table.tile_k)
        table = table.derive(blocks=blocks, tiles=tiles).vary(rounds=rounds)
        wanted = np.maximum(table.rounds * self.device.compute_units // table.blocks, np.minimum(table.rounds, 2))
        wanted = np.clip(wanted, ceil_div(table.tiles, self.longest_sum // table.tile_k), table.tiles)
        return table.derive(split_k=ceil_div(table.tiles, ceil_div(table.tiles, wanted)))

    def _tiles_per_split(self, table: Table) -> Any:
        return ceil_div(ceil_div(self.products[0].k, table.tile_k), table.split_k)

    def _splits(self, table: Table, product: Product) -> Any:
        """A shallower product takes splits as deep as the first's, and so fewer of them."""
        tiles = ceil_div(product.k, table.tile_k)
        return ceil_div(tiles, ceil_div(tiles, ceil_div(tiles, self._tiles_per_split(table))))

    def _product_blocks(self, table: Table, product: Product) -> Any:
        tiles = self._row_tiles(product, table.tile_m) * ceil_div(product.n, table.tile_n)
        return product.batch * tiles * self._splits(table, product)

    def _blocks(self, table: Table) -> Any:
        return sum(self._product_blocks(table, product) for product in self.products)

    def _mean_depth(self, table: Table) -> Any:
        """A block's tiles of depth, on average over the products."""
        depths = (
            self._product_blocks(table, p) * ceil_div(ceil_div(p.k, table.tile_k), self._splits(table, p))
            for p in self.products
        )
        return sum(depths) / self._blocks(table)

    def _partial_elements(self, table: Table, product: Product) -> Any:
        matrices = product.batch * self._splits(table, product) * (table.split_k > 1)
        return matrices * product.m * round_up(product.n, self._widest)

    def _partial_bytes(self, table: Table) -> Any:
        return sum(self._partial_elements(table, product) for product in self.products) * self._sum_bytes

    def _workspace_fits(self, table: Table) -> Any:
        return self._partial_bytes(table) + self.reserved_bytes <= workspace_limit(self.device)

    def _reduction_us(self, table: Table) -> Any:
        traffic_us = cost.memory_us(self.device, 1.5 * self._partial_bytes(table))
        return (table.split_k > 1) * (1.5 * cost.LAUNCH_US + traffic_us)

    def _declare_products(self, builder: Builder, table: Table, height: int) -> tuple[list[Alias], BufferArg]:
        """Each product as a type, and the place of their partial sums. With none, the result stands in.

        Also adds the launches that a range's weights and a walk over tiles of this height need first.
        """
        first = self.products[0]
        if first.binding:
            weights, packed = first.binding
            builder.packed.reserve(length(packed.digits) * packed.element_bytes)
            builder.copy([Copy(weights, packed, columns=64)], weights.buffer, weights.buffer)
        if first.has_run_time_rows:
            walks.declare_walk(builder, first, height)
        sizes = [int(self._partial_elements(table, product)[0]) for product in self.products]
        builder.reach = max(builder.reach, sum(sizes), *(product.reach for product in self.products))
        aliases = [
            product.alias(index, int(self._splits(table, product)[0]), sum(sizes[:index]) if sum(sizes) else -1)
            for index, product in enumerate(self.products)
        ]
        builder.constants |= {"PRODUCTS": instance("List", *aliases), **first.elements}
        builder.constants |= {"PROMOTES": self._promotes, "LETS_NEXT_START": Macro(int(self._lets_next_start))}
        partials = builder.workspace.reserve(sum(sizes) * self._sum_bytes)
        return aliases, partials if sum(sizes) else first.c.buffer

    def _prefetched_depth(self, config: Config, resident: int, memory_us: float) -> int:
        """For `include/tiles/weight_prefetch.hip`: what the blocks that start together read in about that time."""
        if not self._lets_next_start:
            return 0
        first, at_once = self.products[0], resident * self.device.compute_units * config["tile_n"]
        bytes_per_depth = min(first.batch * first.n * config["split_k"], at_once) * first.b.dtype.bits / 8
        return int(round_up(ceil(memory_us * 1000 * self.device.memory_gbytes_per_s / bytes_per_depth), 128))

    def _launch_tiles(self, builder: Builder, kernel: str, config: Config, block: Dim3, shared_bytes: int) -> None:
        """A block for every tile and split of every product, and then the sum of any splits."""
        table, first = Table.of(config), self.products[0]
        _, partials = self._declare_products(builder, table, config["tile_m"])
        builder.constants["SHARED_BYTES"] = shared_bytes
        args = [first.a.buffer, first.b.buffer, *first.scale_args, *builder.result_args(first), partials]
        if first.has_run_time_rows:
            per_row_tile = ceil_div(first.n, config["tile_n"]) * int(self._splits(table, first)[0])
            tiles = walks.tile_rule(first, config["tile_m"], per_row_tile)
            main = builder.launch_by_rows(kernel, tiles, block, [*args, *builder.walk_args], shared_bytes)
        else:
            main = launch(self.device, kernel, int(self._blocks(table)[0]), block, args, shared_bytes)
        builder.launches.append(main)
        if config["split_k"] > 1:
            builder.reduce_splits(self.products, partials, config["split_k"])
