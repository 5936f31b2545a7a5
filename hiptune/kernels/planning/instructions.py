"""Which warp-level instruction of `include/arch/matrix.hip` a device has for a dtype."""

from dataclasses import dataclass
from typing import Any

from hiptune.kernels.planning.architecture import lanes_per_clock
from hiptune.kernels.planning.geometry import VECTOR_BYTES
from hiptune.kernels.source import Alias, element, instance
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.peaks import matrix_speedups

M = 16  # rows of every instruction but the large MFMA
_MMA_SHARE = 0.625  # of the matrix units' peak, which mma.sync reaches on types narrower than fp64
_CONVERTED_SHARE = 0.2  # on Hopper, mma.sync converts fp8 to halves first
_LARGE_MFMA_SHARE = 0.95  # a guess: both sizes have one peak, but AMD's tuning guide finds the small one faster


@dataclass(frozen=True)
class Instruction:
    alias: Alias
    n: int
    k: int
    run: int  # values of k that a lane holds
    speedup: float  # what a kernel can reach, over a multiply-add in each plain instruction
    element_bytes: int
    m: int = M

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
        return self.b_registers * self.m // self.n

    def table_bytes(self, fragments: Any, transposed: bool = False) -> Any:
        """Of a `FragmentTable`."""
        columns, padding = fragments * self.n, 8 if self.nvidia and not transposed else 4
        cells = columns * (self.m + padding) if transposed else self.m * (columns + padding)
        return cells * max(self.element_bytes, 4)


def instruction(device: DeviceInfo, dtype: DType, b_dtype: DType | None = None) -> Instruction | None:
    """A device with no TF32 computes it in fp32. `b_dtype` must be of the same family."""
    family, size, held = device.matrix, dtype.size, _held(dtype, b_dtype)
    if dtype not in (speedups := matrix_speedups(device.arch, family)):
        return None
    if family == "mma":
        share = _CONVERTED_SHARE if dtype.is_fp8 and device.arch == "sm_90" else _MMA_SHARE
        return Instruction(instance("Mma", *held), 8, 32 // size, 8 // size, max(1, share * speedups[dtype]), size)
    if has_mfma(device):
        return mfma(device, dtype, M, b_dtype)
    run = 16 if family == "wmma11" else 8
    return Instruction(instance(family.capitalize(), *held), 16, 16, run, speedups[dtype], size)


def _held(dtype: DType, b_dtype: DType | None) -> list[Alias]:
    return [element(it) for it in dict.fromkeys([dtype, b_dtype or dtype])]


def has_mfma(device: DeviceInfo) -> bool:
    return device.matrix in ("mfma", "mfma_tf32")


def mfma(device: DeviceInfo, dtype: DType, size: int, b_dtype: DType | None = None) -> Instruction:
    """The one with `size` rows and columns."""
    if dtype.size == 1:
        run = 8 if device.matrix == "mfma_tf32" or device.arch == "gfx950" else 4
    elif dtype.size == 2:
        run = 8 if device.arch == "gfx950" else 4
    else:
        run = 2 if dtype is DType.TF32 and device.matrix == "mfma_tf32" else 1
    k = run * device.warp_size // size
    speedup = matrix_speedups(device.arch, device.matrix)[dtype] * device.fma_per_clock / lanes_per_clock(device)
    speedup *= 1 if size == M else _LARGE_MFMA_SHARE
    held, *other = _held(dtype, b_dtype)
    return Instruction(instance("Mfma", held, size, k, *other), size, k, run, speedup, dtype.size, size)


def required(device: DeviceInfo, dtype: DType, b_dtype: DType | None = None) -> Instruction:
    """For a template that has said that it serves the problem."""
    found = instruction(device, dtype, b_dtype)
    assert found is not None
    return found
