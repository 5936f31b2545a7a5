"""What a kernel template tells the tuner."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Generic, Literal, TypeVar, get_args

from hiptune.kernels.fingerprint import fingerprint
from hiptune.kernels.parts import joined_source
from hiptune.kernels.source import INCLUDE, Alias, Constants, Expression, declare, element, expand
from hiptune.kernels.space import Space
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import BASIC_TYPES
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Config, Launch, Plan, Program
from hiptune.model.plugins import Plugin
from hiptune.model.problem import Activation, Epilogue, Problem, as_range

P = TypeVar("P", bound=Problem)

# How a kernel forms its sums. The verifier owns the error bound of each method.
Method = Literal["direct", "matrix", "winograd2", "winograd4"]
# Matrix units cut a running sum off instead of rounding it, which shrinks it by up to 2e-4 over this many terms.
# The method `matrix` must split a longer one.
MATRIX_TERMS = 2**17

_INDEX_HEADROOM = 2**20  # for the lanes of a last tile that count past the end
_ACTIVATIONS = f"enum Activation {{ {', '.join(get_args(Activation)).upper()} }};\n"


@dataclass(frozen=True)
class Common:
    """Kernels from a file of include/ that many configs share. A search compiles them once."""

    file: str
    kernels: Sequence[str]
    constants: Constants


@dataclass(frozen=True)
class Build:
    """One config, worked out."""

    constants: Constants
    launches: Sequence[Launch]
    workspace_bytes: int = 0
    reach: int = 0  # the largest index or offset that the kernel forms, if that exceeds the operands' spans
    includes: Sequence[str] = field(default=())  # files of include/ that hold further kernels
    read_only_loads: bool = False  # keep them where the device could start early instead
    common: Common | None = None
    packed_bytes: int = 0  # that the launches that bind write
    parts: Sequence[Program] = ()  # whose launches are among these, and whose kernels have constants of their own


class Template(ABC, Generic[P]):
    """A `.hip` file of the same name, beside the module of the subclass, holds the kernel."""

    name: ClassVar[str]
    summary: ClassVar[str]
    ops: ClassVar[tuple[str, ...]]
    parameters: ClassVar[Mapping[str, str]]  # each one's meaning
    optional_includes: ClassVar[tuple[str, ...]] = ()  # all that `Build.includes` and `Build.common` may name
    extensions: ClassVar[frozenset[str]] = frozenset()  # those of `Problem.extensions` that it computes rightly
    starts_early: ClassVar[bool] = False  # every kernel calls await_earlier_launches() before it touches memory
    plugin: Plugin | None = None  # set by the registry, for a template from another package

    def serves(self, problem: P, device: DeviceInfo) -> bool:
        """Asked only about problems of `ops` with no other `extensions`. An empty space also means no."""
        return True

    def is_offered(self, problem: P, device: DeviceInfo) -> bool:
        """Its plans would ignore a field that it does not declare, and nothing verifies a fallback plan."""
        return problem.op in self.ops and problem.extensions <= self.extensions and self.serves(problem, device)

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
        """Of the kernel's file, the template's module, and all that they include and import."""
        return fingerprint(_source(self._code(self.optional_includes), {}), type(self).__module__)

    def blamed(self, doing: str) -> AbstractContextManager[None]:
        """Turns an exception in a plugin's code into an error that names its package."""
        return self.plugin.blamed(doing) if self.plugin else nullcontext()

    def program(self, problem: P, device: DeviceInfo, config: Config) -> Program:
        with self.blamed(f"build the config {config}"):
            return self.assembled(problem, device, self.build(problem, device, config))

    def assembled(self, problem: P, device: DeviceInfo, build: Build) -> Program:
        held = max(build.workspace_bytes, build.packed_bytes) // problem.dtype.size
        reach = max(build.reach, held, *(operand.span for operand in problem.operands))
        early = self.starts_early and device.is_nvidia(90) and not build.read_only_loads
        basics = {**_problem_constants(problem, reach), "WARP_SIZE": device.warp_size, "EARLY_START": early}
        homes = {launch.kernel: part.source for part in build.parts for launch in part.plan.launches}
        start = {"early_start": early}
        launches = tuple(it if it.kernel in homes else it.model_copy(update=start) for it in build.launches)
        later_types = any(operand.dtype not in BASIC_TYPES for operand in problem.operands)
        plan = Plan(
            format=2 if later_types or build.packed_bytes or as_range(problem) else 1,
            operands=problem.operands, launches=launches,
            workspace_bytes=build.workspace_bytes, packed_bytes=build.packed_bytes,
        )  # fmt: skip
        if varying := set(plan.packed_operands) - set(problem.constant_operands):
            raise ValueError(f"a launch that binds reads {min(varying)}, which may change between calls")
        own = _source(self._code(build.includes), basics, build.constants)
        if build.parts:
            whole = joined_source([own, *(part.source for part in build.parts)])
            return Program(source=whole, plan=plan, pieces=tuple(homes.get(it.kernel, own) for it in launches))
        if not (common := build.common):
            return Program(source=own, plan=plan)
        shared = _source(expand(INCLUDE / common.file), basics, common.constants)
        whole = _source(self._code([*build.includes, common.file]), basics, build.constants, common.constants)
        pieces = tuple(shared if launch.kernel in common.kernels else own for launch in launches)
        return Program(source=whole, plan=plan, pieces=pieces)

    def _code(self, includes: Sequence[str]) -> str:
        return expand(self.file, *(INCLUDE / name for name in includes))


def _source(code: str, *constants: Constants) -> str:
    merged = {name: value for group in constants for name, value in group.items()}
    return f"{expand(INCLUDE / 'declarations.hip')}\n{_ACTIVATIONS}\n{declare(merged)}\n{code}"


def _problem_constants(problem: Problem, reach: int) -> Constants:
    constants = {
        "T": element(problem.dtype),  # for plugins
        "ElementOut": element(problem.output.dtype),
        "Acc": element(problem.output.dtype.accumulator),
        "Index": Alias("int" if reach < 2**31 - _INDEX_HEADROOM else "long long"),
    }
    if not isinstance(problem, Epilogue):
        return constants
    return {
        **constants,
        "ALPHA": Expression(f"Acc({problem.alpha!r})"),
        "BETA": Expression(f"Acc({problem.beta!r})"),
        "HAS_BIAS": problem.bias,
        "BIAS_COUNT": bias.count if (bias := problem.with_role("bias")) else 0,
        "BIAS_WIDTH": bias.shape[-1] if bias else 0,
        "GATED": isinstance(problem, Gemm) and problem.gated,
        "ACTIVATION": Expression(problem.activation.upper()),
    }
