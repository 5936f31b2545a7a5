"""The peak rates of matrix units, as their vendors publish them: dense, and for halves summed in fp32."""

from hiptune.model.dtype import DType

# As multiples of a compute unit's fp32 multiply-adds. 0: there is no such instruction.
_COLUMNS = (DType.FP16, DType.BF16, DType.TF32, DType.FP32, DType.FP64)
PUBLISHED: dict[str, tuple[float, ...]] = {
    "sm_80": (16, 16, 8, 0, 1),
    "sm_90": (16, 16, 8, 0, 1),
    "gfx90a": (8, 8, 2, 2, 2),
    "gfx942": (8, 8, 4, 1, 1),
    "gfx950": (16, 16, 1, 1, 0.5),
    "gfx1100": (2, 2, 0, 0, 0),
    "gfx1201": (4, 4, 0, 0, 0),
}
_TYPICAL = {"mma": "sm_80", "mfma": "gfx90a", "mfma_tf32": "gfx942", "wmma11": "gfx1100", "wmma12": "gfx1201"}


def matrix_speedups(arch: str, family: str) -> dict[DType, float]:
    """By type. An architecture that is not listed counts as a typical one of its family."""
    rates = PUBLISHED.get(arch if arch in PUBLISHED else _TYPICAL.get(family, ""), ())
    return {dtype: rate for dtype, rate in zip(_COLUMNS, rates, strict=False) if rate}
