"""The host's side of `include/tiles/walks.hip`: grids and arguments for rows that are known only at run time."""

from statistics import NormalDist
from typing import Any

import numpy as np

from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, launch, round_up
from hiptune.kernels.planning.product import Product
from hiptune.kernels.source import Macro
from hiptune.model.plan import Arg, Rule

INCLUDE = "passes/group_tiles.hip"
_MOST_THREADS = 256
_OCTILES = [NormalDist().inv_cdf((eighth + 0.5) / 8) for eighth in range(8)]


def declare_walk(builder: Builder, product: Product, height: int) -> None:
    """Gives the builder its `walk_args`, for tiles of this height."""
    if not product.groups:
        builder.constants["RANGE_OF_ROWS"] = Macro(1)
        builder.walk_args = [builder.m_arg(product.m)]
        return
    threads = min(round_up(product.groups, builder.device.warp_size), _MOST_THREADS)
    builder.constants |= {"GROUP_COUNT": product.groups, "GROUP_TILE_M": height, "GROUP_THREADS": threads}
    builder.constants["GROUPS_OF_ROWS"] = Macro(1)
    builder.includes.append(INCLUDE)
    table = builder.workspace.reserve((1 + tile_rule(product, height, 1).at_most) * VECTOR_BYTES)
    args: list[str | Arg] = ["offsets", table, builder.m_arg(product.m)]
    builder.launches.append(launch(builder.device, "group_tiles", 1, (threads, 1, 1), args, 4 * threads))
    builder.walk_args = [table, product.sources]


def tile_rule(product: Product, height: int, per_row_tile: int) -> Rule:
    """The most tiles that a call can have. Each group may end in a short one."""
    short = min(product.groups, product.m)
    most = min(ceil_div(product.m, height) + short, product.m)
    return Rule(per=height, times=per_row_tile, plus=short * per_row_tile, at_most=most * per_row_tile)


def likely_row_tiles(product: Product, rows: int, height: Any) -> Any:
    """Of a call with so many rows, each of which picks its group at random."""
    if product.groups <= 1:
        return ceil_div(rows, height)
    filled = product.filled_groups(rows)
    mean = rows / filled
    spread = ((mean - 1) * (1 - 1 / product.groups)) ** 0.5 if mean > 1 else 0
    tiles = [np.ceil(max(mean + octile * spread, 1) / height) for octile in _OCTILES]
    return np.rint(filled * np.mean(tiles, axis=0)).astype(int)
