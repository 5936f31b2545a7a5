"""The base class of the shared types."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable data. Unknown fields are ignored, so that an old client reads a newer service's answers."""

    model_config = ConfigDict(frozen=True)


class Input(BaseModel):
    """Immutable data that a user wrote, where an unknown field is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid")
