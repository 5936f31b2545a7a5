"""Direct convolution."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS
from hiptune.kernels.planning.geometry import ceil_div, divisors, launch, output_args, round_up
from hiptune.kernels.planning.sliding import Sliding
from hiptune.kernels.space import Column, Space, Table
from hiptune.kernels.template import Build, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import Config

_MAX_REDUCTION = 1024  # a deeper one is a GEMM's work
_MAX_UNROLLED_FMA = 3600
_MAX_WINDOW = 1024  # elements of the image that one loop iteration spans, gaps included


class DirectConv(Template[Conv]):
    name = "direct_conv"
    summary = "Slides the filter over image rows held in registers; for depthwise, narrow groups and first layers"
    ops = ("conv",)
    extensions = CONV_EXTENSIONS
    starts_early = True
    parameters = {
        "bx": "patches of pixels in a block",
        "by": "slices of output channels in a block",
        "tile_h": "rows of a thread's patch",
        "tile_w": "columns of a thread's patch",
        "tile_k": "output channels of a thread",
        "unroll": "filter rows that are unrolled, and share their image rows",
        "vector": "input channels per load, where channels are last",
    }

    def serves(self, problem: Conv, device: DeviceInfo) -> bool:
        return problem.direction != "backward_weight" and Sliding.of(problem).is_shallow(_MAX_REDUCTION)

    def space(self, problem: Conv, device: DeviceInfo) -> Space:
        layer = _Layer(problem, device, Sliding.of(problem))
        table = layer.table()
        traits = [table.bx * table.by, table.tile_h * table.tile_w * table.tile_k]
        return table.ranked(self.parameters, layer.estimate_us(table), traits)

    def build(self, problem: Conv, device: DeviceInfo, config: Config) -> Build:
        window = Sliding.of(problem)
        layer, table = _Layer(problem, device, window), Table.of(config)
        derived = {"ROW_VECTOR": layer.row_vector, "OUT_VECTOR": layer.out_vector, "RESIDENT": layer.resident}
        renamed = {"tile_k": "THREAD_CHANNELS", "vector": "C_VECTOR"}
        constants = {renamed.get(name, name.upper()): value for name, value in config.items()}
        constants |= {name: int(rule(table)[0]) for name, rule in derived.items()}
        args = [window.source.name, "w", *output_args(problem)]
        blocks, shared_bytes = int(layer.blocks(table)[0]), int(layer.shared_bytes(table)[0])
        return Build(
            {**window.constants, **constants, "ACROSS_GROUPS": layer.across_groups},
            [launch(device, self.name, blocks, (config["bx"], config["by"], 1), args, shared_bytes)],
            reach=window.reach,
        )


@dataclass(frozen=True)
class _Layer:
    problem: Conv
    device: DeviceInfo
    window: Sliding

    @property
    def across_groups(self) -> bool:
        """Depthwise with channels last: a thread takes a vector of whole groups."""
        window = self.window
        return window.channels_last and window.x_strides[1] == 1 and window.group_c == window.group_k == 1

    @property
    def channels(self) -> int:
        return self.window.groups * self.window.group_k

    def row_vector(self, table: Table) -> Column:
        widest = self.window.vector(self.window.x_strides, 4, self.window.input[2])
        return np.where(table.vector > 1, 1, np.gcd(widest, self._step_w(table)))

    def _step_w(self, table: Table) -> Any:
        """Pixels of the image from one patch's window to the next."""
        return table.tile_w * self.window.stride[2] // self.window.spread[2]

    def out_vector(self, table: Table) -> Column:
        window = self.window
        if window.channels_last:
            return np.asarray(np.gcd(self.window.vector(window.y_strides, 1, self.channels), table.tile_k))
        return np.asarray(np.gcd(self.window.vector(window.y_strides, 4, window.output[2]), table.tile_w))

    def table(self) -> Table:
        window = self.window
        (_, height, width), (_, spread_h, spread_w) = map(ceil_div, window.output, window.spread), window.spread
        vectors = divisors(
            self.window.vector(window.x_strides, 1, self.channels if self.across_groups else window.group_c), 8
        )
        table = Table().vary(
            tile_h=[rows * spread_h for rows in (1, 2, 3, 4, 8, *divisors(height, 8)) if rows <= height],
            tile_w=[count * spread_w for count in (1, 2, 4, 8, 16, *divisors(width, 16)) if count < 2 * width],
            tile_k=vectors if self.across_groups else divisors(window.group_k, 16),
            unroll={1, window.taps[1]} if spread_h == 1 else [window.taps[1]],
            vector=vectors,
        )
        if self.across_groups:
            table = table.keep(table.vector == table.tile_k)
        rows, span = self._window_extents(table)
        unrolled = self._sums(table) * table.unroll * window.taps[2] * self._summed(table) // (spread_h * spread_w)
        small = (
            (unrolled <= _MAX_UNROLLED_FMA) & (rows * span <= _MAX_WINDOW) & (table.tile_h <= 8) & (table.tile_w <= 16)
        )
        table = table.keep(small & cost.registers_fit(self.device, 256, self._registers(table)))

        table = table.vary(bx=[1 << power for power in range(9)], by=(1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64))
        threads, slices = table.bx * table.by, self.channels // table.tile_k
        return table.keep(
            (threads >= 64) & (threads <= 256) & (threads % 32 == 0)
            & (round_up(slices, table.by) <= 1.25 * slices)
            & (self.shared_bytes(table) <= self.device.shared_bytes_per_block)
        )  # fmt: skip

    def _sums(self, table: Table) -> Any:
        return table.tile_h * table.tile_w * table.tile_k

    def _summed(self, table: Table) -> Any:
        return 1 if self.across_groups else table.vector

    def _window_extents(self, table: Table) -> tuple[Any, Any]:
        (_, stride_h, stride_w), (_, dilation_h, dilation_w) = self.window.stride, self.window.dilation
        down = (table.tile_h - 1) * stride_h + (table.unroll - 1) * dilation_h
        across = (table.tile_w - 1) * stride_w + (self.window.taps[2] - 1) * dilation_w
        return down // self.window.spread[1] + 1, across // self.window.spread[2] + 1

    def _row_elements(self, table: Table) -> Any:
        return np.minimum(self._window_extents(table)[1], table.tile_w * self.window.taps[2])

    def _registers(self, table: Table) -> Any:
        live_rows = table.tile_h // self.window.spread[1] + (table.unroll > 1)
        values = self._sums(table) + live_rows * self._row_elements(table) * table.vector + 2 * table.tile_k
        values = values + self.problem.bias * table.tile_k
        return values * self.window.sum_bytes // 4 + 24

    def shared_bytes(self, table: Table) -> Any:
        weights = self.window.group_c * prod(self.window.taps)
        return weights * table.by * table.tile_k * self.window.sum_bytes

    def blocks(self, table: Table) -> Any:
        depth, height, width = self.window.output
        patches = self.window.images * depth * ceil_div(height, table.tile_h) * ceil_div(width, table.tile_w)
        return ceil_div(patches, table.bx) * ceil_div(self.channels, table.by * table.tile_k)

    def resident(self, table: Table) -> Column:
        # Nothing is gained by squeezing a kernel under 64 registers.
        registers = np.maximum(self._registers(table), 64)
        return cost.resident_blocks(
            self.device, self.blocks(table), table.bx * table.by, registers, self.shared_bytes(table)
        )

    def estimate_us(self, table: Table) -> Column:
        window, size, warp = self.window, self.window.source.dtype.size, self.device.warp_size
        reduction = window.group_c * prod(window.taps)
        iterations = reduction // (window.taps[2] * table.unroll * self._summed(table))
        rows = np.minimum(self._window_extents(table)[0], table.tile_h * table.unroll) * iterations
        row_vector, elements = self.row_vector(table), self._row_elements(table)
        loads = rows * ceil_div(elements + row_vector - 1, row_vector)
        stores = self._sums(table) // self.out_vector(table)
        weight_reads = reduction * ceil_div(table.tile_k, np.gcd(table.tile_k, 4))
        staging = ceil_div(reduction * table.tile_k, table.bx)
        conversions = (size < 4) * (rows * elements * table.vector + self._sums(table))
        arithmetic = self._sums(table) * reduction * self.window.sum_bytes / 4 / prod(window.spread)
        instructions = (
            arithmetic + conversions + 3 * loads + weight_reads + 2 * stores + 12 * staging + 15 * iterations + 100
        )

        # Cache lines that one access of a warp touches: its patches lie apart, and so may its channels.
        slices = np.minimum(table.by, warp) if window.channels_last else ceil_div(warp, table.bx)
        patches = warp / slices
        pitch = self._step_w(table) * window.x_strides[4] * size
        groups = 1 if window.groups == 1 or window.channels_last else slices
        load_lines = np.maximum(
            groups * np.maximum(1, patches * np.minimum(1, pitch / 128)), row_vector * table.vector * size / 8
        )
        store_sectors = (
            patches * slices * np.minimum(1, (table.tile_k if window.channels_last else table.tile_w) * size / 32)
        )
        data_cycles = (
            loads * load_lines + reduction * ceil_div(table.tile_k, 2) + stores * store_sectors / 2 + 16 * staging
        )
        compute = cost.compute_us(
            self.device, self.blocks(table), table.bx * table.by, self.resident(table),
            instructions, data_cycles, (2 + iterations / 3) * cost.MEMORY_LATENCY_CYCLES,
        )  # fmt: skip
        return cost.LAUNCH_US + cost.overlapped(compute, cost.memory_us(self.device, self.problem.traffic_bytes))


TEMPLATE = DirectConv()
