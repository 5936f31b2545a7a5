"""A user's file, parameters and launch geometry, as a template that the tuner can search."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import product
from math import isfinite, prod
from typing import Any

import numpy as np

from hiptune.devices.user_source import ENTRY, UserSource
from hiptune.kernels.space import Space, Table
from hiptune.kernels.template import Build, Template
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import invalid
from hiptune.model.plan import Config, Dim3, Launch, Plan, Program
from hiptune.model.source import SOURCE, SourceProblem
from hiptune.source.arguments import Arguments

Macros = dict[str, Any]  # a config as the user knows it
Extents = int | Iterable[int]

MAX_COMBINATIONS = 1_000_000
MAX_CONFIGS = 100_000


class SourceTemplate(Template[SourceProblem]):
    """A search knows only natural numbers. A parameter with any other value is searched by its values' places."""

    name = SOURCE
    summary = "A kernel from its own file"
    ops = (SOURCE,)

    def __init__(
        self,
        source: UserSource,
        kernel: str,
        arguments: Arguments,
        space: Mapping[str, Iterable[Any]],
        where: Callable[[Macros], object] | None,
        **geometry: Extents | Callable[[Macros], Extents],
    ) -> None:
        self._source, self._kernel, self._arguments = source, kernel, arguments
        if not isinstance(space, Mapping) or not space:
            raise invalid("space", "must map the name of at least one parameter to its values")
        self._choices = {name: _choices(name, values) for name, values in space.items()}
        if (count := prod(map(len, self._choices.values()))) > MAX_COMBINATIONS:
            raise invalid("space", f"has {count:,} combinations, over the limit of {MAX_COMBINATIONS:,}")
        self._geometry: dict[tuple[int, ...], dict[str, Dim3]] = {}
        for codes in product(*self._choices.values()):
            macros = self.macros(dict(zip(self._choices, codes, strict=True)))
            if where is None or where(macros):
                self._geometry[codes] = {field: _extents(field, rule, macros) for field, rule in geometry.items()}
            if len(self._geometry) > MAX_CONFIGS:
                raise invalid("space", f"has over {MAX_CONFIGS:,} valid configs, which is the limit")
        if not self._geometry:
            raise invalid("where", f"is false for each of the {count} configs of the space")

    def macros(self, config: Config) -> Macros:
        return {name: self._choices[name][code] for name, code in config.items()}

    @cached_property
    def sha256(self) -> str:
        """Of the source, the kernel's name, and each valid config with its launch."""
        described = [self._source.text, self._kernel, self._choices, list(self._geometry.items())]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()

    def space(self, problem: SourceProblem, device: DeviceInfo) -> Space:
        """Nothing is known of any config, so the first is the default."""
        table = Table(dict(zip(self._choices, np.array(list(self._geometry)).T, strict=True)))
        threads = np.array([max(1, prod(launch["block"])) for launch in self._geometry.values()])
        return table.ranked(self._choices, np.ones(len(table)), traits=[threads])

    def build(self, problem: SourceProblem, device: DeviceInfo, config: Config) -> Build:
        extents = self._geometry[tuple(config.values())]
        grid, block, shared_bytes = extents["grid"], extents["block"], extents["shared_bytes"][0]
        args = self._arguments.args
        return Build({}, [Launch(kernel=ENTRY, grid=grid, block=block, shared_bytes=shared_bytes, args=args)])

    def program(self, problem: SourceProblem, device: DeviceInfo, config: Config) -> Program:
        operands = tuple(array.operand(name) for name, array in self._arguments.arrays.items())
        plan = Plan(operands=operands, launches=tuple(self.build(problem, device, config).launches))
        return Program(source=self._source.render(device.backend, self._kernel, self.macros(config)), plan=plan)


def _choices(name: object, given: Any) -> dict[int, Any]:
    """A parameter's values, by the numbers that stand for them."""
    if not isinstance(name, str):
        raise invalid("space", f"a parameter's name must be a string, got {name!r:.60}")
    if not isinstance(given, list | tuple | range | np.ndarray) or not 0 < len(given) <= MAX_CONFIGS:
        raise invalid("space", f"{name} must have a list of 1 to {MAX_CONFIGS:,} values, got {given!r:.60}")
    values = [value.item() if isinstance(value, np.generic) else value for value in given]
    for value in values:
        if not isinstance(value, int | str) and not (isinstance(value, float) and isfinite(value)):
            raise invalid("space", f"a value of {name} must be a number or a string, got {value!r:.60}")
    values = list({repr(it): it for it in (int(it) if isinstance(it, bool) else it for it in values)}.values())
    natural = all(isinstance(value, int) and 0 <= value < 2**31 for value in values)
    return dict(zip(values if natural else range(len(values)), values, strict=True))


def _extents(field: str, rule: Extents | Callable[[Macros], Extents], macros: Macros) -> Dim3:
    given = rule(macros) if callable(rule) else rule
    extents: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    most = 1 if field == "shared_bytes" else 3
    if not 1 <= len(extents) <= most or not all(isinstance(it, int | np.integer) and 0 <= it < 2**40 for it in extents):
        form = "a whole number" if most == 1 else "one to three whole numbers"
        raise invalid(field, f"must give {form}, but gave {given!r:.60} for {macros}")
    x, y, z = (*map(int, extents), 1, 1)[:3]
    return x, y, z
