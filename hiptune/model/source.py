"""The problem of a kernel that was tuned from its own file. It is stored and listed, but no request can name it."""

from typing import Any, Literal, NoReturn, Self

from hiptune.model.errors import HiptuneError
from hiptune.model.plan import Operand
from hiptune.model.problem import Problem

SOURCE = "source"  # the name of both its op and its template


class SourceProblem(Problem):
    """`sha256` covers all that could change the answer. The other fields describe it to people."""

    op: Literal["source"] = "source"
    file: str
    kernel: str
    arguments: tuple[str, ...]
    array_bytes: int
    sha256: str

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        raise NotImplementedError("no request is read as this type")

    def settled(self) -> Self:
        return self

    def _refuse(self) -> NoReturn:
        raise HiptuneError("op: only hiptune.tune_source, given its file, can run this kernel.", "unsupported", "op")

    inputs = output = property(_refuse)

    @property
    def operands(self) -> tuple[Operand, ...]:
        """Its plan has them. They may be written and read in any combination."""
        return ()

    @property
    def flops(self) -> int:
        return 0

    @property
    def traffic_bytes(self) -> int:
        return self.array_bytes

    @property
    def extensions(self) -> frozenset[str]:
        return frozenset({SOURCE})
