"""The tensor transform."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost, instructions
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, launch, max_grid_x, round_up, workspace_limit
from hiptune.kernels.planning.instructions import Instruction
from hiptune.kernels.source import Alias, Constant
from hiptune.kernels.space import Column, Space, Table
from hiptune.kernels.template import Build, Template
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import OUT, WORKSPACE, Config
from hiptune.model.transform import Transform

MAX_K = 64  # a thread holds a whole fiber
_MATRIX_ROWS = 16
_STACK_BYTES = 2**15  # of planes on chip, where whole tensors do not fit


class TensorTransform(Template[Transform]):
    name = "tensor_transform"
    summary = "Three chained products with one small matrix, fused on chip where a tensor fits"
    ops = ("transform",)
    starts_early = True
    parameters = {
        "bx": "threads in a warp",
        "by": "warps in a block",
        "tensors": "tensors on chip in a block; 0 goes through the workspace, a few planes at a time",
        "grid": "blocks, which stride over the batch",
        "fibers": "fibers that a thread, or groups of 16 that a warp, takes at a time",
        "unroll": "steps along a fiber that are unrolled",
        "matrix": "1: matrix instructions, 0: plain multiply-adds",
    }

    def serves(self, problem: Transform, device: DeviceInfo) -> bool:
        return problem.k <= MAX_K

    def space(self, problem: Transform, device: DeviceInfo) -> Space:
        batch = _Batch(problem, device)
        table = batch.table()
        return table.ranked(self.parameters, batch.estimate_us(table))

    def build(self, problem: Transform, device: DeviceInfo, config: Config) -> Build:
        batch, table = _Batch(problem, device), Table.of(config)
        row_pitch, plane_pitch = batch.pitches(table)
        derived = {
            "PLANES": batch.planes(table),
            "ROW_PITCH": row_pitch,
            "PLANE_PITCH": plane_pitch,
            "RESIDENT": batch.resident(table, config["grid"]),
        }
        constants: dict[str, Constant] = {
            "Instruction": batch.instruction.alias if batch.instruction else Alias("void")
        }
        constants |= {name.upper(): config[name] for name in ("bx", "by", "fibers", "unroll", "matrix")}
        constants |= {"K": problem.k, "BATCH": problem.batch, "FUSED": config["tensors"] > 0} | {
            name: int(rule[0]) for name, rule in derived.items()
        }
        block, shared_bytes = (config["bx"], config["by"], 1), int(batch.shared_bytes(table)[0])
        if config["tensors"]:
            fused = launch(device, self.name, config["grid"], block, ["t", "c", OUT], shared_bytes)
            return Build(constants, [fused])
        across, middle = min(config["grid"], problem.batch), WORKSPACE if batch.has_workspace else OUT
        launches = [
            launch(device, "transform_planes", config["grid"], block, ["t", "c", middle], shared_bytes),
            launch(device, "transform_across", across, block, [middle, "c", OUT], batch.matrix_bytes),
        ]
        return Build(constants, launches, batch.has_workspace * problem.output.count * problem.dtype.accumulator.size)


@dataclass(frozen=True)
class _Batch:
    problem: Transform
    device: DeviceInfo

    @property
    def _size(self) -> int:
        return self.problem.dtype.accumulator.size

    @property
    def has_workspace(self) -> bool:
        """A batch too large for one passes through the result instead, if that is as wide as the sums."""
        return self.problem.output.count * self._size <= workspace_limit(self.device)

    @property
    def matrix_bytes(self) -> int:
        return int(self.problem.k * round_up(self.problem.k * self._size, VECTOR_BYTES))

    @property
    def instruction(self) -> Instruction | None:
        """Only those for fp32 and fp64 serve: the later passes multiply unrounded sums."""
        dtype = self.problem.dtype
        return None if dtype.size == 2 else instructions.instruction(self.device, dtype.accumulator)

    def table(self) -> Table:
        k, batch, device = self.problem.k, self.problem.batch, self.device
        table = Table().vary(
            bx=[device.warp_size],
            by=range(1, min(device.max_threads_per_block // device.warp_size, 26) + 1),
            tensors=[count for count in (0, 1, 2, 3, 4, 8, 16, 32, 64) if count <= batch and (count - 1) * k**3 < 4096],
            fibers=(1, 2, 3, 4),
            unroll={k, min(k, 4)},
            matrix={0, int(self.instruction is not None)},
        )
        registers, threads = self._registers(table), table.bx * table.by
        taken = np.where(table.matrix, _MATRIX_ROWS * table.by, threads) * table.fibers
        fibers = self.planes(table) * k
        table = table.keep(
            (self.shared_bytes(table) <= device.shared_bytes_per_block)
            & cost.registers_fit(device, threads, registers)
            & ((round_up(fibers, taken) <= 1.35 * fibers) | ((table.by == 1) & (table.fibers == 1)))
            & np.where(table.matrix, table.unroll == k, table.unroll * k * table.fibers <= 1300)
        )  # fmt: skip
        # Two launches are for tensors that do not fit.
        if table.tensors.any() or not (self.has_workspace or self.problem.dtype.size == self._size):
            table = table.keep(table.tensors > 0)
        # One block for each stack of planes, or just enough blocks to fill the device once.
        table = table.vary(persistent=(0, 1))
        stacks = self._stacks(table)
        filling = self.resident(table, stacks) * device.compute_units
        grid = np.minimum(np.where(table.persistent, filling, max_grid_x(device, device.max_threads_per_block)), stacks)
        return table.derive(grid=grid).distinct(TensorTransform.parameters)

    def planes(self, table: Table) -> Column:
        k = self.problem.k
        return np.where(table.tensors, table.tensors * k, max(1, _STACK_BYTES // (k * k * self._size)))

    def _stacks(self, table: Table) -> Any:
        return ceil_div(self.problem.batch * self.problem.k, self.planes(table))

    def pitches(self, table: Table) -> tuple[Column, Column]:
        """Of rows and planes on chip, padded for the banks. A tensor that only just fits goes without."""
        k = self.problem.k
        row = np.where(table.matrix, (ceil_div(k, 4) | 1) * 4, k | 1)
        plane = np.where(table.matrix, (ceil_div(k * row, 4) | 1) * 4, k * row)
        roomy = self.planes(table) * plane * self._size + self.matrix_bytes <= self.device.shared_bytes_per_block
        return np.where(roomy, row, k), np.where(roomy, plane, k * k)

    def shared_bytes(self, table: Table) -> Any:
        return self.planes(table) * self.pitches(table)[1] * self._size + (1 - table.matrix) * self.matrix_bytes

    def _registers(self, table: Table) -> Any:
        k, depth = self.problem.k, ceil_div(self.problem.k, 4)
        width = ceil_div(k, self.device.warp_size // 4)
        values = np.where(
            table.matrix, depth * width + 2 * depth * table.fibers + 4 * width, (k + 3) * table.fibers + 6
        )
        fewest = self.instruction.fewest_registers if self.instruction else 0
        return np.maximum(values * self._size // 4 + 24, table.matrix * fewest)

    def resident(self, table: Table, blocks: Any) -> Column:
        return cost.resident_blocks(
            self.device, blocks, table.bx * table.by, self._registers(table), self.shared_bytes(table)
        )

    def estimate_us(self, table: Table) -> Column:
        k, threads, words = self.problem.k, table.bx * table.by, self._size / 4
        taken = np.where(table.matrix, _MATRIX_ROWS * table.by, threads) * table.fibers
        rounds = 3 * ceil_div(self.planes(table) * k, taken)
        products = ceil_div(k, 4) * ceil_div(k, 8)
        instructions = (
            rounds * table.fibers * np.where(table.matrix, 12 * products + 2 * k + 40, k * k * words + 4 * k + 30)
        )
        data_cycles = rounds * words * np.where(table.matrix, 2 * k * table.fibers, k * k / 2 + 2 * k * table.fibers)
        wait_cycles = rounds / 3 * (cost.MEMORY_LATENCY_CYCLES * np.where(table.matrix, 1, 1 + k / table.unroll) + 300)
        stacks = self._stacks(table)
        compute = cost.compute_us(
            self.device, stacks, threads, self.resident(table, stacks), instructions, data_cycles, wait_cycles
        )
        passes = np.where(table.tensors, 1, 2)
        return np.asarray(
            passes * cost.LAUNCH_US
            + cost.overlapped(compute, cost.memory_us(self.device, passes * self.problem.traffic_bytes))
        )


TEMPLATE = TensorTransform()
