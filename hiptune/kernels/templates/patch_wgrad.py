"""Weight gradients of depthwise layers, narrow groups and few channels, from patches in shared memory."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost, instructions
from hiptune.kernels.planning.builder import INCLUDES, Builder
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, divisors, launch, round_up, workspace_limit
from hiptune.kernels.planning.instructions import Instruction
from hiptune.kernels.planning.planes import Planes, Source
from hiptune.kernels.planning.product import Product, operand_view
from hiptune.kernels.planning.sliding import Sliding
from hiptune.kernels.planning.views import Digit
from hiptune.kernels.source import Alias, instance
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import MATRIX_TERMS, Build, Method, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import OUT, Config

_WIDEST_FMA, _WIDEST_MATRIX = 16, 32  # channels on a group's narrower side; more is a GEMM's work
_MAX_UNROLLED = 3600  # instructions of one step
_MAX_STAGED = 72  # registers that hold the next patch
_TASKS, _BLOCKS, _SHORTLIST = 12, 160, 800  # kept of each kind of worker, at each stage of the enumeration


class PatchWgrad(Template[Conv]):
    name = "patch_wgrad"
    summary = "Weight gradients from patches in shared memory; for depthwise layers, narrow groups and few channels"
    ops = ("conv",)
    extensions = CONV_EXTENSIONS
    starts_early = True
    optional_includes = INCLUDES
    parameters = {
        "matrix": "1: warps work with matrix instructions, 0: threads work with multiply-adds",
        "warps": "warps in a block",
        "tile_h": "rows of a block's patch of dy",
        "tile_w": "columns of that patch",
        "band": "rows of the strip that a worker takes at a time",
        "run": "columns of that strip",
        "block_g": "groups of a block",
        "block_c": "input channels of a block, in each group",
        "block_k": "output channels of a block, in each group",
        "task_g": "groups of a worker",
        "task_c": "input channels of a worker",
        "task_k": "output channels of a worker",
        "task_r": "filter rows of a worker",
        "split_k": "blocks that share the patches",
        "resident": "blocks that must fit on a compute unit together, which caps a thread's registers",
    }

    def serves(self, problem: Conv, device: DeviceInfo) -> bool:
        slides = prod(problem.filter) > 1 or problem.groups > 1
        return problem.direction == "backward_weight" and slides and bool(_layers(problem, device))

    def method(self, config: Config) -> Method:
        return "matrix" if config["matrix"] else "direct"

    def space(self, problem: Conv, device: DeviceInfo) -> Space:
        found = [(layer, table) for layer in _layers(problem, device).values() if len(table := layer.table())]
        if not found:
            return Space.empty(self.parameters)
        table = Table.joined([table for _, table in found])
        estimates = np.concatenate([layer.estimate_us(each) for layer, each in found])
        traits = [table.tile_h * table.tile_w, table.block_g * table.block_c * table.block_k]
        return table.ranked(self.parameters, estimates, traits)

    def build(self, problem: Conv, device: DeviceInfo, config: Config) -> Build:
        layer, table, builder = _layers(problem, device)[config["matrix"]], Table.of(config), Builder(problem, device)
        splits, threads, product = config["split_k"], config["warps"] * device.warp_size, layer.product
        partials = builder.workspace.reserve((splits > 1) * splits * layer.split_bytes)
        weights = product.alias(0, splits, 0 if splits > 1 else -1)
        x, dy = layer.planes(table)
        derived = {"X_VECTOR": x.vector, "Y_VECTOR": dy.vector, "X_LANES": x.lanes, "Y_LANES": dy.lanes}
        derived |= {"SHARED_BYTES": layer.shared_bytes(table), "THREADS": threads}
        numbers = {name: int(np.max(value)) for name, value in derived.items()}
        builder.constants |= {name.upper(): config[name] for name in self.parameters} | layer.window.constants | numbers
        builder.constants |= {"Weights": weights, "PRODUCTS": instance("List", weights)}
        builder.constants["Instruction"] = layer.instruction.alias if layer.instruction else Alias("void")
        builder.reach = layer.reach(table)
        args = ["x", "dy", OUT, partials if splits > 1 else OUT]
        blocks = int(layer.jobs(table)[0]) * splits
        builder.launches.append(launch(device, self.name, blocks, (threads, 1, 1), args, numbers["SHARED_BYTES"]))
        if splits > 1:
            builder.reduce_splits([product], partials, splits)
        return builder.finish()


def _layers(problem: Conv, device: DeviceInfo) -> dict[int, "_Layer"]:
    """By the value of `matrix`. Multiply-adds rival matrix instructions only where those are mostly empty, or slow."""
    window, instruction = Sliding.of(problem), instructions.instruction(device, problem.dtype)
    narrower, layers = min(window.group_c, window.group_k), {}
    if narrower <= _WIDEST_FMA and not (
        instruction and instruction.speedup > 2 and window.group_c * window.group_k > 4
    ):
        layers[0] = _Layer(problem, device, window, None)
    if narrower <= _WIDEST_MATRIX and instruction:
        layers[1] = _Layer(problem, device, window, instruction)
    return layers


@dataclass(frozen=True)
class _Step:
    """What a worker needs to add one strip for each share of its lanes. Counts are for one thread."""

    sums: Any
    cells: Any  # of one filter column, for the whole worker
    registers: Any
    instructions: Any
    data_cycles: Any


@dataclass(frozen=True)
class _Layer:
    problem: Conv
    device: DeviceInfo
    window: Sliding
    instruction: Instruction | None

    @property
    def _size(self) -> int:
        return self.problem.dtype.size

    @property
    def _shares(self) -> int:
        return self.instruction.k // self.instruction.run if self.instruction else 1

    @cached_property
    def _sources(self) -> tuple[Source, Source]:
        it = self.window
        x = Source(self._size, self.problem.c, it.input, it.x_strides)
        return x, Source(self._size, self.problem.k, it.output, it.y_strides)

    @property
    def product(self) -> Product:
        """Only its result matters."""
        it = self.window
        extents = (self.problem.k, it.group_c, *it.taps)
        k, c, d, h, w = (Digit(*digit) for digit in zip(extents, it.w_strides[1:], strict=True))
        view = operand_view(self.problem.output, [], [w], [k, d, c, h], it.w_origin)
        return Product(view, view, view)

    @property
    def split_bytes(self) -> int:
        columns = self.window.taps[2]
        return int(columns * round_up(self.problem.output.count // columns * self.window.sum_bytes, VECTOR_BYTES))

    def _window_columns(self, pixels: Any) -> Any:
        it, x = self.window, self._sources[0]
        lead = -it.pad[2] % x.vector(1) if x.along_w else 0
        return lead + (pixels - 1) * it.stride[2] + (it.taps[2] - 1) * it.dilation[2] + 1

    def planes(self, table: Table) -> tuple[Planes, Planes]:
        it, (x, dy), threads = self.window, self._sources, table.warps * self.device.warp_size
        rows = (table.tile_h - 1) * it.stride[1] + (it.taps[1] - 1) * it.dilation[1] + 1
        window = Planes(x, table.block_g * table.block_c, rows, self._window_columns(table.tile_w), threads)
        return window, Planes(dy, table.block_g * table.block_k, table.tile_h, table.tile_w, threads)

    def reach(self, table: Table) -> int:
        """Idle threads form addresses too."""
        sides = ((it, it.source.strides) for it in self.planes(table))
        beyond = (
            (it.channels + it.threads) * c + (it.height + it.threads) * h + it.width * w
            for it, (_, c, _, h, w) in sides
        )
        return max(self.window.reach, self.problem.features.span) + int(max(beyond)[0])

    def _step(self, table: Table) -> _Step:
        it, instruction, unit = self.window, self.instruction, VECTOR_BYTES // self._size
        line_step = np.where(table.band > 1, gcd(it.stride[1], it.dilation[1]), it.dilation[1])
        lines = ((table.band - 1) * it.stride[1] + (table.task_r - 1) * it.dilation[1]) // line_step + 1
        span, run = ceil_div(self._window_columns(table.run), unit), table.run // unit
        if not instruction:
            cells, words = table.task_c * table.task_k * table.task_r, it.sum_bytes // 4
            reads = table.task_c * lines * span + table.band * table.task_k * run
            arithmetic = cells * it.taps[2] * table.band * table.run * words
            held = cells * it.taps[2] + (table.band * table.task_k * run + 2 * span) * unit
            # Neighbouring threads read the same pixels unless each has a group of its own.
            own_pixels = (table.task_c == it.group_c) & (table.task_k == it.group_k)
            issued = arithmetic + reads * (1 + unit * (self._size == 2)) + 12
            registers = held * words + table.task_c + table.task_k
            return _Step(cells * it.taps[2], cells, registers, issued, reads * np.where(own_pixels, 4, 3))
        m, n, a_rows = instruction.m, instruction.n, instruction.m // instruction.n
        rows, columns = ceil_div(lines * table.task_c, m), ceil_div(table.band * table.task_k, n)
        sums = table.task_g * rows * columns * it.taps[2] * m * n // self.device.warp_size
        fragments = table.task_g * rows * it.taps[2] * table.run // instruction.run
        conflicts = np.maximum(1, np.gcd(run * it.stride[2], 8) // 2)
        x_reads, dy_reads = table.task_g * rows * a_rows * span, table.task_g * columns * run
        arithmetic = sums * table.run * self._shares / instruction.speedup
        issued = fragments * (1.5 * instruction.a_registers + columns) + x_reads + dy_reads + 12
        registers = sums * it.sum_bytes // 4 + 4 * (columns * run + a_rows * span) + 2 * instruction.a_registers
        registers = registers + table.task_g * (rows * a_rows + columns)
        cells = table.task_g * rows * m * (columns * n + 1)
        return _Step(sums, cells, registers, cost.overlapped(arithmetic, issued), 4 * (x_reads * conflicts + dy_reads))

    def _tasks(self, table: Table) -> Any:
        weights = table.block_g * table.block_c * table.block_k * self.window.taps[1]
        return weights // (table.task_g * table.task_c * table.task_k * table.task_r)

    def _layer_count(self, table: Table) -> Any:
        return table.warps * (1 if self.instruction else self.device.warp_size) // self._tasks(table)

    def _steps(self, table: Table) -> Any:
        return table.tile_h // table.band * (table.tile_w // table.run) // self._shares

    def jobs(self, table: Table) -> Any:
        it = self.window
        return (
            ceil_div(it.groups, table.block_g)
            * (it.group_c // table.block_c)
            * (it.group_k // table.block_k)
            * it.taps[0]
        )

    def _patches(self, table: Table) -> Any:
        depth, height, width = self.window.output
        return self.window.images * depth * ceil_div(height, table.tile_h) * ceil_div(width, table.tile_w)

    def shared_bytes(self, table: Table) -> Any:
        """The patch and its window, and at the end the workers' sums of at least one filter column."""
        sums = self._layer_count(table) * self._tasks(table) * (self._step(table).cells | 1) * self.window.sum_bytes
        return np.maximum(sum(planes.shared_bytes for planes in self.planes(table)), sums)

    def table(self) -> Table:
        """Tasks, then blocks, then patches. Each stage keeps those with which the estimate has most hope."""
        table = self._vary_tasks()
        if len(table):
            table = self._vary_blocks(table)
        if len(table):
            table = self._vary_patches(table)
        return table

    def _vary_tasks(self) -> Table:
        it, instruction = self.window, self.instruction
        run = max(VECTOR_BYTES // self._size, instruction.run if instruction else 1)
        table = Table().vary(
            matrix=[bool(instruction)],
            task_g=[count for count in (1, 2, 4) if count <= it.groups] if instruction else [1],
            task_c=divisors(it.group_c, 64 if instruction else 4),
            task_k=divisors(it.group_k, 64 if instruction else 8),
            task_r={1, it.taps[1]},
            band=[rows for rows in (1, 2, 4, 7, 8) if rows < 2 * it.output[1]],
            run=[run, 2 * run],
        )
        step, whole = self._step(table), (table.task_c == it.group_c) & (table.task_k == it.group_k)
        fits = cost.registers_fit(self.device, 256, step.registers + 56) & (step.instructions <= _MAX_UNROLLED)
        table = table.keep(fits & (whole | (table.task_g == 1)))
        step, work = self._step(table), table.task_g * table.task_c * table.task_k * table.task_r
        strips = ceil_div(it.output[1], table.band) * ceil_div(it.output[2], table.run)
        cycles = strips * cost.overlapped(step.instructions / 4, step.data_cycles) / work
        # Small tasks leave registers for more blocks, so each size has its chance.
        table = table.derive(cycles=cycles).keep(cycles <= 3 * cycles.min(initial=np.inf))
        return table.cheapest(table.cycles, _TASKS // 2, self._step(table).registers // 40)

    def _vary_blocks(self, table: Table) -> Table:
        it, lanes = self.window, self.device.warp_size
        table = table.vary(block_c=divisors(it.group_c, 64), block_k=divisors(it.group_k, 128))
        table = table.keep((table.block_c % table.task_c == 0) & (table.block_k % table.task_k == 0))
        table = table.vary(block_g={min(count, it.groups) for count in (1, 2, 4, 8, 16, 24, 32, 48, 64)})
        whole = (table.block_c == it.group_c) & (table.block_k == it.group_k)
        table = table.keep((whole | (table.block_g == 1)) & (table.block_g % table.task_g == 0))
        table = table.vary(warps=[warps for warps in (2, 4, 6, 8, 12, 16) if 128 <= warps * lanes <= 512])
        layers, workers = self._layer_count(table), table.warps * (1 if self.instruction else lanes)
        even = np.isin(table.warps, (2, 4, 8, 16)) | (self._tasks(table) % 3 == 0)
        table = table.keep(even & (layers * self._tasks(table) >= 0.75 * workers))
        # Bytes that the blocks fetch for each pixel, and the arithmetic, in cycles of a compute unit.
        x, dy = self.planes(table.vary(tile_h=[8], tile_w=[32]))
        fetched = self.jobs(table) * (x.fetched_bytes + dy.fetched_bytes)
        least = fetched.min(initial=np.inf)
        hope = table.cycles / table.cycles.min(initial=np.inf) * fetched / least
        return table.cheapest(hope, _BLOCKS, x.channels + dy.channels > 64)

    def _vary_patches(self, table: Table) -> Table:
        device, (_, height, width) = self.device, self.window.output
        table = table.vary(rows={ceil_div(height, ceil_div(height, most)) for most in (1, 2, 4, 8, 16, 32)})
        table = table.vary(
            columns={ceil_div(width, ceil_div(width, 16 << power)) for power in range(7 if height == 1 else 4)}
        )
        table = table.derive(tile_h=round_up(table.rows, table.band))
        table = table.derive(
            tile_w=round_up(table.columns, table.run * self._shares // np.gcd(table.tile_h // table.band, self._shares))
        )
        table = table.distinct(PatchWgrad.parameters.keys() - {"split_k", "resident"})
        busy = self._steps(table) * 2 > self._layer_count(table)
        table = table.keep(busy | (table.tile_h >= height) & (table.tile_w >= width))

        planes = self.planes(table)
        staged = sum(it.staged_registers for it in planes)
        registers = self._step(table).registers + staged + sum(it.address_registers for it in planes) + 24
        table = table.derive(registers=registers, shared=self.shared_bytes(table))
        fits = cost.registers_fit(device, table.warps * device.warp_size, registers) & (staged <= _MAX_STAGED)
        table = table.keep(fits & (table.shared <= device.shared_bytes_per_block)).vary(halvings=(0, 1))

        jobs, patches, sizes = self.jobs(table), self._patches(table), (table.registers, table.shared)
        resident = cost.resident_blocks(device, jobs * patches, table.warps * device.warp_size, *sizes)
        splits = np.maximum(1, (resident * device.compute_units >> table.halvings) // jobs)
        if self.instruction:
            terms = ceil_div(self._steps(table), self._layer_count(table)) * table.run * self._shares
            splits = np.maximum(splits, ceil_div(patches, MATRIX_TERMS // terms))
        splits = ceil_div(patches, ceil_div(patches, splits))
        table = table.derive(
            split_k=splits, resident=np.minimum(resident, ceil_div(jobs * splits, device.compute_units))
        )
        table = table.keep(splits * self.split_bytes <= workspace_limit(device)).distinct(PatchWgrad.parameters)
        return table.cheapest(self.estimate_us(table), _SHORTLIST, table.matrix)

    def estimate_us(self, table: Table) -> Any:
        device, step, planes = self.device, self._step(table), self.planes(table)
        threads, blocks = table.warps * device.warp_size, self.jobs(table) * table.split_k
        rounds, steps = (
            ceil_div(self._patches(table), table.split_k),
            ceil_div(self._steps(table), self._layer_count(table)),
        )
        issued = steps * step.instructions + sum(it.instructions for it in planes) + 50
        data_cycles = steps * step.data_cycles + sum(it.data_cycles for it in planes)
        # A patch's loads are hidden if the arithmetic on the one before lasts long enough.
        stall = np.maximum(300, 1.5 * cost.MEMORY_LATENCY_CYCLES - steps * step.instructions * table.warps / 4)
        weights = table.block_g * table.block_c * table.block_k * prod(self.window.taps[1:])
        ending = step.sums + ceil_div(weights, threads) * (30 + 2 * self._layer_count(table))
        compute = cost.compute_us(
            device, blocks, threads, table.resident,
            rounds * issued + ending + 100, rounds * data_cycles + 2 * step.sums,
            rounds * stall + ending + 2 * cost.MEMORY_LATENCY_CYCLES,
        )  # fmt: skip
        fetched = self.jobs(table) * self._patches(table) * sum(it.fetched_bytes for it in planes)
        memory = cost.memory_us(device, self.problem.traffic_bytes, fetched)
        reduction = (table.split_k > 1) * (
            cost.LAUNCH_US + cost.memory_us(device, 1.5 * table.split_k * self.split_bytes)
        )
        return cost.LAUNCH_US + cost.overlapped(compute, memory) + reduction


TEMPLATE = PatchWgrad()
