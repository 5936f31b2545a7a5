"""What a kernel template tells the tuner."""

import hashlib
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar, Generic, Literal, TypeVar

from hiptune.kernels.source import INCLUDE, Alias, Constants, Expression, declare, expand
from hiptune.kernels.space import Space
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.plan import Config, Launch, Plan, Program
from hiptune.model.plugins import Plugin
from hiptune.model.problem import Epilogue, Problem

P = TypeVar("P", bound=Problem)

# How a kernel forms its sums. The verifier owns the error bound of each method.
Method = Literal["direct", "matrix", "winograd2", "winograd4"]
# Matrix units cut a running sum off instead of rounding it, which shrinks it by up to 2e-4 over this many terms.
# The method `matrix` must split a longer one.
MATRIX_TERMS = 2**17

_TYPES = {DType.FP64: "double", DType.FP16: "Half", DType.BF16: "BFloat16"}
_INDEX_HEADROOM = 2**20  # for the lanes of a last tile that count past the end
_KERNEL = re.compile(r"^KERNEL\(.*?\)\s(\w+)\(", re.MULTILINE)
_WAITING_KERNEL = re.compile(
    _KERNEL.pattern + r"[^{]*\{\n(?:    \S.*\n)*?    await_earlier_launches\(\);", re.MULTILINE
)


@dataclass(frozen=True)
class Build:
    """One config, worked out."""

    constants: Constants
    launches: Sequence[Launch]
    workspace_bytes: int = 0
    reach: int = 0  # the largest index or offset that the kernel forms, if that exceeds the operands' spans
    includes: Sequence[str] = field(default=())  # files of include/ that hold further kernels
    read_only_loads: bool = False  # keep them where the device could start early instead
    # Like `includes`, with all the constants that each needs. A search compiles it once for the configs that agree.
    common: Mapping[str, Constants] = field(default_factory=dict)


class Template(ABC, Generic[P]):
    """A `.hip` file of the same name, beside the module of the subclass, holds the kernel."""

    name: ClassVar[str]
    summary: ClassVar[str]
    ops: ClassVar[tuple[str, ...]]
    parameters: ClassVar[Mapping[str, str]]  # each one's meaning
    optional_includes: ClassVar[tuple[str, ...]] = ()  # all that `Build.includes` and `Build.common` may name
    plugin: Plugin | None = None  # set by the registry, for a template from another package

    def serves(self, problem: P, device: DeviceInfo) -> bool:
        """Asked only about problems of `ops`. An empty space also means no."""
        return True

    @abstractmethod
    def space(self, problem: P, device: DeviceInfo) -> Space: ...

    @abstractmethod
    def build(self, problem: P, device: DeviceInfo, config: Config) -> Build: ...

    def method(self, config: Config) -> Method:
        return "direct"

    @cached_property
    def file(self) -> Path:
        return Path(inspect.getfile(type(self))).with_name(f"{self.name}.hip")

    @cached_property
    def sha256(self) -> str:
        """Of the kernel's file and all that it includes."""
        text = expand(INCLUDE / "declarations.hip") + self._code(self.optional_includes)
        return hashlib.sha256(text.encode()).hexdigest()

    def blamed(self, doing: str) -> AbstractContextManager[None]:
        """Turns an exception in a plugin's code into an error that names its package."""
        return self.plugin.blamed(doing) if self.plugin else nullcontext()

    def program(self, problem: P, device: DeviceInfo, config: Config) -> Program:
        with self.blamed(f"build the config {config}"):
            return self._program(problem, device, config)

    def _program(self, problem: P, device: DeviceInfo, config: Config) -> Program:
        build = self.build(problem, device, config)
        reach = max(build.reach, build.workspace_bytes // problem.dtype.size, *(o.span for o in problem.operands))
        early = device.is_nvidia(90) and not build.read_only_loads
        basics = {**_problem_constants(problem, reach), "WARP_SIZE": device.warp_size, "EARLY_START": early}
        code = self._code([*build.includes, *build.common])
        # The code itself says which kernels wait, so one that forgets to is never started early.
        waiting = _kernels(_WAITING_KERNEL, code) if early else ()
        launches = (it.model_copy(update={"early_start": it.kernel in waiting}) for it in build.launches)
        source = _source(code, basics, build.constants, *build.common.values())
        plan = Plan(operands=problem.operands, launches=tuple(launches), workspace_bytes=build.workspace_bytes)
        return Program(source=source, plan=plan, pieces=self._pieces(build, basics) if build.common else ())

    def _pieces(self, build: Build, basics: Constants) -> tuple[str, ...]:
        parts = {expand(INCLUDE / name): constants for name, constants in build.common.items()}
        homes: dict[str, str] = {}
        for code, constants in (parts | {self._code(build.includes): build.constants}).items():
            homes |= dict.fromkeys(_kernels(_KERNEL, code), _source(code, basics, constants))
        return tuple(homes[launch.kernel] for launch in build.launches)

    def _code(self, includes: Sequence[str]) -> str:
        return expand(self.file, *(INCLUDE / name for name in includes))


def _source(code: str, *constants: Constants) -> str:
    merged = {name: value for group in constants for name, value in group.items()}
    return f"{expand(INCLUDE / 'declarations.hip')}\n{declare(merged)}\n{code}"


@cache
def _kernels(pattern: re.Pattern[str], code: str) -> frozenset[str]:
    return frozenset(pattern.findall(code))


def _problem_constants(problem: Problem, reach: int) -> Constants:
    constants = {
        "T": Alias(_TYPES.get(problem.dtype, "float")),
        "Acc": Alias(_TYPES.get(problem.dtype.accumulator, "float")),
        "Index": Alias("int" if reach < 2**31 - _INDEX_HEADROOM else "long long"),
    }
    if not isinstance(problem, Epilogue):
        return constants
    return {
        **constants,
        "ALPHA": Expression(f"Acc({problem.alpha!r})"),
        "BETA": Expression(f"Acc({problem.beta!r})"),
        "HAS_BIAS": problem.bias,
        "BIAS_COUNT": next((operand.count for operand in problem.inputs if operand.name == "bias"), 0),
        "ACTIVATION": Expression(problem.activation.upper()),
    }
