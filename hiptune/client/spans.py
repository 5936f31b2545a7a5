"""Finds the launches of a call to a range's kernel."""

from collections.abc import Sequence
from functools import lru_cache

from hiptune.devices.base import Launcher, Module
from hiptune.model.errors import invalid
from hiptune.model.result import Result

REMEMBERED_COUNTS = 512


class Spans:
    """All the kernels that are bound from one share it, so a count of tokens is worked out once for a whole model."""

    def __init__(self, result: Result, modules: Sequence[Module]) -> None:
        self._result, self._modules = result, modules
        self.at = lru_cache(REMEMBERED_COUNTS)(self._at)
        for span in result.spans:  # a driver may load a kernel only when it is asked for, and wait for the device then
            self.at(span.m)

    def _at(self, m: int) -> tuple[list[Launcher], int]:
        """The launchers for `m` tokens, and the bytes of workspace that they need."""
        first, last = self._result.spans[0].m_min, self._result.spans[-1].m
        if not first <= m <= last:
            raise invalid("m", f"this kernel serves {first} to {last} tokens, got {m}")
        span = self._result.nearest_span(m)
        return [self._modules[span.module].launcher(launch.at(m)) for launch in span.launches], span.workspace_bytes
