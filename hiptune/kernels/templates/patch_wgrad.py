"""Weight gradients of depthwise layers, narrow groups and few channels, from patches in shared memory."""

from math import prod
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost, instructions
from hiptune.kernels.planning.builder import INCLUDES, Builder
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, divisors, launch, round_up, workspace_limit
from hiptune.kernels.planning.sliding import Sliding
from hiptune.kernels.planning.wgrad_layout import WgradLayout
from hiptune.kernels.source import Alias, instance
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import MATRIX_TERMS, Build, Method, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import OUT, Config

_WIDEST_FMA, _WIDEST_MATRIX = 16, 32  # channels on a group's narrower side; more is a GEMM's work
_MAX_UNROLLED = 3600  # instructions of one step
_MAX_STAGED = 72  # registers that hold the next patch
_TASKS, _BLOCKS, _SHORTLIST = 6, 160, 800  # kept of each size, at each stage of the enumeration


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
        blocks = int(layer.block_tiles(table)[0]) * splits
        builder.launches.append(launch(device, self.name, blocks, (threads, 1, 1), args, numbers["SHARED_BYTES"]))
        if splits > 1:
            builder.reduce_splits([product], partials, splits)
        return builder.finish()


def _layers(problem: Conv, device: DeviceInfo) -> dict[int, "_Layer"]:
    """By the value of `matrix`. Multiply-adds rival matrix instructions only where those are mostly empty, or slow."""
    window, instruction = Sliding.of(problem), instructions.instruction(device, problem.dtype)
    narrower, layers = min(window.group_c, window.group_k), {}
    outrun = instruction and instruction.speedup > 2 and window.group_c * window.group_k > 4
    if narrower <= _WIDEST_FMA and not outrun:
        layers[0] = _Layer(problem, device, window, None)
    if narrower <= _WIDEST_MATRIX and instruction:
        layers[1] = _Layer(problem, device, window, instruction)
    return layers


class _Layer(WgradLayout):
    def table(self) -> Table:
        """Tasks, then blocks, then patches. Each stage keeps those with which the estimate has most hope."""
        table = self._vary_tasks()
        if len(table):
            table = self._vary_blocks(table)
        if len(table):
            table = self._vary_splits(self._vary_patches(table))
        return table

    def _vary_tasks(self) -> Table:
        it, instruction = self.window, self.instruction
        run = max(VECTOR_BYTES // self.size, instruction.run if instruction else 1)
        table = Table().vary(
            matrix=[bool(instruction)],
            task_g=[count for count in (1, 2, 4) if count <= it.groups] if instruction else [1],
            task_c=divisors(it.group_c, 64 if instruction else 4),
            task_k=divisors(it.group_k, 64 if instruction else 8),
            task_r={1, it.taps[1]},
            band=[rows for rows in (1, 2, 4, 7, 8) if rows < 2 * it.output[1]],
            run=[run, 2 * run],
        )
        step, whole = self.step(table), (table.task_c == it.group_c) & (table.task_k == it.group_k)
        fits = cost.registers_fit(self.device, 256, step.registers + 56) & (step.instructions <= _MAX_UNROLLED)
        table = table.keep(fits & (whole | (table.task_g == 1)))
        step, work = self.step(table), table.task_g * table.task_c * table.task_k * table.task_r
        strips = ceil_div(it.output[1], table.band) * ceil_div(it.output[2], table.run)
        cycles = strips * cost.overlapped(step.instructions / 4, step.data_cycles) / work
        # Small tasks leave registers for more blocks, so each size has its chance.
        table = table.derive(cycles=cycles).keep(cycles <= 3 * cycles.min(initial=np.inf))
        return table.cheapest(table.cycles, _TASKS, self.step(table).registers // 40)

    def _vary_blocks(self, table: Table) -> Table:
        it, lanes = self.window, self.device.warp_size
        table = table.vary(block_c=divisors(it.group_c, 64), block_k=divisors(it.group_k, 128))
        table = table.keep((table.block_c % table.task_c == 0) & (table.block_k % table.task_k == 0))
        table = table.vary(block_g={min(count, it.groups) for count in (1, 2, 4, 8, 16, 24, 32, 48, 64)})
        whole = (table.block_c == it.group_c) & (table.block_k == it.group_k)
        table = table.keep((whole | (table.block_g == 1)) & (table.block_g % table.task_g == 0))
        table = table.vary(warps=[warps for warps in (2, 4, 6, 8, 12, 16) if 128 <= warps * lanes <= 512])
        layers, workers = self.layer_count(table), table.warps * (1 if self.instruction else lanes)
        even = np.isin(table.warps, (2, 4, 8, 16)) | (self.tasks(table) % 3 == 0)
        table = table.keep(even & (layers * self.tasks(table) >= 0.75 * workers))
        # A block is judged by its arithmetic, times the bytes that it makes the grid fetch for a typical patch.
        x, dy = self.planes(table.vary(tile_h=[8], tile_w=[32]))
        fetched = self.block_tiles(table) * (x.fetched_bytes + dy.fetched_bytes)
        return table.cheapest(table.cycles * fetched, _BLOCKS, x.channels + dy.channels > 64)

    def _vary_patches(self, table: Table) -> Table:
        device, (_, height, width) = self.device, self.window.output
        table = table.vary(rows={ceil_div(height, ceil_div(height, most)) for most in (1, 2, 4, 8, 16, 32)})
        widest = (16 << power for power in range(7 if height == 1 else 4))
        table = table.vary(columns={ceil_div(width, ceil_div(width, most)) for most in widest})
        bands = ceil_div(table.rows, table.band)
        strips = self.shares // np.gcd(bands, self.shares)  # so that every share of the lanes has one in each step
        table = table.derive(tile_h=bands * table.band, tile_w=round_up(table.columns, strips * table.run))
        table = table.distinct(PatchWgrad.parameters.keys() - {"split_k", "resident"})
        busy = self.steps(table) * 2 > self.layer_count(table)
        table = table.keep(busy | ((table.tile_h >= height) & (table.tile_w >= width)))

        planes = self.planes(table)
        staged = sum(it.staged_registers for it in planes)
        registers = self.step(table).registers + staged + sum(it.address_registers for it in planes) + 24
        table = table.derive(registers=registers, shared=self.shared_bytes(table))
        fits = cost.registers_fit(device, table.warps * device.warp_size, registers) & (staged <= _MAX_STAGED)
        return table.keep(fits & (table.shared <= device.shared_bytes_per_block))

    def _vary_splits(self, table: Table) -> Table:
        """Splits fill the compute units, or half of their room."""
        device, table = self.device, table.vary(halvings=(0, 1))
        block_tiles, patches, sizes = self.block_tiles(table), self.patches(table), (table.registers, table.shared)
        resident = cost.resident_blocks(device, block_tiles * patches, table.warps * device.warp_size, *sizes)
        splits = np.maximum(1, ((resident * device.compute_units) >> table.halvings) // block_tiles)
        if self.instruction:
            terms = ceil_div(self.steps(table), self.layer_count(table)) * table.run * self.shares
            splits = np.maximum(splits, ceil_div(patches, MATRIX_TERMS // terms))
        splits = ceil_div(patches, ceil_div(patches, splits))
        resident = np.minimum(resident, ceil_div(block_tiles * splits, device.compute_units))
        table = table.derive(split_k=splits, resident=resident)
        table = table.keep(splits * self.split_bytes <= workspace_limit(device)).distinct(PatchWgrad.parameters)
        return table.cheapest(self.estimate_us(table), _SHORTLIST, table.matrix)

    def estimate_us(self, table: Table) -> Any:
        device, step, planes = self.device, self.step(table), self.planes(table)
        threads, blocks = table.warps * device.warp_size, self.block_tiles(table) * table.split_k
        rounds = ceil_div(self.patches(table), table.split_k)
        steps = ceil_div(self.steps(table), self.layer_count(table))
        issued = steps * step.instructions + sum(it.instructions for it in planes) + 50
        data_cycles = steps * step.data_cycles + sum(it.data_cycles for it in planes)
        # A patch's loads are hidden if the arithmetic on the one before lasts long enough.
        stall = np.maximum(300, 1.5 * cost.MEMORY_LATENCY_CYCLES - steps * step.instructions * table.warps / 4)
        weights = table.block_g * table.block_c * table.block_k * prod(self.window.taps[1:])
        ending = step.sums + ceil_div(weights, threads) * (30 + 2 * self.layer_count(table))
        compute = cost.compute_us(
            device, blocks, threads, table.resident,
            rounds * issued + ending + 100, rounds * data_cycles + 2 * step.sums,
            rounds * stall + ending + 2 * cost.MEMORY_LATENCY_CYCLES,
        )  # fmt: skip
        fetched = self.block_tiles(table) * self.patches(table) * sum(it.fetched_bytes for it in planes)
        memory = cost.memory_us(device, self.problem.traffic_bytes, fetched)
        reduction = cost.LAUNCH_US + cost.memory_us(device, 1.5 * table.split_k * self.split_bytes)
        return cost.LAUNCH_US + cost.overlapped(compute, memory) + (table.split_k > 1) * reduction


TEMPLATE = PatchWgrad()
