"""Element types."""

from enum import StrEnum
from typing import Self


class DType(StrEnum):
    """Each has a name, its bits, and the type that NumPy and PyTorch hold it in."""

    bits: int
    array_type: str

    FP64 = "fp64", 64, "float64"
    FP32 = "fp32", 32, "float32"
    TF32 = "tf32", 32, "float32"
    FP16 = "fp16", 16, "float16"
    BF16 = "bf16", 16, "bfloat16"
    FP8_E4M3 = "fp8_e4m3", 8, "float8_e4m3fn"
    FP8_E5M2 = "fp8_e5m2", 8, "float8_e5m2"
    FP8_E4M3FNUZ = "fp8_e4m3fnuz", 8, "float8_e4m3fnuz"
    FP8_E5M2FNUZ = "fp8_e5m2fnuz", 8, "float8_e5m2fnuz"
    INT32 = "int32", 32, "int32"
    INT8 = "int8", 8, "int8"
    UINT8 = "uint8", 8, "uint8"
    INT4 = "int4", 4, "uint8"  # from 0 to 15, before its zero point is taken off
    MXFP4 = "mxfp4", 4, "uint8"  # a float with two bits of exponent
    E8M0 = "e8m0", 8, "uint8"  # the scale of mxfp4: e means 2^(e - 127)

    def __new__(cls, name: str, bits: int = 0, array_type: str = "") -> Self:
        member = str.__new__(cls, name)
        member._value_, member.bits, member.array_type = name, bits, array_type
        return member

    @classmethod
    def _missing_(cls, value: object) -> "DType | None":
        name = str(value).lower().removeprefix("torch.")
        return next((it for it in cls if _ALIASES.get(name, name) in (it.value, it.array_type)), None)

    @property
    def size(self) -> int:
        """Bytes of one element in memory. That of a 4-bit type is a byte, which holds two values."""
        return max(self.bits // 8, 1)

    @property
    def is_integer(self) -> bool:
        return "int" in self.value

    @property
    def is_fp8(self) -> bool:
        return self.value.startswith("fp8")

    @property
    def accumulator(self) -> "DType":
        """The type in which a result of this type is summed."""
        return self if self in (DType.FP64, DType.INT32) else DType.FP32


BASIC_TYPES = (DType.FP64, DType.FP32, DType.TF32, DType.FP16, DType.BF16)  # which every template serves
HALF_TYPES = (DType.FP16, DType.BF16)
# The 8-bit types in the families that can be multiplied with each other.
BYTE_FAMILIES = ((DType.FP8_E4M3, DType.FP8_E5M2), (DType.FP8_E4M3FNUZ, DType.FP8_E5M2FNUZ), (DType.INT8,))
BYTE_TYPES = tuple(dtype for family in BYTE_FAMILIES for dtype in family)
WEIGHT_TYPES = (*BYTE_TYPES, DType.INT4, DType.MXFP4)  # which can be multiplied with a half type

_ALIASES = {
    "f64": "fp64", "double": "fp64",
    "f32": "fp32", "float": "fp32", "single": "fp32",
    "tfloat32": "tf32",
    "f16": "fp16", "half": "fp16",
    "bfp16": "bf16",
    "fp8": "fp8_e4m3", "i8": "int8", "i32": "int32",
}  # fmt: skip
