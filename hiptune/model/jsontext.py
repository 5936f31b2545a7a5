"""Reading JSON that a user wrote."""

import json
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, TypeVar

from pydantic_core import from_json

from hiptune.model.errors import invalid

MAX_DEPTH = 8
MAX_DIGITS = 100

_EXAMPLE = '{"op": "gemm", "shape": "512x512x512"}'
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
# An open string runs to the end, so that no byte is read twice.
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,\[{]', re.DOTALL)

Value = TypeVar("Value")


def check_size(text: bytes, field: str, max_values: int) -> None:
    """Refuse JSON before it is parsed, where three bytes such as `{},` would take a hundred times their size.

    It counts strings, and the commas and opening brackets between them.
    """
    if next(islice(_TOKEN.finditer(text), max_values, None), None):
        raise invalid(field, f"has more than {max_values} JSON values, which is the limit")


def parse_within(text: bytes, field: str, max_values: int) -> object:
    """For a model to validate. Given the text itself, pydantic would copy the input into each of its complaints."""
    check_size(text, field, max_values)
    try:
        return from_json(text)
    except ValueError:
        raise invalid(field, "is not JSON") from None


def read_object(text: str | bytes, field: str) -> dict[str, Any]:
    """Parse a JSON object, or raise a `HiptuneError` that blames `field`."""
    if not isinstance(value := _read(text, field, _EXAMPLE), dict):
        raise invalid(field, f"must be a JSON object like {_EXAMPLE}")
    return value


def read_list(text: bytes, field: str) -> list[Any]:
    if not isinstance(value := _read(text, field, f"[{_EXAMPLE}]"), list):
        raise invalid(field, f"must be a JSON list like [{_EXAMPLE}]")
    return value


def _read(text: str | bytes, field: str, example: str) -> object:
    try:
        value = json.loads(text, object_pairs_hook=unique_fields, parse_int=_integer)
    except RecursionError:
        raise invalid(field, _TOO_DEEP) from None
    except ValueError as error:
        fix = f"write it like {example}, with double quotes inside and, in a shell, single quotes around"
        raise invalid(field, f"is not JSON ({error}); {fix}") from None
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
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise invalid(field, "holds a lone surrogate, which is not text")
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise invalid(field, _TOO_DEEP)
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(item, field, depth + 1)
