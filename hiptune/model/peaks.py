"""The peak rates of matrix units, as their vendors publish them: dense, and for halves summed in fp32."""

from hiptune.model.dtype import BYTE_FAMILIES, HALF_TYPES, DType

# As multiples of a compute unit's fp32 multiply-adds. 0: there is no such instruction.
_COLUMNS = (HALF_TYPES, [DType.TF32], [DType.FP32], [DType.FP64], *BYTE_FAMILIES)  # the last are fp8, fnuz and int8
PUBLISHED: dict[str, tuple[float, ...]] = {
    "sm_80": (16, 8, 0, 1, 0, 0, 32),
    "sm_90": (16, 8, 0, 1, 32, 0, 32),
    "gfx90a": (8, 2, 2, 2, 0, 0, 8),
    "gfx942": (8, 4, 1, 1, 0, 16, 16),
    "gfx950": (16, 1, 1, 0.5, 32, 0, 32),
    "gfx1100": (2, 0, 0, 0, 0, 0, 2),
    "gfx1201": (4, 0, 0, 0, 8, 0, 8),
}
_TYPICAL = {"mma": "sm_90", "mfma": "gfx90a", "mfma_tf32": "gfx942", "wmma11": "gfx1100", "wmma12": "gfx1201"}
_WITHOUT_FP8 = ("sm_86", "sm_87", "sm_88")


def matrix_speedups(arch: str, family: str) -> dict[DType, float]:
    """By type. An architecture that is not listed counts as a typical one of its family."""
    typical = "sm_80" if arch in _WITHOUT_FP8 else _TYPICAL.get(family, "")
    rates = PUBLISHED.get(arch if arch in PUBLISHED else typical, ())
    return {dtype: rate for dtypes, rate in zip(_COLUMNS, rates, strict=False) for dtype in dtypes if rate}
