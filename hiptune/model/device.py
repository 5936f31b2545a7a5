"""A description of a device, complete enough to plan for it without having it."""

import re
from typing import Literal

from pydantic import computed_field

from hiptune.model.peaks import PUBLISHED, matrix_speedups
from hiptune.model.plan import Dim3
from hiptune.model.record import Record, later_field

Backend = Literal["hip", "cuda", "cpu"]
MatrixFamily = Literal["none", "mma", "mfma", "mfma_tf32", "wmma11", "wmma12"]


class DeviceId(Record):
    """A device model. All devices with one key share their results."""

    backend: Backend
    arch: str  # gfx942, sm_90, x86_64: no feature suffixes
    name: str
    compute_units: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def key(self) -> str:
        words = f"{self.backend} {self.arch} {self.name} {self.compute_units}"
        return "-".join(re.findall("[a-z0-9_]+", words.lower()))


class DeviceInfo(DeviceId):
    """A device model with its limits, and the peak rates that order a search's first trials."""

    target: str  # what the compiler is told: sm_90a, gfx942:sramecc+:xnack-
    compiler: str  # its name and version; empty where none was asked
    warp_size: int
    matrix: MatrixFamily  # its warp-level matrix instructions
    max_threads_per_block: int
    max_threads_per_unit: int
    registers_per_unit: int  # 32-bit
    shared_bytes_per_block: int  # with any opt-in
    shared_bytes_per_unit: int
    max_grid: Dim3
    max_grid_threads: int  # blocks times threads, along any one dimension
    memory_bytes: int
    cache_bytes: int  # the last level, AMD's Infinity Cache included
    clock_mhz: int
    fma_per_clock: int  # fp32 multiply-adds of one compute unit
    memory_gbytes_per_s: float
    former_name: str = later_field("")  # the driver's, where it differs: the first release made keys from it

    @computed_field  # type: ignore[prop-decorator]
    @property
    def matrix_fma_per_clock(self) -> dict[str, float]:
        """The peak of one compute unit's matrix instructions for each dtype, where it is known."""
        speedups = matrix_speedups(self.arch, self.matrix) if self.arch in PUBLISHED else {}
        return {dtype.value: speedup * self.fma_per_clock for dtype, speedup in speedups.items()}

    def is_nvidia(self, least: int) -> bool:
        """Of this compute capability, as in sm_80, or a later one."""
        return self.backend == "cuda" and int(self.arch.removeprefix("sm_")) >= least

    @property
    def former_key(self) -> str | None:
        return self.identity.model_copy(update={"name": self.former_name}).key if self.former_name else None

    @property
    def identity(self) -> DeviceId:
        return DeviceId(backend=self.backend, arch=self.arch, name=self.name, compute_units=self.compute_units)
