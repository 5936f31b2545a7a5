"""One of a layer's two grouped products, as a GEMM template plans it, made into a part of the layer's plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hiptune.kernels import parts
from hiptune.kernels.planning import walks
from hiptune.kernels.planning.builder import Builder
from hiptune.kernels.planning.geometry import ceil_div, round_up
from hiptune.kernels.planning.product import A_ROWS
from hiptune.kernels.source import Macro
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import Build, Template
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.grouped_gemm import WEIGHT_OPERANDS, GroupedGemm
from hiptune.model.moe import Moe
from hiptune.model.plan import Arg, BufferArg, Config, Launch, Operand, Program, Rule

MOST_UNSORTED_PAIRS = 128
_CUTS_TILES = "group_tiles"
# A layer's space has every two configs of its products' shortlists.
_LIKELIEST, _OF_A_KIND, _SAMPLED = 16, 2, 40
_CLOSE = 1.15


class Gathering(GroupedGemm):
    """Its row r is row `a_rows[r]` of `a`."""

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return (*super().inputs, Operand(name=A_ROWS, dtype=DType.INT32, shape=(self.m,), strides=(1,)))


@dataclass(frozen=True)
class ExpertProduct:
    """`side` is `up` or `down`. The product has a row for each of the layer's pairs."""

    layer: Moe
    side: str
    template: Template[Any]
    device: DeviceInfo

    @cached_property
    def problem(self) -> GroupedGemm:
        product = self.layer.products[self.side]
        return Gathering(**dict(product)) if self.side == "up" else product

    def shortlist(self) -> Space:
        """The likeliest configs, a few of each height and kind of packing, and a sample of those nearly as likely.

        Where the weights' bytes set the time, the estimates hardly differ. Only a sum that must be split is.
        """
        space = self.template.space(self.problem, self.device)
        if not len(space):
            return space
        table = Table({"row": np.arange(len(space)), **dict(zip(space.parameters, space.values.T, strict=True))})
        table = table.keep(table.split_k == table.split_k.min())
        ratios = space.estimate_us[table.row] / space.estimate_us[table.row[0]]
        kinds = table.cheapest(ratios, _OF_A_KIND, 2 * table.tile_m + getattr(table, "pack", 0)).row
        close = table.row[ratios <= _CLOSE]
        rows = np.unique([*table.row[:_LIKELIEST], *kinds, *close[:: ceil_div(len(close), _SAMPLED)]])
        return Space(space.parameters, space.values[rows], space.estimate_us[rows], space.traits[rows])

    def build(self, config: Config, sort: bool) -> Build:
        """Without the sort, the config must neither pack nor split."""
        build = self.template.build(self.problem, self.device, config)
        return build if sort else self._on_the_pair_walk(build, config["tile_n"])

    def _on_the_pair_walk(self, build: Build, tile_n: int) -> Build:
        """That of `include/tiles/pair_walk.hip`, whose arguments take the place of the grouped walk's two."""
        (_, main), pairs, builder = build.launches, self.problem.m, Builder(self.problem, self.device)
        per_pair, most = ceil_div(self.problem.b_columns, tile_n), round_up(pairs, 32)
        args: list[str | Arg] = [*main.args[:-2], "indices", "places", builder.m_arg(pairs)]
        blocks, shared_bytes = Rule(times=per_pair, at_most=pairs * per_pair), round_up(main.shared_bytes, 4) + 4 * most
        constants = {**build.constants, "UNSORTED_PAIRS": Macro(1), "MOST_PAIRS": most, "IS_UP": self.side == "up"}
        constants |= {"EXPERTS": self.layer.experts, "TOP_K": self.layer.top_k}
        launch = builder.launch_by_rows(main.kernel, blocks, main.block, args, shared_bytes)
        return replace(build, constants=constants, launches=[launch], workspace_bytes=0)

    def part(self, build: Build, buffers: Mapping[str, BufferArg]) -> Program:
        """Its launches name the layer's buffers in place of the product's, and follow tokens in place of pairs.

        The sort does the work of `group_tiles`.
        """
        weights = {name: BufferArg(name=self.side + name.removeprefix("b")) for name in WEIGHT_OPERANDS}
        kept = (launch for launch in build.launches if launch.kernel != _CUTS_TILES)
        launches = [_in_layer(launch, {**weights, **buffers}, self.layer.top_k) for launch in kept]
        build = replace(build, launches=launches, includes=[it for it in build.includes if it != walks.INCLUDE])
        return parts.renamed(self.template.assembled(self.problem, self.device, build), f"{self.side}_")


def tiles_of(build: Build, workspace: BufferArg) -> BufferArg:
    """Where a product with this workspace looks for its table of tiles."""
    table = next(launch for launch in build.launches if launch.kernel == _CUTS_TILES).args[1]
    assert table.kind == "buffer"
    return BufferArg(name=workspace.name, offset=workspace.offset + table.offset)


def _in_layer(launch: Launch, buffers: Mapping[str, BufferArg], top_k: int) -> Launch:
    def by_tokens(rule: Rule | None) -> dict[str, Rule]:
        return {"by_m": rule.model_copy(update={"scale": rule.scale * top_k})} if rule else {}

    def moved(arg: Arg) -> Arg:
        update: dict[str, object] = {} if arg.kind == "buffer" else {**by_tokens(arg.by_m)}
        if arg.kind != "scalar":
            update |= {"name": buffers[arg.name].name, "offset": buffers[arg.name].offset + arg.offset}
        return arg.model_copy(update=update)

    return launch.model_copy(update={"args": tuple(map(moved, launch.args)), **by_tokens(launch.by_m)})
