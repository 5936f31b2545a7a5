"""Reading JSON that a user wrote."""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

from hiptune.model.errors import invalid

MAX_DEPTH = 8
MAX_DIGITS = 100

_EXAMPLE = '{"op": "gemm", "shape": "512x512x512"}'
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"

Value = TypeVar("Value")


def read_object(text: str | bytes, field: str) -> dict[str, Any]:
    """Parse a JSON object, or raise a `HiptuneError` that blames `field`."""
    try:
        value = json.loads(text, object_pairs_hook=unique_fields, parse_int=_integer)
    except RecursionError:
        raise invalid(field, _TOO_DEEP) from None
    except ValueError as error:
        fix = f"write it like {_EXAMPLE}, with double quotes inside and, in a shell, single quotes around"
        raise invalid(field, f"is not JSON ({error}); {fix}") from None
    if not isinstance(value, dict):
        raise invalid(field, f"must be a JSON object like {_EXAMPLE}")
    _check(value, field, 1)
    return value


def unique_fields(pairs: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    fields: dict[str, Value] = {}
    for name, value in pairs:
        if name in fields:
            raise invalid(name, "is given twice")
        fields[name] = value
    return fields


def _integer(digits: str) -> int | float:
    # Python will neither read nor print a very long integer. As a float, its own field refuses it.
    return int(digits) if len(digits) <= MAX_DIGITS else float(digits)


def _check(value: object, field: str, depth: int) -> None:
    if isinstance(value, str) and any("\ud800" <= character <= "\udfff" for character in value):
        raise invalid(field, "holds a lone surrogate, which is not text")
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise invalid(field, _TOO_DEEP)
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(item, field, depth + 1)
