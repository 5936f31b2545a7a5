"""What all problems have in common."""

import hashlib
import json
import re
from abc import abstractmethod
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema

from hiptune.model.dtype import BASIC_TYPES, DType
from hiptune.model.errors import invalid
from hiptune.model.plan import OUT, Operand, Role
from hiptune.model.record import Input, later_field

MAX_EXTENT = 2**31 - 1
MAX_ELEMENTS = 2**40
MAX_SCALE = 1e30

_sorted_json = json.JSONEncoder(sort_keys=True).encode


def lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


def one_of(*dtypes: DType) -> tuple[BeforeValidator, WithJsonSchema]:
    """The annotations of a field that takes only these types, in any of their spellings."""

    def read(value: Any) -> DType:
        with suppress(ValueError):
            if (dtype := DType(value)) in dtypes:
                return dtype
        raise ValueError(f"input should be one of {', '.join(dtypes)}")

    return BeforeValidator(read), WithJsonSchema({"type": "string", "enum": [it.value for it in dtypes]})


BasicType = Annotated[DType, *one_of(*BASIC_TYPES)]
Number = BeforeValidator(_not_boolean)
AnyCase = BeforeValidator(lower_case)
Extent = Annotated[int, Field(ge=1, le=MAX_EXTENT), Number]
Stride = Annotated[int, Field(ge=0, le=MAX_ELEMENTS), Number]
Scale = Annotated[float, Field(allow_inf_nan=False, ge=-MAX_SCALE, le=MAX_SCALE), Number]
Activation = Literal["none", "relu", "relu6", "silu", "gelu", "gelu_tanh"]

# Stands for a stride that was left out, until `Problem.settled` fills it in. No request can spell it.
PACKED = -1


class Problem(Input):
    """One operation on tensors of known shape. Build one with `hiptune.model.ops.parse_problem`."""

    op: str
    dtype: BasicType = DType.FP32

    @classmethod
    @abstractmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        """The named fields that a `shape` string stands for."""

    @abstractmethod
    def settled(self) -> Self:
        """Check the fields against each other, and give the spelling that all equal problems share."""

    @property
    @abstractmethod
    def inputs(self) -> tuple[Operand, ...]:
        """The operands, in call order."""

    @property
    @abstractmethod
    def output(self) -> Operand: ...

    @property
    @abstractmethod
    def flops(self) -> int:
        """Floating-point operations of the direct method."""

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*self.inputs, self.output)

    @property
    def constant_operands(self) -> tuple[str, ...]:
        """The inputs that stay the same between calls, so that a plan may pack them once."""
        return ()

    def with_role(self, role: Role) -> Operand | None:
        return next((operand for operand in self.inputs if operand.role == role), None)

    @property
    def extensions(self) -> frozenset[str]:
        """The later fields and types that it uses. Only a template that declares them all is offered the problem."""
        later = ((name, field) for name, field in type(self).model_fields.items() if field.exclude_if)
        used = {name for name, field in later if getattr(self, name) != field.default}
        return frozenset(used if self.dtype in BASIC_TYPES else {*used, self.dtype.value})

    @property
    def traffic_bytes(self) -> int:
        """The fewest bytes that any kernel moves: each input read once and the output written once."""
        return sum(operand.traffic_bytes for operand in self.operands)

    @property
    def key(self) -> str:
        """Equal for all spellings. Defaults are left out, so that a new optional field changes no key."""
        return hashlib.sha256(_sorted_json(brief_fields(self)).encode()).hexdigest()[:32]

    def _with(self, **fields: Any) -> Self:
        return self if fields.items() <= vars(self).items() else self.model_copy(update=fields)

    def _operand(self, name: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Operand:
        return Operand(name=name, dtype=self.dtype, shape=shape, strides=strides)


class Tokens(Problem):
    """A problem with a row for each of `m` tokens. With `m_min` it is a range: a call may have any count up to `m`.

    A token's result must not depend on later tokens. An op passes each operand that has a row for each token through
    `_by_token`, and settles `m_min` with `_settled_m_min`.
    """

    m: Extent
    m_min: Extent | None = later_field(None)

    @property
    def ends(self) -> tuple[int, int]:
        return self.m_min or self.m, self.m

    def between(self, m_min: int, m: int) -> Self:
        """One span of a range. A span of one count is a plain problem."""
        return self._with(m_min=m_min, m=m).settled()

    def at(self, m: int) -> Self:
        return self.between(m, m)

    @property
    def _settled_m_min(self) -> int | None:
        if self.m_min and self.m_min > self.m:
            raise invalid("m_min", f"must be at most m ({self.m}), got {self.m_min}")
        return None if self.m_min == self.m else self.m_min

    def _by_token(self, operand: Operand, axis: int) -> Operand:
        """No stride may depend on `m`, save those of axes with one element."""
        return operand.model_copy(update={"m_axis": axis}) if self.m_min else operand


def as_range(problem: Problem) -> Tokens | None:
    return problem if isinstance(problem, Tokens) and problem.m_min else None


def span_of(problem: Problem) -> tuple[int, int] | None:
    return whole.ends if (whole := as_range(problem)) else None


class Epilogue(Problem):
    """A problem that computes `activation(alpha·product + beta·addend + bias)`."""

    alpha: Scale = 1.0
    beta: Scale = 0.0
    bias: bool = False
    activation: Annotated[Activation, AnyCase] = "none"

    @property
    def epilogue_fields(self) -> list[str]:
        """The epilogue's fields that are not at their defaults."""
        names = ("alpha", "beta", "bias", "activation")
        return [name for name in names if getattr(self, name) != Epilogue.model_fields[name].default]

    def _epilogue_inputs(self, channels: int) -> tuple[Operand, ...]:
        bias = [Operand(name="bias", dtype=self.output.dtype, shape=(channels,), strides=(1,))] if self.bias else []
        addend = [self.output.model_copy(update={"name": "addend"})] if self.beta else []
        return (*bias, *addend)


def brief_fields(problem: Problem) -> dict[str, Any]:
    """The problem as a request that leaves out the defaults."""
    return problem.model_dump(mode="json", exclude_defaults=True) | {"op": problem.op}


def read_shape(shape: str, counts: set[int], form: str) -> list[int]:
    """Read extents written like `32x64x56`, of which there must be one of `counts`."""
    parts = [part.strip() for part in re.split("[x×]", shape.lower())]
    if len(parts) not in counts or not all(re.fullmatch("[0-9]{1,10}", part) for part in parts):
        raise invalid("shape", f"expected {form}, got {shape!r:.60}")
    extents = [int(part) for part in parts]
    if not all(1 <= extent <= MAX_EXTENT for extent in extents):
        raise invalid("shape", f"every extent must be from 1 to {MAX_EXTENT}, got {shape!r:.60}")
    return extents


def check_size(problem: Problem) -> None:
    for operand in problem.operands:
        if max(operand.count, operand.span) > MAX_ELEMENTS:
            name = "the result" if operand.name == OUT else f"operand {operand.name}"
            raise invalid("shape", f"{name} needs memory for more than 2^40 elements, which is the limit")
