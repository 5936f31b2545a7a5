"""The problem type of each op, and reading a problem from a request."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, ValidationError

from hiptune.model.conv import Conv, Im2col
from hiptune.model.errors import from_validation, invalid
from hiptune.model.gemm import Gemm
from hiptune.model.problem import Problem, check_size, lower_case
from hiptune.model.transform import Transform

PROBLEM_TYPES: dict[str, type[Problem]] = {"gemm": Gemm, "conv": Conv, "im2col": Im2col, "transform": Transform}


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
        raise invalid("op", f"must be one of {', '.join(PROBLEM_TYPES)}, got {op!r:.60}")
    kind = PROBLEM_TYPES[op]
    shape = fields.pop("shape", None)
    if shape is not None and not isinstance(shape, str):
        raise invalid("shape", f"must be a string of extents like 512x512x512, got {shape!r:.60}")
    implied = {} if shape is None else kind.fields_from_shape(shape)
    try:
        problem = kind.model_validate(implied | fields)
    except ValidationError as error:
        raise from_validation(error) from None
    named = problem.model_dump(mode="json")
    for name, value in implied.items():
        if named[name] != value:
            raise invalid(name, f"{named[name]} contradicts shape, which says {value}")
    problem = problem.settled()
    check_size(problem)
    return problem


AnyProblem = Annotated[SerializeAsAny[Problem], BeforeValidator(parse_problem)]
