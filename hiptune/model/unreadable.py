"""A stored problem whose plugin is gone."""

from typing import Any, NoReturn

from pydantic import ConfigDict

from hiptune.model.errors import HiptuneError
from hiptune.model.problem import Problem


class UnreadableProblem(Problem):
    """Keeps the fields as they were written, so that its result or job can still be listed and fetched."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        raise NotImplementedError("no request is read as this type")

    def _refuse(self) -> NoReturn:
        raise HiptuneError(f"op: no package installed here can read this {self.op} problem.", "unsupported", "op")

    def settled(self) -> NoReturn:
        self._refuse()

    # The key too, because it leaves out defaults that only the plugin knows.
    key = inputs = output = flops = property(_refuse)
