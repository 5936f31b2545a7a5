"""The configs, cost and launches of `include/loops/converting_loop.hip`, where they differ from the Hopper loop's."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost, wgmma_loop
from hiptune.kernels.planning.boxes import Boxes
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.product import Product
from hiptune.kernels.planning.wgmma_layout import WARPGROUP, WgmmaLayout
from hiptune.kernels.planning.wgmma_loop import SHARED_BYTES_PER_CYCLE, TYPE_NAMES, WgmmaLoop
from hiptune.kernels.source import Constants, Macro
from hiptune.kernels.space import Column, Table
from hiptune.model.dtype import DType
from hiptune.model.plan import Arg, Config

_FIXED = {"cluster_m": 1, "slabs": 0}  # weights are too small to be worth sharing, and warps store their own results
PARAMETERS = {name: meaning for name, meaning in wgmma_loop.PARAMETERS.items() if name not in _FIXED}
_SPARE_REGISTERS = 40
# Instructions that a warp issues for the four pairs of a fragment.
_CONVERSION = {DType.INT4: 24, DType.INT8: 28, DType.MXFP4: 36, DType.FP8_E4M3: 28}
_OTHER_CONVERSION = 64
_BATCH_CYCLES = 100  # for which a warpgroup waits on shared memory and on its fences


class ConvertingLoop(WgmmaLoop):
    struct = "ConvertingLoop"

    @property
    def _promotes(self) -> bool:
        return False

    @property
    def _per_byte(self) -> int:
        return 8 // self.products[0].b.dtype.bits

    @cached_property
    def _stored(self) -> WgmmaLayout:
        """As the copy engine sees the product, with the weights' depth in bytes."""
        product = self.products[0]
        weights = replace(product.b, columns=product.b.columns[:1])
        return WgmmaLayout(self.problem, self.device, [product.with_side(1, weights)])

    def _boxes(self, side: int, rows: int, depth: int, pieces: int) -> list[Boxes]:
        return self._stored._boxes(side, rows, depth // self._per_byte if side else depth, pieces)

    def _stage_sizes(self, side: int, rows: int, depth: int, pieces: int) -> tuple[int, int]:
        return self._stored._stage_sizes(side, rows, depth // self._per_byte if side else depth, pieces)

    def _slabs(self, tile_n: int) -> list[Boxes]:
        return []

    def _writer_bytes(self, table: Table) -> Any:
        return 0

    def _instruction_n(self, table: Table) -> Any:
        return table.tile_m

    def _slices(self, table: Table) -> Any:
        return table.tile_n // table.consumers // 64

    def _batch_k(self, table: Table) -> Any:
        return np.minimum(table.tile_k // 2, 64 // self._slices(table))

    def _needed_registers(self, table: Table) -> Any:
        """Beside the sums: two batches of fragments, the words of one, and three sets of groups."""
        slices, product = self._slices(table), self.products[0]
        fragments, groups = slices * self._batch_k(table) // 4, 2 * slices * (1 + bool(product.zeros))
        sums = table.tile_m * table.tile_n // (table.consumers * WARPGROUP)
        return sums + 2 * fragments + 2 * fragments // self._per_byte + 3 * groups + _SPARE_REGISTERS

    def _tilings(self) -> Table:
        product, tallest = self.products[0], self._tallest_tile(16)
        table = Table().vary(tile_m=range(16, min(tallest, 256) + 1, 16), consumers=(1, 2, 3), slices=(1, 2))
        table = table.derive(tile_n=64 * table.slices * table.consumers)
        table = table.vary(
            tile_k=[depth for depth in (64, 128, 256) if depth < max(2 * product.k, 65)], resident=(1, 2)
        )
        table = table.keep((table.tile_n <= min(256, product.n + 63)) & self._registers_fit(table))
        if not product.has_run_time_rows:
            table = table.keep(self._padding(table) <= 1.5 * self._padding(table).min())
        table = self._vary_clusters(table)
        return table.keep(table.cluster_m == 1)

    def _consuming_cycles(self, table: Table, together: Column) -> Any:
        instructions = table.tile_n // 64 * table.tile_k // 16
        multiplying = table.tile_m * table.tile_n * table.tile_k / self.device.matrix_fma_per_clock[self._dtype]
        converting = instructions * _CONVERSION.get(self.products[0].b.dtype, _OTHER_CONVERSION)
        alone = (converting + multiplying / 2) / table.consumers + table.tile_k // self._batch_k(table) * _BATCH_CYCLES
        read_bytes = instructions * 32 * table.tile_m + 4 * table.b_bytes
        sharing = (read_bytes + self._stage_bytes(table)) / SHARED_BYTES_PER_CYCLE
        # Measured times show that the matrix units hide little of the conversion.
        return np.maximum(cost.overlapped(multiplying + 0.8 * converting, alone / together), sharing)

    def _ending_cycles(self, table: Table) -> Any:
        sums = table.tile_m * table.tile_n
        return np.where(table.cluster_k > 1, sums / 6 + 700 * table.cluster_k, sums / 32 + 300)

    def add_launches(self, builder: Builder, kernel: str, config: Config) -> None:
        super().add_launches(builder, kernel, config | _FIXED)
        builder.constants["BATCH_K"] = int(self._batch_k(Table.of(config))[0])

    def _operand_args(self, product: Product, a: Boxes, b: Boxes, c: Boxes | None) -> list[str | Arg]:
        return [*super()._operand_args(product, a, b, c)[:2], product.a.buffer, *product.scale_args]

    def _instruction(self, table: Table) -> Constants:
        width, name = int(table.tile_m[0]), TYPE_NAMES[self._dtype]
        fragment = ", ".join(f"%{2 + width // 2 + word}" for word in range(4))
        return {
            "WGMMA_N": Macro(width),
            "WGMMA_TYPES": Macro(f'"k16.f32.{name}.{name}"'),
            "WGMMA_FRAGMENT": Macro(f'"{{{fragment}}}"'),
            "WGMMA_OPTIONS": Macro('", 1, 1, 0"'),  # neither operand is negated, and the tokens are not transposed
            "TRANSPOSE_A": False,
            "TRANSPOSE_B": False,
        }
