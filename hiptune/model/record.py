"""The base class of the shared types."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


def later_field(default: Any) -> Any:
    """A field that the first release lacks. It is not written while it has its default, so keys and ids last."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Record(BaseModel):
    """Immutable data. Unknown fields are ignored, so that an old client reads a newer service's answers."""

    model_config = ConfigDict(frozen=True)


class Input(BaseModel):
    """Immutable data that a user wrote, where an unknown field is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid")
