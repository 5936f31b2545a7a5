"""Image to column."""

from math import prod
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.geometry import ceil_div, divisors, launch, round_up
from hiptune.kernels.planning.product import operand_view
from hiptune.kernels.planning.views import Digit, View, axis_of, length
from hiptune.kernels.planning.windows import Windows
from hiptune.kernels.source import instance
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import Build, Template
from hiptune.model.conv import Im2col
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import OUT, Config


class ImageToColumn(Template[Im2col]):
    name = "im2col"
    summary = "Tiled, vectorised copy of grouped 1D to 3D windows"
    ops = ("im2col",)
    extensions = frozenset({"pad_end"})
    starts_early = True
    parameters = {
        "bx": "threads along a window",
        "by": "threads across windows",
        "tile_m": "windows in a block's tile",
        "tile_n": "elements of each",
        "vector": "elements per access",
    }

    def space(self, problem: Im2col, device: DeviceInfo) -> Space:
        source, target = _views(problem)
        turned = source.along_columns != target.along_columns
        widest = target.vector if turned else min(source.vector, target.vector)
        sides = [1 << power for power in range(9)]
        table = Table().vary(bx=sides, by=sides, across=(1, 2, 4, 8), along=(1, 2, 3, 4), vector=divisors(widest, 8))
        table = table.derive(tile_m=table.by * table.across, tile_n=table.bx * table.along * table.vector)
        if not target.along_columns:  # windows of one element: threads run across them instead
            table = table.derive(tile_m=table.tile_n, tile_n=table.tile_m)
        threads, passes = table.bx * table.by, table.across * table.along
        fits = _shared_bytes(problem, table.tile_m, table.tile_n) <= device.shared_bytes_per_block
        table = table.keep((threads >= 64) & (threads <= 512) & (passes <= 16) & fits)

        threads, passes = table.bx * table.by, table.across * table.along
        blocks = ceil_div(length(target.rows), table.tile_m) * ceil_div(length(target.columns), table.tile_n)
        read_run = np.minimum(table.tile_n, length(target.columns)) if source.along_columns else table.tile_m
        write_run = np.minimum(table.bx * table.vector, length(target.columns))
        scatter = sum(np.maximum(1, 128 / (run * problem.dtype.size)) for run in (read_run, write_run))
        accesses = passes * (table.vector if turned else 1)
        resident = cost.resident_blocks(device, blocks, threads, round_up(24 + 5 * passes, 8), 0)
        compute = cost.compute_us(
            device,
            blocks,
            threads,
            resident,
            60 + 20 * accesses,
            passes * table.vector * scatter,
            cost.MEMORY_LATENCY_CYCLES,
        )
        memory = cost.memory_us(device, problem.traffic_bytes)
        return table.ranked(self.parameters, cost.LAUNCH_US + cost.overlapped(compute, memory), [threads, passes])

    def build(self, problem: Im2col, device: DeviceInfo, config: Config) -> Build:
        source, target = _views(problem)
        tile_m, tile_n = config["tile_m"], config["tile_n"]
        blocks = ceil_div(length(target.rows), tile_m) * ceil_div(length(target.columns), tile_n)
        shared_bytes = _shared_bytes(problem, tile_m, tile_n) if source.along_columns != target.along_columns else 0
        constants = {name.upper(): value for name, value in config.items()}
        return Build(
            {
                **constants,
                "COPIES": instance("List", instance("Copy", source.alias("Windows"), target.alias("Matrix"))),
            },
            [launch(device, self.name, blocks, (config["bx"], config["by"], 1), ["x", OUT], shared_bytes)],
            reach=max(source.reach, target.reach),
        )


def _views(problem: Im2col) -> tuple[View, View]:
    windows, out = Windows.of(problem), problem.output
    x = windows.image
    source = x.view([], windows.pixel_axis, [*x.groups, *windows.tap_axis, *x.channels], windows.start)
    window = [Digit(problem.c * prod(problem.filter), 1)]
    return source, operand_view(out, [], axis_of(out, *range(1 + problem.rank)), window)


def _shared_bytes(problem: Im2col, tile_m: Any, tile_n: Any) -> Any:
    return tile_m * (tile_n | 1) * problem.dtype.size


TEMPLATE = ImageToColumn()
