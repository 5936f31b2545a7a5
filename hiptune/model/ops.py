"""The problem type of each op, and reading a problem from a request or a stored document."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, ValidationError
from pydantic.fields import FieldInfo

from hiptune.model import plugins
from hiptune.model.conv import Conv, Im2col
from hiptune.model.errors import HiptuneError, from_validation, invalid
from hiptune.model.gemm import Gemm
from hiptune.model.grouped_gemm import GroupedGemm
from hiptune.model.moe import Moe
from hiptune.model.plugin_op import check_operands, load_op
from hiptune.model.problem import Problem, check_size, lower_case
from hiptune.model.source import SOURCE, SourceProblem
from hiptune.model.transform import Transform
from hiptune.model.unreadable import UnreadableProblem

_BUILT_IN: dict[str, type[Problem]] = {
    "gemm": Gemm, "conv": Conv, "im2col": Im2col, "transform": Transform, "grouped_gemm": GroupedGemm, "moe": Moe,
}  # fmt: skip


class _ProblemTypes(Mapping[str, type[Problem]]):
    """Plugins load at first use, so a process that meets only built-in ops never looks for any."""

    def __getitem__(self, op: str) -> type[Problem]:
        return _BUILT_IN.get(op) or _added_types()[op]

    def __iter__(self) -> Iterator[str]:
        return iter(_BUILT_IN | _added_types())

    def __len__(self) -> int:
        return len(_BUILT_IN) + len(_added_types())


PROBLEM_TYPES: Mapping[str, type[Problem]] = _ProblemTypes()


@cache
def _added_types() -> dict[str, type[Problem]]:
    added: dict[str, type[Problem]] = {}
    installed = plugins.installed("op")
    for op, plugin in installed.items():
        if op in (*_BUILT_IN, SOURCE):
            raise plugin.fault("has the same name as one of hiptune's own")
        kind = load_op(plugin)
        for other_op, other in (_BUILT_IN | added).items():
            if clash := _clash(kind, other):
                owner = installed[other_op].package if other_op in installed else "hiptune"
                raise plugin.fault(f"clashes with the op {other_op!r} of {owner}: {clash}")
        added[op] = kind
    return added


def _clash(kind: type[Problem], other: type[Problem]) -> str | None:
    """All ops share the OpenAPI schema's names, and the command line's options. A later field gives way there."""
    if kind.__name__ == other.__name__:
        return f"both classes are called {kind.__name__}"
    for name, field in kind.model_fields.items():
        theirs = other.model_fields.get(name)
        if theirs and not theirs.exclude_if and (field.annotation is bool) != (theirs.annotation is bool):
            return f"the field {name!r} is a boolean in only one of them"
    return None


def fields_of(op: object) -> Mapping[str, FieldInfo]:
    """Of the op that a request names, or none if there is no such op."""
    kind = PROBLEM_TYPES.get(str(op).lower())
    return kind.model_fields if kind else {}


def parse_problem(request: Mapping[str, Any] | Problem) -> Problem:
    """Read a JSON object or a query's strings as a settled problem, or raise `HiptuneError`."""
    if isinstance(request, Problem):
        return request.settled()
    if not isinstance(request, Mapping):
        raise invalid("problem", f"must be a JSON object, got {request!r:.60}")
    fields = {name: value for name, value in request.items() if value is not None}
    op = fields["op"] = lower_case(fields.get("op"))
    if op is None:
        raise invalid("op", f"this field is required, and is one of {', '.join(PROBLEM_TYPES)}")
    if not isinstance(op, str) or op not in PROBLEM_TYPES:
        hint = "a plugin's op needs its package in both the service and the client"
        hint = "only hiptune.tune_source tunes your own file" if op == SOURCE else hint
        raise invalid("op", f"must be one of {', '.join(PROBLEM_TYPES)}, got {op!r:.60}; {hint}")
    if op in _BUILT_IN:
        return _parse(_BUILT_IN[op], fields)
    plugin = plugins.installed("op")[op]
    with plugin.blamed("read a problem"):
        problem = _parse(PROBLEM_TYPES[op], fields)
        check_operands(plugin, problem)
    return problem


def _parse(kind: type[Problem], fields: dict[str, Any]) -> Problem:
    shape = fields.pop("shape", None)
    if shape is not None and not isinstance(shape, str):
        raise invalid("shape", f"must be a string of extents like 512x512x512, got {shape!r:.60}")
    implied = {} if shape is None else kind.fields_from_shape(shape)
    try:
        problem = kind.model_validate(implied | fields)
    except ValidationError as error:
        raise from_validation(error) from None
    named = problem.model_dump(mode="json") if implied else {}
    for name, value in implied.items():
        if named[name] != value:
            raise invalid(name, f"{named[name]} contradicts shape, which says {value}")
    problem = problem.settled()
    check_size(problem)
    return problem


def stored_problem(document: Mapping[str, Any] | Problem) -> Problem:
    """As `parse_problem`, for what hiptune itself wrote. Its plugin may since have been removed or changed."""
    if isinstance(document, UnreadableProblem):
        return document
    if isinstance(document, Mapping) and document.get("op") == SOURCE:
        return SourceProblem.model_validate(document)
    try:
        return parse_problem(document)
    except HiptuneError:
        if not isinstance(document, Mapping) or not isinstance(op := document.get("op"), str) or op in _BUILT_IN:
            raise
        return UnreadableProblem.model_validate(document)


AnyProblem = Annotated[SerializeAsAny[Problem], BeforeValidator(stored_problem)]
