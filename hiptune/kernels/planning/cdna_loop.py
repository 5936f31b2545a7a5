"""What CDNA changes in the planning of the matrix loop: its instructions, its schedules and its registers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost, instructions
from hiptune.kernels.planning.architecture import architecture
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div
from hiptune.kernels.planning.instructions import Instruction
from hiptune.kernels.planning.mma_loop import MmaLoop
from hiptune.kernels.planning.views import View, length
from hiptune.kernels.space import Table
from hiptune.model.dtype import DType
from hiptune.model.plan import Config

PARAMETERS = {
    "mfma_size": "on CDNA: rows and columns of one matrix instruction",
    "interleave": "on CDNA, 1: read fragments between the matrix instructions, which allows a single stage",
}
_LDS_LATENCY_CYCLES = 120
_BARRIER_CYCLES = 60


def variants(dtype: DType) -> list[Config]:
    sizes = (16,) if dtype.size in (1, 8) else (16, 32)
    return [{"mfma_size": size, "interleave": interleave} for size in sizes for interleave in (0, 1)]


@dataclass(frozen=True)
class CdnaLoop(MmaLoop):
    mfma_size: int = instructions.M
    interleave: int = 0
    warp_rows = (1, 2, 3, 4, 6, 8)
    register_margin = 10

    @cached_property
    def _instruction(self) -> Instruction:
        return instructions.mfma(self.device, self._dtype, self.mfma_size, self.products[0].b.dtype)

    @property
    def _schedule(self) -> str:
        return "INTERLEAVED" if self.interleave else "PHASES"

    def _vary_stages(self, table: Table) -> Table:
        """Interleaving needs a next tile to hide, and two steps to alternate between. It has no pause to promote in."""
        if not self.interleave:
            return table.vary(stages=[2])
        return table.keep((self._tiles_per_split(table) > 1) & (self._steps(table) > 1) & (not self._promotes)).vary(
            stages=(1, 2)
        )

    def _steps(self, table: Table) -> Any:
        return table.tile_k // self._instruction.wide_k

    def _registers(self, table: Table) -> Any:
        """Fitted to what hipRTC 6.3 allots."""
        rows, columns = self._fragments(table)
        sums = table.tile_m * table.tile_n // self._threads(table) * self._sum_bytes // 4
        fragments = np.maximum(rows + columns, self.interleave * (2 * columns + ceil_div(rows, 4) + 1))
        registers = sums + self._promotion_registers(table) + fragments * VECTOR_BYTES // 4 + 20
        for view, side, loads in self._operands(table, self.products[0]):
            staged = loads * ceil_div(view.vector * view.element_bytes, 4)
            plain = not any(view.bounds) and len(view.rows) == 1 and not view.has_run_time_rows
            addresses = loads * np.where(plain & (length(view.rows) % side == 0), 1, 2 + 2 * any(view.bounds))
            if not view.along_columns:
                addresses = addresses // 2 + np.where(_is_even(side), view.vector, _stores(view, loads))
            registers = registers + staged + addresses + np.maximum(loads - 4, 0)
        return registers

    def _transposing(self, view: View, side: Any, loads: Any) -> Any:
        """Each word is put together. Stores that conflict in their banks count as several."""
        if view.along_columns:
            return 0
        return view.vector * view.element_bytes / 4 + _stores(view, loads) / loads * np.where(_is_even(side), 1, 4)

    def _stall_cycles(self, table: Table, busy: Any) -> Any:
        """PHASES waits for every step's fragments. INTERLEAVED multiplies some zeros, and may have a second barrier."""
        cycles, steps = busy * architecture(self.device).issue_cycles, self._steps(table)
        stall = np.maximum(_BARRIER_CYCLES, cost.MEMORY_LATENCY_CYCLES - cycles)
        if not self.interleave:
            return stall + steps * _LDS_LATENCY_CYCLES
        return stall + cycles / (2 * steps) / self._mean_depth(table) + (table.stages == 1) * _BARRIER_CYCLES


def _is_even(side: Any) -> Any:
    """Whether a side that is transposed divides evenly among threads and banks, as powers of two do."""
    return side & (side - 1) == 0


def _stores(view: View, loads: Any) -> Any:
    """Of a thread that transposes. Each takes as many values of k as divide both a chunk and the loads."""
    return view.vector * loads // np.gcd(loads, VECTOR_BYTES // view.element_bytes)
