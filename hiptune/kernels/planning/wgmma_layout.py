"""What a config of the Hopper loop takes on the chip: its boxes, shared memory and registers."""

from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.boxes import LINE_BYTES, Boxes, is_k_major, operand_boxes, tiled_boxes
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, round_up
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.tiling import Tiling
from hiptune.kernels.planning.views import View, length
from hiptune.kernels.space import Column, Table
from hiptune.kernels.template import MATRIX_TERMS
from hiptune.model.conv import Conv
from hiptune.model.dtype import DType
from hiptune.model.problem import Problem

WARPGROUP, WARP_ROWS = 128, 16
MAX_STAGES = 20
BARRIER_BYTES = 16 * MAX_STAGES
_SPARE_REGISTERS = 40
_INSTRUCTION_REGISTERS = 28  # beside its sums. The assembler counts them against the kernel's registers at entry


class WgmmaLayout(Tiling):
    longest_sum = MATRIX_TERMS

    @staticmethod
    def channel_bytes(problem: Problem) -> int:
        """The copy engine takes as long for a short line as for a long one, so several short ones are worth padding."""
        shortest = min(LINE_BYTES)
        if not isinstance(problem, Conv) or problem.direction == "backward_weight":
            return shortest
        summed = problem.inputs[0].shape[1] // problem.groups
        return 2 * shortest if summed * problem.dtype.size > shortest else shortest

    @staticmethod
    def accepts(product: Product, view: View) -> bool:
        # Boxes must be able to take many lines, or no tile is worth having. Gathered rows are slower than boxes.
        height = 64 if is_k_major(product, view) else 16
        return (
            not view.is_gathered
            and operand_boxes(product, view, height, min(LINE_BYTES) // view.element_bytes) is not None
        )

    @property
    def _result_dtype(self) -> DType:
        return self.products[0].c.dtype

    @cached_property
    def _k_major(self) -> list[bool]:
        return [is_k_major(self.products[0], view) for view in self.products[0].sides]

    def _boxes(self, side: int, rows: int, depth: int, pieces: int) -> list[Boxes]:
        """One operand's widest boxes that suit every product, or an empty list."""
        dtype, k_major = self.products[0].sides[side].dtype, self._k_major[side]
        views = [(product, product.sides[side]) for product in self.products]
        if any(is_k_major(*pair) != k_major for pair in views):
            return []
        # Lines that are never loaded hold anything, but only reach results that are never stored.
        loaded = min(rows, round_up(max(length(view.rows) for _, view in views), 8 * pieces))
        lines, across = (loaded, depth) if k_major else (depth, rows)
        for width in (line // dtype.size for line in LINE_BYTES):
            if across % width or lines % (8 * pieces):
                continue
            found = [boxes for pair in views if (boxes := operand_boxes(*pair, lines // pieces, width))]
            if len(found) == len(views) and all(boxes.ends_in_zeros(depth) or not k_major for boxes in found):
                return found
        return []

    def _slabs(self, tile_n: int) -> list[Boxes]:
        """The boxes in which a warp's results can leave, or an empty list."""
        dtype = DType.FP32 if self._result_dtype is DType.TF32 else self._result_dtype
        results = [product.c for product in self.products]
        if any(not c.along_columns or c.vector * dtype.size < VECTOR_BYTES for c in results):
            return []
        for width in (line // dtype.size for line in LINE_BYTES):
            found = [tiled_boxes(c, c.rows, c.columns, dtype, WARP_ROWS, width) for c in results]
            if tile_n % (width * self.products[0].sums_per_result) == 0 and all(found):
                return [boxes for boxes in found if boxes]
        return []

    def _stage_sizes(self, side: int, rows: int, depth: int, pieces: int) -> tuple[int, int]:
        size = self.products[0].sides[side].element_bytes
        for boxes in self._boxes(side, rows, depth, pieces):
            return boxes.height * pieces * (depth if self._k_major[side] else rows) * size, boxes.width * size
        return 0, 0

    def _slab_line(self, tile_n: int) -> tuple[int]:
        return (next((boxes.width * self._result_dtype.size for boxes in self._slabs(tile_n)), 0),)

    def _with_sizes(self, table: Table) -> Table:
        """Adds the bytes of each operand's stage, and of a line of it and of a slab. 0 stands for impossible."""
        a_bytes, a_line = _for_each_distinct(partial(self._stage_sizes, 0), table.tile_m, table.tile_k, table.cluster_n)
        b_bytes, b_line = _for_each_distinct(partial(self._stage_sizes, 1), table.tile_n, table.tile_k, table.cluster_m)
        (slab_line,) = _for_each_distinct(self._slab_line, table.tile_n)
        return table.derive(a_bytes=a_bytes, a_line=a_line, b_bytes=b_bytes, b_line=b_line, slab_line=slab_line)

    def _product_blocks(self, table: Table, product: Product) -> Any:
        rows = self._row_tiles(product, table.tile_m * table.cluster_m) * table.cluster_m
        return product.batch * rows * self._blocks_across(table, product)

    def _blocks_across(self, table: Table, product: Product) -> Any:
        """Those that have the same rows."""
        columns = round_up(ceil_div(product.n, table.tile_n), table.cluster_n)
        return columns * self._splits(table, product) * table.cluster_k

    def _instruction_n(self, table: Table) -> Any:
        """A loop that promotes takes a wide tile in two waves."""
        halved = self._promotes & (table.tile_n > 192) & (table.tile_n % 32 == 0)
        return np.where(halved, table.tile_n // 2, table.tile_n)

    def _entry_registers(self, table: Table) -> Any:
        threads = (table.consumers + 1) * WARPGROUP * table.resident
        return np.minimum(self.device.registers_per_unit // threads, cost.MAX_REGISTERS) // 8 * 8

    @property
    def _producer_registers(self) -> int:
        """One that gathers holds the places of its rows."""
        return 56 if self.products[0].a.is_gathered else 40

    def _consumer_registers(self, table: Table) -> Any:
        """The most that consumers can have, once the producer has given up what it does not need."""
        pool = self._entry_registers(table) * (table.consumers + 1) - self._producer_registers
        return np.minimum(pool // table.consumers // 8 * 8, 248)

    def _needed_registers(self, table: Table) -> Any:
        wave = self._promotes * (self._instruction_n(table) // 2 - 8)
        return table.tile_m * table.tile_n // (table.consumers * WARPGROUP) + wave + _SPARE_REGISTERS

    def _registers_fit(self, table: Table) -> Any:
        assembles = self._instruction_n(table) // 2 + _INSTRUCTION_REGISTERS <= self._entry_registers(table)
        return assembles & (self._needed_registers(table) <= self._consumer_registers(table))

    def _moved_registers(self, table: Table) -> Any:
        """What consumers ask for, or 0 where they have plenty or the producer has none to give."""
        entry, most = self._entry_registers(table), self._consumer_registers(table)
        return most * ((self._needed_registers(table) + _SPARE_REGISTERS > entry) & (most > entry))

    def _written(self, table: Table) -> Any:
        return np.gcd(table.tile_n, 32) // 8

    def _stage_bytes(self, table: Table) -> Any:
        return round_up(table.a_bytes, 1024) + round_up(table.b_bytes, 1024)

    @cached_property
    def _has_addend(self) -> bool:
        return self.problem.with_role("addend") is not None

    def _whole_slabs(self, table: Table) -> Any:
        """As many as hold all of a warp's results."""
        row_bytes = table.tile_n // self.products[0].sums_per_result * self._result_dtype.size
        return table.tile_m // table.consumers // 64 * row_bytes // np.maximum(table.slab_line, 1)

    def _addend_in_shared(self, table: Table) -> Any:
        return (self._has_addend and self.products[0].sums_per_result == 1) & (table.slabs == self._whole_slabs(table))

    def _bias_in_shared(self, table: Table) -> Any:
        bias = self.products[0].bias
        has_bias = self.problem.with_role("bias") and self.products[0].sums_per_result == 1
        return (table.slabs > 0) & bool(has_bias and bias and bias.columns and bias.columns[-1].stride == 1)

    def _writer_bytes(self, table: Table) -> Any:
        """The warps' slabs and biases, or their tables."""
        per_warp = WARP_ROWS * np.where(table.slabs, table.slabs * table.slab_line, (8 * self._written(table) + 8) * 4)
        per_warp = per_warp + self._bias_in_shared(table) * table.tile_n * self._result_dtype.size
        return 4 * table.consumers * per_warp * (table.cluster_k == 1)

    def _behind_ring(self, table: Table) -> Any:
        """An instruction may also read past a short tile."""
        rows, columns = max(p.m for p in self.products), max(p.n for p in self.products)
        short_a = self._k_major[0] * (table.tile_m - rows) * table.a_line
        overrun = round_up(np.maximum(short_a, self._k_major[1] * (table.tile_n - columns) * table.b_line), 16)
        return np.maximum(self._writer_bytes(table), overrun)

    def _shared_bytes(self, table: Table) -> Any:
        most = max(prod(digit.compiled_extent for digit in product.c.rows) for product in self.products)
        rows = np.minimum(table.tile_m, round_up(most, WARP_ROWS))
        cluster_table = (table.cluster_k > 1) * rows * (table.tile_n + 8) * 4
        return (
            np.maximum(table.stages * self._stage_bytes(table) + self._behind_ring(table), cluster_table)
            + BARRIER_BYTES
        )


def _for_each_distinct(function: Callable[..., tuple[int, ...]], *columns: Column) -> Column:
    """The columns of a function's values, which calls it once for each distinct row."""
    distinct, positions = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
    return np.array([function(*row) for row in distinct.tolist()])[positions.ravel()].T
