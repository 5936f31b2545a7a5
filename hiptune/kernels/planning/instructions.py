"""Which warp-level instruction of `include/matrix.hip` a device has for a dtype."""

from dataclasses import dataclass
from typing import Any

from hiptune.kernels.planning.geometry import VECTOR_BYTES
from hiptune.kernels.source import Alias
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType

M = 16  # rows of every instruction


@dataclass(frozen=True)
class Instruction:
    alias: Alias
    n: int
    k: int
    run: int  # values of k that a lane holds
    speedup: float  # nominal, over fp32 multiply-adds
    element_bytes: int

    @property
    def nvidia(self) -> bool:
        return self.n == 8

    @property
    def fewest_registers(self) -> int:
        """NVIDIA's assembler refuses the fp64 instruction in a kernel that is capped at fewer."""
        return 64 if self.nvidia and self.element_bytes == 8 else 0

    @property
    def wide_run(self) -> int:
        """What a lane takes where it reads whole vectors, which may feed several instructions."""
        return max(self.run, VECTOR_BYTES // self.element_bytes)

    @property
    def wide_k(self) -> int:
        return self.wide_run * self.k // self.run

    @property
    def b_registers(self) -> int:
        return self.run * self.element_bytes // 4

    @property
    def a_registers(self) -> int:
        return self.b_registers * M // self.n

    def table_bytes(self, fragments: Any, transposed: bool = False) -> Any:
        """Of a `FragmentTable`."""
        columns, padding = fragments * self.n, 8 if self.nvidia and not transposed else 4
        return (columns * (M + padding) if transposed else M * (columns + padding)) * max(self.element_bytes, 4)


def instruction(device: DeviceInfo, dtype: DType) -> Instruction | None:
    """A device with no TF32 computes it in fp32."""
    family, size = device.matrix, dtype.size
    if family == "mma" and dtype is not DType.FP32:
        return Instruction(Alias("Mma<T>"), 8, 32 // size, 8 // size, {2: 10, 4: 5, 8: 1}[size], size)
    if family in ("mfma", "mfma_tf32"):
        k = 16 if size == 2 else 8 if dtype is DType.TF32 and family == "mfma_tf32" else 4
        return Instruction(Alias(f"Mfma<T, {k}>"), 16, k, k // 4, {16: 8, 8: 4, 4: 1.5}[k], size)
    if family in ("wmma11", "wmma12") and size == 2:
        run, speedup = (16, 2) if family == "wmma11" else (8, 4)
        return Instruction(Alias(f"{family.capitalize()}<T>"), 16, 16, run, speedup, size)
    return None


def required(device: DeviceInfo, dtype: DType) -> Instruction:
    """For a template that has said that it serves the problem."""
    found = instruction(device, dtype)
    assert found is not None
    return found
