"""A template for the new op."""

from typing import Any

import numpy as np

from hiptune.plugin import Build, Config, DeviceInfo, Space, Table, Template, ceil_div, launch, widest_vector
from hiptune_stereo.cost_volume import CostVolume


class SlidingVolume(Template[CostVolume]):
    name = "sliding_volume"
    summary = "Slides a run of left pixels over a window of right pixels held in registers"
    ops = ("cost_volume",)
    starts_early = True
    parameters = {
        "threads": "threads in a block",
        "vector": "pixels that a thread owns",
        "tile_d": "disparities that a thread owns",
        "unroll": "channels that are unrolled",
    }

    def space(self, problem: CostVolume, device: DeviceInfo) -> Space:
        size = problem.dtype.size
        table = Table().vary(threads=(64, 128, 256), vector=(1, 2, 4, 8), tile_d=(1, 2, 4, 8, 16), unroll=(1, 2, 4))
        table = table.keep(
            (table.vector <= widest_vector(size, [problem.width]))
            & (table.tile_d % table.vector == 0)
            & (table.tile_d < 2 * problem.disparities)
            & (table.tile_d * table.vector * max(size, 4) <= 256)  # 64 registers of sums
            & (table.unroll <= problem.c)
        )
        # A deeper tile reuses more of what it loads, but leaves fewer blocks to share out.
        loads = 2 + table.tile_d // table.vector
        cycles = problem.c * (table.tile_d * table.vector + 4 * loads + 4 / table.unroll)
        rounds = ceil_div(_blocks(problem, table.threads, table.vector, table.tile_d), device.compute_units)
        compute_us = rounds * table.threads * cycles / (device.fma_per_clock * device.clock_mhz)
        memory_us = problem.traffic_bytes / (1e3 * device.memory_gbytes_per_s)
        return table.ranked(self.parameters, np.hypot(compute_us, memory_us))

    def build(self, problem: CostVolume, device: DeviceInfo, config: Config) -> Build:
        extents = {"N": problem.n, "C": problem.c, "H": problem.height, "W": problem.width, "D": problem.disparities}
        blocks = _blocks(problem, config["threads"], config["vector"], config["tile_d"])
        return Build(
            extents | {name.upper(): value for name, value in config.items()},
            [launch(device, self.name, blocks, (config["threads"], 1, 1), ["left", "right", "out"])],
        )


def _blocks(problem: CostVolume, threads: Any, vector: Any, tile_d: Any) -> Any:
    """For one config's numbers, or a table's columns."""
    runs = problem.n * problem.height * problem.width // vector
    return ceil_div(runs, threads) * ceil_div(problem.disparities, tile_d)
