"""The problem type of an op that a package adds, and what hiptune requires of one."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from hiptune.model.dtype import DType
from hiptune.model.plan import OUT, WORKSPACE, Fill, Operand, packed_strides
from hiptune.model.plugins import Plugin
from hiptune.model.problem import Problem
from hiptune.model.record import Record

# A problem's fields stand side by side with these in a body, a query or a command line. The set never grows, or it
# would refuse plugins that load today: a later setting, such as `compare`, gives way to an op's field of the same name.
RESERVED_FIELDS = frozenset({
    "arch", "as_json", "backend", "budget", "context", "db", "device", "fallback", "file", "force", "help", "json",
    "onnx_dim", "out", "problem", "sampler", "seconds", "seed", "shape", "template", "templates", "token", "trials",
    "tune", "url", "wait",
})  # fmt: skip


class Tolerance(Record):
    """An element may be off by `rtol` times the root of the sum of its squared terms, or by `atol` if that is more."""

    rtol: Annotated[float, Field(gt=0, lt=1)]
    atol: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0


class Op(Problem):
    """Inputs, and a result whose every element is a sum that `reference_file` spells out.

    The reference is part of the type, so a trial child gets it with the problem and never looks for plugins.
    """

    reference_file: ClassVar[Path]
    selftest_problems: ClassVar[Sequence[Mapping[str, Any]]] = ()  # the fields of a few small ones

    @property
    @abstractmethod
    def terms(self) -> int:
        """In the longest sum."""

    @property
    def reference_constants(self) -> Mapping[str, bool | int | float]:
        """The reference sees each with `OP_` before its name, which keeps it apart from the verifier's own."""
        return {}

    @property
    def error_bound(self) -> Tolerance | None:
        """For an op that is not exact on small integers. It replaces the bounds of every check."""
        return None

    def settled(self) -> Self:
        return self

    def operand(
        self,
        name: str,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        *,
        dtype: DType | None = None,
        fill: Fill | None = None,
        packed_axis: int | None = None,
    ) -> Operand:
        """Row-major and of the problem's dtype, unless it is told otherwise."""
        declared = {"dtype": dtype or self.dtype, "fill": fill or Fill(), "packed_axis": packed_axis}
        strides = packed_strides(shape) if strides is None else strides
        return Operand.model_validate({"name": name, "shape": shape, "strides": strides, **declared})


def load_op(plugin: Plugin) -> type[Op]:
    kind: type[Op] = plugin.load(Op)
    if kind.model_fields["op"].default != plugin.name:
        raise plugin.fault(f'must declare op: Literal["{plugin.name}"] = "{plugin.name}"')
    if reserved := RESERVED_FIELDS & kind.model_fields.keys():
        raise plugin.fault(f"has the field {min(reserved)!r}, whose name requests and commands already use")
    file = getattr(kind, "reference_file", None)
    if not (isinstance(file, Path) and file.is_file()):
        raise plugin.fault(f"needs reference_file, the Path of an installed file, and has {file}")
    with plugin.blamed("give its JSON schema"):
        kind.model_json_schema()
    return kind


def check_operands(plugin: Plugin, problem: Problem) -> None:
    """The verifier would judge any other problem on memory that it never filled."""
    names, out = [operand.name for operand in problem.inputs], problem.output
    if not names or len({it.name for it in problem.inputs if it.role == "input"} - {OUT, WORKSPACE}) < len(names):
        raise plugin.fault(f"must have inputs with distinct names, not out, workspace, bias or addend, and has {names}")
    if out.name != OUT or out.overlaps_itself or out.dtype.bits < 8 or out.dtype is DType.E8M0:
        raise plugin.fault(f"must have an output named {OUT!r} that can be 0, no two of whose values share an address")
    if isinstance(problem, Op) and not isinstance(problem.error_bound, Tolerance | None):
        raise plugin.fault("must give its error_bound as a hiptune.plugin.Tolerance")
    for it in problem.operands:
        if not it.shape or it.packed_axis not in (range(len(it.shape)) if it.dtype.bits == 4 else [None]):
            raise plugin.fault(f"must give {it.name} at least one axis, and a packed_axis just if it has a 4-bit type")
        if it.fill.low > it.fill.high or (it.dtype is DType.E8M0 and it.fill.rule != "scales"):
            raise plugin.fault(f"must give {it.name} a fill that its type can hold, and has {it.fill}")
