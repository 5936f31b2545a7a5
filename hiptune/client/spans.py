"""Finds the launches of a call to a range's kernel."""

from bisect import bisect_left
from collections.abc import Sequence

from hiptune.devices.base import Launcher, Module
from hiptune.model.errors import invalid
from hiptune.model.result import Result

REMEMBERED_COUNTS = 512


class Spans:
    """All the kernels that are bound from one share it."""

    def __init__(self, result: Result, modules: Sequence[Module]) -> None:
        self._first, self._ends = result.spans[0].m_min, [span.m for span in result.spans]
        self._launches = [
            (list(map(modules[span.module].launcher, span.launches)), span.workspace_bytes) for span in result.spans
        ]

    def at(self, m: int) -> tuple[list[Launcher], int]:
        """The launchers for `m` tokens, and the bytes of workspace that they need."""
        if not self._first <= m <= self._ends[-1]:
            raise invalid("m", f"this kernel serves {self._first} to {self._ends[-1]} tokens, got {m}")
        return self._launches[bisect_left(self._ends, m)]
