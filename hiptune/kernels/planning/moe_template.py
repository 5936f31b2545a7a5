"""A layer of experts around the grouped products of one GEMM template: sort, up, down, and the weighted sum."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from hiptune.kernels.planning import cost
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.expert_products import MOST_UNSORTED_PAIRS, ExpertProduct, tiles_of
from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, launch, widest_vector, workspace_limit
from hiptune.kernels.planning.product import A_ROWS
from hiptune.kernels.source import INCLUDE, Macro
from hiptune.kernels.space import Column, Space, Table
from hiptune.kernels.template import Build, Method, Template
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.moe import Moe
from hiptune.model.plan import OUT, WORKSPACE, Arg, BufferArg, Config, Rule

_SIDES = ("up", "down")
_SORT = "passes/sort_pairs.hip"
_SORT_THREADS, _SUM_THREADS = 256, 128
_OWN_PARAMETERS = {
    "sort": "1: a launch sorts the tokens by expert; 0: each block finds its own",
    "overlap": "1: each launch lets the next one's blocks take their places as soon as its own have started",
}
_SPARE_BYTES = 2**18  # of the workspace, for the groups' last tiles and for alignment


def parameters_around(products: Template[Any]) -> dict[str, str]:
    each = {f"{side}_{name}": f"in `{side}`, {words}" for side in _SIDES for name, words in products.parameters.items()}
    return _OWN_PARAMETERS | each


class MoeTemplate(Template[Moe]):
    products: ClassVar[Template[Any]]
    sorts_always: ClassVar[bool] = True
    ops = ("moe",)
    extensions = frozenset({"m_min", "b_dtype", "b_scale", "group_size", "b_zero", "constant_weights"})
    starts_early = True
    file = INCLUDE.with_name("templates") / "weighted_sum.hip"
    optional_includes = (_SORT,)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256((super().sha256 + self.products.sha256).encode()).hexdigest()

    def serves(self, problem: Moe, device: DeviceInfo) -> bool:
        return all(self.products.is_offered(it.problem, device) for it in self._sides(problem, device))

    def method(self, config: Config) -> Method:
        return self.products.method(_config_of("up", config))

    def _sides(self, problem: Moe, device: DeviceInfo) -> list[ExpertProduct]:
        return [ExpertProduct(problem, side, self.products, device) for side in _SIDES]

    def space(self, problem: Moe, device: DeviceInfo) -> Space:
        room, sides = _spare_workspace(problem, device), self._sides(problem, device)
        spaces = [side.shortlist() for side in sides]
        if not all(spaces):
            return Space.empty(self.parameters)
        may_skip = not self.sorts_always and problem.pairs <= MOST_UNSORTED_PAIRS
        table = Table().vary(sort=range(not may_skip, 2), overlap=range(1 + device.is_nvidia(90)))
        table = table.vary(up=range(len(spaces[0])), down=range(len(spaces[1])))
        estimate_us, traits = _routing_us(problem, device, table), list[Column]()
        taken, fits = np.zeros(len(table), int), np.ones(len(table), bool)
        for side, space, rows in zip(sides, spaces, (table.up, table.down), strict=True):
            workspace, alone = np.array([_needs(side, space.config(it), may_skip) for it in range(len(space))]).T
            names = (f"{side.side}_{name}" for name in space.parameters)
            table = table.derive(**dict(zip(names, space.values[rows].T, strict=True)))
            estimate_us, taken = estimate_us + space.estimate_us[rows], taken + workspace[rows]
            fits = fits & ((table.sort == 1) | (alone[rows] == 1))
            traits += list(space.traits[rows, len(space.parameters) :].T)
        kept = fits & (taken <= room)
        names = (name for name in self.parameters if hasattr(table, name))  # some are for one kind of device
        return table.keep(kept).ranked(names, estimate_us[kept], [it[kept] for it in traits])

    def build(self, problem: Moe, device: DeviceInfo, config: Config) -> Build:
        builder, sides, size = Builder(problem, device), self._sides(problem, device), problem.dtype.size
        row_bytes = (problem.width * size, problem.hidden * size, 4, 4)
        hidden, outputs, tokens, places = (builder.workspace.reserve(problem.pairs * it) for it in row_bytes)
        builds = [side.build(_config_of(side.side, config), bool(config["sort"])) for side in sides]
        workspaces = [builder.workspace.reserve(build.workspace_bytes) for build in builds]
        if config["sort"]:
            _add_sort(builder, problem, builds, [tokens, places, *map(tiles_of, builds, workspaces)])

        overlap = {"LETS_NEXT_START": Macro(1)} if config["overlap"] else {}
        routes = {"indices": BufferArg(name="indices"), "places": places, A_ROWS: tokens}
        chain, parts = pairwise([BufferArg(name="x"), hidden, outputs]), []
        for side, build, workspace, (a, out) in zip(sides, builds, workspaces, chain, strict=True):
            buffers = routes | {"a": a, OUT: out, WORKSPACE: workspace}
            parts.append(side.part(replace(build, constants={**build.constants, **overlap}), buffers))
            builder.launches += parts[-1].plan.launches
        _add_weighted_sum(builder, problem, outputs, places)
        builder.constants |= {"TOP_K": problem.top_k, **overlap}
        return replace(builder.finish(), parts=parts)


def _add_sort(builder: Builder, problem: Moe, products: Sequence[Build], written: Sequence[BufferArg]) -> None:
    for side, product in zip(_SIDES, products, strict=True):
        builder.constants[f"{side.upper()}_TILE_M"] = product.constants["GROUP_TILE_M"]
    batch = next((it for it in (1, 4) if problem.pairs <= it * _SORT_THREADS), 16)
    builder.constants |= {"EXPERTS": problem.experts, "SORT_THREADS": _SORT_THREADS, "SORT_BATCH": batch}
    builder.includes.append(_SORT)
    args: list[str | Arg] = ["indices", *written, builder.m_arg(problem.m)]
    blocks, shared_bytes = len(_SIDES) + problem.experts + 1, 4 * (_SORT_THREADS + problem.experts)
    builder.launches.append(launch(builder.device, "sort_pairs", blocks, (_SORT_THREADS, 1, 1), args, shared_bytes))


def _add_weighted_sum(builder: Builder, problem: Moe, outputs: BufferArg, places: BufferArg) -> None:
    vector = widest_vector(problem.dtype.size, [problem.hidden])
    builder.constants |= {"HIDDEN": problem.hidden, "SUM_THREADS": _SUM_THREADS, "SUM_VECTOR": vector}
    per_token = problem.hidden // vector
    blocks = Rule(scale=per_token, per=_SUM_THREADS, at_most=ceil_div(problem.m * per_token, _SUM_THREADS))
    args: list[str | Arg] = [outputs, places, "routing", OUT, builder.m_arg(problem.m)]
    builder.launches.append(builder.launch_by_rows("weighted_sum", blocks, (_SUM_THREADS, 1, 1), args))


def _config_of(side: str, config: Config) -> Config:
    return {name.removeprefix(f"{side}_"): value for name, value in config.items() if name.startswith(f"{side}_")}


def _spare_workspace(problem: Moe, device: DeviceInfo) -> int:
    """What the products may have, beside the rows of the pairs."""
    per_pair = (problem.width + problem.hidden) * problem.dtype.size + 8 + 2 * VECTOR_BYTES
    per_token, limit = problem.top_k * per_pair, workspace_limit(device) - _SPARE_BYTES
    if problem.m * per_token > limit:
        detail = (
            f"m: must be at most {limit // per_token} on {device.name}, whose workspace is limited to "
            f"{workspace_limit(device) / 2**30:.2g} GiB; this layer takes {per_token} bytes of it for each token."
        )
        raise HiptuneError(detail, "too_large", "m")
    return limit - problem.m * per_token


def _needs(side: ExpertProduct, config: Config, may_skip: bool) -> tuple[int, bool]:
    """A config's workspace beyond a table of tiles, and whether it can do without the sort."""
    if config.get("pack") or config["split_k"] > 1:
        return side.build(config, sort=True).workspace_bytes, False
    if not may_skip:
        return 0, False
    (main,) = side.build(config, sort=False).launches
    return 0, main.shared_bytes <= side.device.shared_bytes_per_block


def _routing_us(problem: Moe, device: DeviceInfo, table: Table) -> Column:
    """The sort, or else the search that each block makes, and the weighted sum."""
    pairs = problem.top_k * sum(problem.ends) / 2
    sorting = np.where(table.sort, 2 * cost.LAUNCH_US + pairs / 5000, pairs / 20)
    summing = cost.LAUNCH_US + cost.memory_us(device, pairs * problem.hidden * problem.dtype.size)
    return np.asarray(sorting + summing - 0.2 * table.overlap)
