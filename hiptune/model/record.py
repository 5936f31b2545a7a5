"""The base class of the shared types."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema


def later_field(default: Any) -> Any:
    """A field that the first release lacks. It is not written while it has its default, so keys and ids last."""
    return Field(default=default, exclude_if=lambda value: value == default)


def _fail_fast(schema: object) -> None:
    if isinstance(schema, dict) and ("items_schema" in schema or "values_schema" in schema):
        schema["fail_fast"] = True
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            _fail_fast(part)


class _Model(BaseModel):
    """Checking a list stops at its first bad item. pydantic would describe them all, at kilobytes each."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _fail_fast(schema)
        return schema


class Record(_Model):
    """Immutable data. Unknown fields are ignored, so that an old client reads a newer service's answers."""

    model_config = ConfigDict(frozen=True)


class Input(_Model):
    """Immutable data that a user wrote, where an unknown field is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid")
