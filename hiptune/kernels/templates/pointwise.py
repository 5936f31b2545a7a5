"""Pointwise convolution."""

from math import prod
from typing import Any

import numpy as np

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.conv_views import CONV_EXTENSIONS, conv_products
from hiptune.kernels.planning.geometry import ceil_div, launch, output_args, round_up
from hiptune.kernels.planning.product import Product
from hiptune.kernels.source import instance
from hiptune.kernels.space import Column, Space, Table
from hiptune.kernels.template import Build, Template
from hiptune.model.conv import Conv
from hiptune.model.device import DeviceInfo
from hiptune.model.plan import BufferArg, Config

_FMA_SHARE = 0.7  # of the peak, which its loop reaches even when no operand is late


class Pointwise(Template[Conv]):
    name = "pointwise"
    summary = "1x1 convolution that streams channels through registers, with no shared memory"
    ops = ("conv",)
    extensions = CONV_EXTENSIONS
    starts_early = True
    parameters = {
        "bx": "threads along the result's contiguous axis",
        "by": "threads along its other axis",
        "vector": "pixels that a thread owns",
        "outputs": "output channels that a thread owns",
        "unroll": "input channels in one register buffer",
        "prefetch": "buffers that are loaded ahead of the arithmetic",
    }

    def serves(self, problem: Conv, device: DeviceInfo) -> bool:
        unstrided_gradient = problem.direction == "backward_data" and max(problem.stride) == 1
        return prod(problem.filter) == 1 and (problem.direction == "forward" or unstrided_gradient)

    def space(self, problem: Conv, device: DeviceInfo) -> Space:
        (product,) = conv_products(problem)
        sides = [1 << power for power in range(8)]
        table = Table().vary(bx=sides, by=sides, vector=(1, 2, 4, 8), outputs=(1, 2, 4, 8, 16))
        table = table.vary(unroll=(1, 2, 4, 8), prefetch=(1, 2, 3))
        threads = table.bx * table.by
        table = table.keep(
            (threads >= 64) & (threads <= 256) & cost.registers_fit(device, threads, _registers(problem, device, table))
        )
        rows, columns = _thread_tile(problem, table)
        padded = round_up(product.m, rows * table.by) / product.m * round_up(product.n, columns * table.bx) / product.n
        useful = (table.prefetch == 1) | (table.prefetch * table.unroll < product.k)
        table = table.keep((padded <= 1.6 * padded.min()) & (table.unroll < 2 * product.k) & useful)
        return table.ranked(self.parameters, _estimate_us(problem, device, product, table))

    def build(self, problem: Conv, device: DeviceInfo, config: Config) -> Build:
        (product,) = conv_products(problem)
        table = Table.of(config)
        rows, columns = _thread_tile(problem, table)
        constants = {name.upper(): config[name] for name in ("bx", "by", "unroll", "prefetch")}
        constants |= {"THREAD_M": int(rows[0]), "THREAD_N": int(columns[0])}
        constants["IMAGE_IS_A"] = problem.layout == "nhwc"
        constants["SHUFFLE"] = bool(_shuffles(problem, device, table)[0])
        constants["RESIDENT"] = int(_resident(problem, device, product, table)[0])
        args: list[str | BufferArg] = [product.a.buffer, product.b.buffer, *output_args(problem)]
        blocks = int(_blocks(problem, product, table)[0])
        return Build(
            {**constants, **product.elements, "PRODUCTS": instance("List", product.alias())},
            [launch(device, self.name, blocks, (config["bx"], config["by"], 1), args)],
            reach=product.reach,
        )


def _thread_tile(problem: Conv, table: Table) -> tuple[Column, Column]:
    return (table.vector, table.outputs) if problem.layout == "nhwc" else (table.outputs, table.vector)


def _shuffles(problem: Conv, device: DeviceInfo, table: Table) -> Any:
    """Whether the lanes of a warp all have the same weights."""
    return (problem.layout == "nchw") & (table.bx >= device.warp_size)


def _registers(problem: Conv, device: DeviceInfo, table: Table) -> Any:
    held = 3 * ceil_div(table.outputs * table.unroll * (table.prefetch + 1), device.warp_size)
    weights = np.where(_shuffles(problem, device, table), np.maximum(held - 8, 0), table.unroll * table.outputs)
    buffers = table.unroll * table.vector * (table.prefetch + 1) + weights
    return (table.vector * table.outputs + buffers) * problem.dtype.accumulator.size // 4 + table.vector + 24


def _blocks(problem: Conv, product: Product, table: Table) -> Any:
    rows, columns = _thread_tile(problem, table)
    return product.batch * ceil_div(product.m, rows * table.by) * ceil_div(product.n, columns * table.bx)


def _resident(problem: Conv, device: DeviceInfo, product: Product, table: Table) -> Column:
    blocks = _blocks(problem, product, table)
    return cost.resident_blocks(device, blocks, table.bx * table.by, _registers(problem, device, table), 0)


def _estimate_us(problem: Conv, device: DeviceInfo, product: Product, table: Table) -> Column:
    rows, columns = _thread_tile(problem, table)
    lanes_x = np.minimum(table.bx, device.warp_size)
    instructions: Any = rows * columns * problem.dtype.accumulator.size / 4 / _FMA_SHARE + 4 / table.unroll
    data_cycles: Any = 0
    for view, count, lanes in ((product.a, rows, device.warp_size // lanes_x), (product.b, columns, lanes_x)):
        width = np.gcd(view.vector, table.unroll if view.along_columns else count)
        lines = lanes if view.along_columns else lanes * width * view.waste * view.element_bytes / 128
        # A load takes the data pipe as long whether or not lanes share its words. A shuffle is cheaper.
        shuffled = _shuffles(problem, device, table) & (view is product.a)
        instructions = instructions + count * np.where(shuffled, 1, 1.5 / width)
        loading = np.maximum(lines, width * view.element_bytes / 2) / width
        data_cycles = data_cycles + count * np.where(shuffled, 1, loading)
    chunks = ceil_div(product.k, table.unroll)
    stall = np.maximum(50, cost.MEMORY_LATENCY_CYCLES / table.prefetch - instructions * table.unroll)
    blocks = _blocks(problem, product, table)
    compute = cost.compute_us(
        device, blocks, table.bx * table.by, _resident(problem, device, product, table),
        product.k * instructions + 100, product.k * data_cycles + rows * columns * np.maximum(1, 8 / lanes_x),
        chunks * stall + cost.MEMORY_LATENCY_CYCLES,
    )  # fmt: skip
    cache_bytes = blocks * product.k * (rows * table.by + columns * table.bx) * problem.dtype.size
    return cost.LAUNCH_US + cost.overlapped(compute, cost.memory_us(device, problem.traffic_bytes, cache_bytes))


TEMPLATE = Pointwise()
