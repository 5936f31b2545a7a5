"""The id of a plan that is not stored: it spells out all that is needed to make the plan again."""

import base64
import hashlib
import json
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from hiptune.model.errors import HiptuneError
from hiptune.model.jsontext import read_object
from hiptune.model.ops import AnyProblem
from hiptune.model.plan import Program
from hiptune.model.problem import brief_fields
from hiptune.model.record import Input

PREFIX = "plan-"  # a stored result's id is hexadecimal
MAX_LENGTH = 4096


class PlanId(Input):
    """Whoever decodes one must still check that `config` is in the template's space."""

    match: Literal["nearest", "default"]
    problem: AnyProblem
    device_key: str
    template: str
    config: dict[str, Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)]]
    digest: str  # of the source and plan that this gave when the id was made

    def encode(self) -> str:
        problem = brief_fields(self.problem)
        text = json.dumps(self.model_dump(mode="json") | {"problem": problem}, sort_keys=True, separators=(",", ":"))
        return PREFIX + base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> "PlanId | None":
        """None for anything that `encode` would not have written."""
        if len(text) > MAX_LENGTH:
            return None
        try:
            found = cls.model_validate(read_object(base64.urlsafe_b64decode(f"{text.removeprefix(PREFIX)}=="), "id"))
        except (ValueError, ValidationError, HiptuneError):
            return None
        return found if found.encode() == text else None


def digest_of(program: Program) -> str:
    # Without defaults, so that a new optional field of plans ends no id.
    content = program.source + program.plan.model_dump_json(exclude_defaults=True)
    return hashlib.sha256(content.encode()).hexdigest()[:32]
