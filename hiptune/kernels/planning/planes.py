"""The sizes and costs of `include/loops/plane_loader.hip`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hiptune.kernels.planning.geometry import VECTOR_BYTES, ceil_div, widest_vector

_SECTOR_BYTES, _LINE_BYTES = 32, 128


@dataclass(frozen=True)
class Source:
    """An image, with strides as (n, c, d, h, w)."""

    element_bytes: int
    channels: int
    extents: Sequence[int]
    strides: Sequence[int]

    @property
    def along_w(self) -> bool:
        return self.strides[4] == 1

    def vector(self, channels: Any) -> Any:
        """The elements of one load, for a block that takes this many channels."""
        n, c, d, h, w = self.strides
        if self.along_w:
            return widest_vector(self.element_bytes, [self.extents[2], n, c * (self.channels > 1), d, h])
        return np.gcd(widest_vector(self.element_bytes, [self.channels, n, d, h, w]), channels)


@dataclass(frozen=True)
class Planes:
    """A rectangle that `threads` load, for each row of a table. Counts are for one thread."""

    source: Source
    channels: Any
    height: Any
    width: Any
    threads: Any

    @cached_property
    def vector(self) -> Any:
        return self.source.vector(self.channels)

    @cached_property
    def _piece(self) -> tuple[Any, Any]:
        """Its channels and its pixels."""
        word = max(1, 4 // self.source.element_bytes)
        return (1, max(self.vector, word)) if self.source.along_w else (self.vector, word)

    @cached_property
    def _row_pieces(self) -> Any:
        return self.channels // self._piece[0] * ceil_div(self.width, self._piece[1])

    def _passes(self, lanes: Any) -> Any:
        return ceil_div(self._row_pieces, lanes) * ceil_div(self.height, self.threads // lanes)

    @cached_property
    def lanes(self) -> Any:
        """The number that needs the fewest passes."""
        across = ceil_div(self._row_pieces, self.threads)
        choices = np.array([ceil_div(self._row_pieces, across + more) for more in range(3)])
        return np.choose(self._passes(choices).argmin(axis=0), choices)

    @cached_property
    def _loads(self) -> Any:
        return self._passes(self.lanes) * self._piece[0] * self._piece[1] // self.vector

    @property
    def staged_registers(self) -> Any:
        return self._loads * ceil_div(self.vector * self.source.element_bytes, 4)

    @property
    def address_registers(self) -> Any:
        return 3 * ceil_div(self._row_pieces, self.lanes)

    @property
    def shared_bytes(self) -> Any:
        row = ceil_div(self.width * self.source.element_bytes, VECTOR_BYTES) | 1
        skew = 1 if self.source.along_w else np.clip(8 * self.vector // self.channels, 1, 4)
        return (self.channels * ((self.height * row) | 1) + self.channels // 8 * skew) * VECTOR_BYTES

    @property
    def instructions(self) -> Any:
        stores = self._passes(self.lanes) * self._piece[0] * (2 if self.source.element_bytes == 2 else 1)
        return 3 * self._loads + self.staged_registers / 2 + stores + 3 * self.address_registers

    @cached_property
    def _run_bytes(self) -> Any:
        """That lie side by side in the image."""
        source, width = self.source, np.minimum(self.width, self.source.extents[2])
        whole_pixels = source.along_w | (self.channels >= source.channels)
        return (
            np.where(whole_pixels, width * (1 if source.along_w else self.channels), self.channels)
            * source.element_bytes
        )

    @property
    def data_cycles(self) -> Any:
        """Of a warp: the cache lines that its loads touch, and its stores."""
        lines = ceil_div(32 * self.vector * self.source.element_bytes, np.minimum(self._run_bytes, _LINE_BYTES))
        return 1.5 * (self._loads * lines + self.staged_registers)

    @property
    def fetched_bytes(self) -> Any:
        """By the block. A short run wastes part of a sector, and is slow to come from memory too."""
        _, height, width = self.source.extents
        pixels = np.minimum(self.height, height) * np.minimum(self.width, width)
        waste = np.maximum(1 + _SECTOR_BYTES / 2 / self._run_bytes, 1.5 * _SECTOR_BYTES / self._run_bytes)
        return self.channels * pixels * self.source.element_bytes * waste
