"""Element types."""

from enum import StrEnum


class DType(StrEnum):
    FP64 = "fp64"
    FP32 = "fp32"
    TF32 = "tf32"
    FP16 = "fp16"
    BF16 = "bf16"

    @classmethod
    def _missing_(cls, value: object) -> "DType | None":
        name = str(value).lower().removeprefix("torch.")
        return cls.__members__.get(_ALIASES.get(name, name).upper())

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2}[self]

    @property
    def accumulator(self) -> "DType":
        return DType.FP64 if self is DType.FP64 else DType.FP32


_ALIASES = {
    "float64": "fp64", "f64": "fp64", "double": "fp64",
    "float32": "fp32", "f32": "fp32", "float": "fp32", "single": "fp32",
    "tfloat32": "tf32",
    "float16": "fp16", "f16": "fp16", "half": "fp16",
    "bfloat16": "bf16", "bfp16": "bf16",
}  # fmt: skip
