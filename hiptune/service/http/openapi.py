"""The parts of the OpenAPI schema that FastAPI cannot infer, because we parse problems ourselves."""

from typing import Any

from pydantic import BaseModel

from hiptune.model.job import TuneSettings
from hiptune.model.ops import PROBLEM_TYPES
from hiptune.model.problem import PACKED
from hiptune.model.queries import MAX_LOOKUPS
from hiptune.service.http.errors import Error, documented
from hiptune.service.http.gate import needed_for

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_SHAPE = (
    "Stands for the extents: `MxNxK` or `BxMxNxK` for gemm, `NxCxHxW,KxCxRxS` for conv, "
    "`NxCxHxW,RxS` for im2col, `BxK` for transform, `GROUPSxMxNxK` for grouped_gemm, "
    "`MxHIDDENxWIDTHxEXPERTSxTOP_K` for moe."
)
DEVICE = "A device key, backend or architecture. Optional while the service knows just one device."
_TOKEN = "A read, tune or worker token, if the service was started with any. Each kind may read."
_FORBIDDEN = "The token is of another kind, or another site's page asked."
_EXAMPLES: dict[str, Schema] = {
    "A matrix product": {"op": "gemm", "shape": "256x256x256"},
    "A linear layer": {"op": "gemm", "m": 64, "n": 256, "k": 128, "dtype": "fp16", "trans_b": True},
    "A convolution": {"op": "conv", "shape": "1x16x28x28,32x16x3x3", "pad": 1, "budget": {"trials": 16}},
}

FILE_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
TUNE_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"oneOf": [{"$ref": f"{_SCHEMAS}Tune{kind.__name__}"} for kind in PROBLEM_TYPES.values()]},
            "examples": {title: {"value": body} for title, body in _EXAMPLES.items()},
        }
    },
}
PROBLEMS_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"type": "array", "items": {"$ref": f"{_SCHEMAS}AskedProblem"}, "maxItems": MAX_LOOKUPS},
            "example": [_EXAMPLES["A matrix product"], _EXAMPLES["A linear layer"]],
        }
    },
}


def problem_parameters(required: bool) -> list[Schema]:
    """A problem as a query, where every value is a string."""
    ops: dict[str, list[str]] = {}
    for op, kind in PROBLEM_TYPES.items():
        for name in kind.model_fields:
            ops.setdefault(name, []).append(op)
    del ops["op"]
    text = {"type": "string"}
    parameters: list[Schema] = [
        {"name": "op", "required": required, "schema": text | {"enum": list(PROBLEM_TYPES)}},
        {"name": "shape", "description": _SHAPE},
        {"name": "device", "description": DEVICE},
        *({"name": name, "description": f"For {', '.join(users)}."} for name, users in ops.items()),
    ]
    if required:
        for parameter in parameters[:2]:
            parameter["example"] = _EXAMPLES["A matrix product"][parameter["name"]]
    return [{"in": "query", "schema": text} | parameter for parameter in parameters]


def parameters_of(kind: type[BaseModel]) -> list[Schema]:
    fields = kind.model_json_schema()["properties"]
    return [
        {"in": "query", "name": name, "description": it["description"], "schema": it} for name, it in fields.items()
    ]


def add_problem_schemas(schemas: dict[str, Schema]) -> None:
    """Describe each op as answers echo it, as `POST /best` takes it, and as `/tune` does."""
    settings = _properties(TuneSettings, schemas)
    settings["device"]["description"] = DEVICE
    for kind in PROBLEM_TYPES.values():
        echoed = _properties(kind, schemas)
        always = [name for name, field in kind.model_fields.items() if not field.exclude_if]
        schemas[kind.__name__] = {"type": "object", "properties": echoed, "required": always}
        asked = {name: _or_one_number(field) for name, field in echoed.items()}
        asked["shape"] = {"type": "string", "description": _SHAPE}
        strict = {"type": "object", "description": kind.__doc__, "required": ["op"], "additionalProperties": False}
        schemas[f"Asked{kind.__name__}"] = strict | {"properties": asked}
        schemas[f"Tune{kind.__name__}"] = strict | {"properties": settings | asked}
    for form in ("", "Asked"):
        ops = [{"$ref": f"{_SCHEMAS}{form}{kind.__name__}"} for kind in PROBLEM_TYPES.values()]
        schemas[f"{form}Problem"] = {"oneOf": ops}


def add_access(schema: Schema) -> None:
    """Say of each route what the gate asks for."""
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer", "description": _TOKEN}}
    schema["components"]["schemas"]["Error"] = Error.model_json_schema()
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            if needed := needed_for(method.upper(), path):
                operation["security"] = [{"token": []}]
                refusals = documented({401: f"A {needed} token is needed.", 403: _FORBIDDEN})
                operation["responses"] |= {str(status): each for status, each in refusals.items()}


def _properties(kind: type[BaseModel], schemas: dict[str, Schema]) -> dict[str, Schema]:
    schema = kind.model_json_schema(ref_template=_SCHEMAS + "{model}")
    schemas.update(schema.get("$defs", {}))
    properties: dict[str, Schema] = schema["properties"]
    for field in properties.values():
        if field.get("default") == PACKED:
            del field["default"]
            field["description"] = "In elements. Packed if left out."
    return properties


def _or_one_number(field: Schema) -> Schema:
    items = [form["items"] for form in field.get("anyOf", [field]) if form.get("type") == "array"]
    return {"anyOf": [field, *items]} if items else field
