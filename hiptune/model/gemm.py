"""Batched matrix products."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from hiptune.model.dtype import BASIC_TYPES, BYTE_FAMILIES, BYTE_TYPES, HALF_TYPES, WEIGHT_TYPES, DType
from hiptune.model.errors import invalid
from hiptune.model.plan import OUT, Fill, Operand
from hiptune.model.problem import (
    MAX_EXTENT,
    PACKED,
    AnyCase,
    Epilogue,
    Extent,
    Number,
    Stride,
    Tokens,
    one_of,
    read_shape,
)
from hiptune.model.record import later_field

SCALE_BLOCK = 128  # values along k, and columns of b, that share a `block` scale
GROUP_SIZES = (16, 32, 64, 128, 256)
_ZERO_POINTS = {DType.INT4: (DType.UINT8, 0, 15), DType.INT8: (DType.INT8, -128, 127)}  # their type and range

InputType = Annotated[DType, *one_of(*BASIC_TYPES, *BYTE_TYPES)]
WeightType = Annotated[DType, *one_of(*BASIC_TYPES, *WEIGHT_TYPES)]
ResultType = Annotated[DType, *one_of(*BASIC_TYPES, DType.INT32)]


class Gemm(Tokens, Epilogue):
    """`a[m,k] · b[k,n]`, row-major. `trans_b` says that `b` lies in memory as `[n,k]`; likewise `trans_a`.

    Quantized operands stand for their values, less any zero points, times their scales. With `gated`, `b` has `2n`
    columns, and the activation of the first `n` multiplies the last `n`.
    """

    op: Literal["gemm"] = "gemm"
    dtype: InputType = DType.FP32
    n: Extent
    k: Extent
    batch: Extent = 1
    trans_a: bool = False
    trans_b: bool = False
    lda: Stride = PACKED
    ldb: Stride = PACKED
    ldc: Stride = PACKED
    stride_a: Stride = PACKED
    stride_b: Stride = PACKED
    stride_c: Stride = PACKED
    b_dtype: WeightType | None = later_field(None)
    out_dtype: ResultType | None = later_field(None)
    a_scale: Annotated[Literal["none", "tensor", "row", "block"], AnyCase] = later_field("none")
    b_scale: Annotated[Literal["none", "tensor", "column", "block", "group"], AnyCase] = later_field("none")
    group_size: Annotated[int, Number] | None = later_field(None)
    b_zero: bool = later_field(False)
    fast_accumulation: bool = later_field(False)
    gated: bool = later_field(False)
    constant_weights: bool = later_field(False)

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        extents = read_shape(shape, {3, 4}, "MxNxK or BxMxNxK")
        return dict(zip(("k", "n", "m", "batch"), reversed(extents), strict=False))

    @property
    def b_columns(self) -> int:
        return 2 * self.n if self.gated else self.n

    @property
    def is_scaled(self) -> bool:
        return (self.a_scale, self.b_scale) != ("none", "none")

    @property
    def is_weight_only(self) -> bool:
        """Whether only `b` is quantized."""
        return self.dtype in HALF_TYPES and self.b_dtype in WEIGHT_TYPES

    @property
    def scale_depth(self) -> int:
        """Values along k that share a scale, where scales change along k."""
        return self._usual_scale_depth if self.group_size is None else self.group_size

    @property
    def _usual_scale_depth(self) -> int:
        return 32 if self.b_dtype is DType.MXFP4 else SCALE_BLOCK

    @property
    def _per_element(self) -> int:
        """Values of `b` in each of its stored elements."""
        return 2 if self.b_dtype and self.b_dtype.bits == 4 else 1

    @property
    def extensions(self) -> frozenset[str]:
        return super().extensions | {"weight_only"} if self.is_weight_only else super().extensions

    @property
    def constant_operands(self) -> tuple[str, ...]:
        names = (it.name for it in self.inputs if it.name in ("b", "b_scale", "b_zero"))
        return tuple(names) if self.constant_weights else ()

    @property
    def promotes(self) -> bool:
        """Whether sums must leave a matrix unit's narrow fp8 accumulator at least every `SCALE_BLOCK` terms."""
        return self.dtype.is_fp8 and not self.fast_accumulation

    @property
    def _result_types(self) -> tuple[DType, ...]:
        """The default first."""
        if self.dtype in BYTE_TYPES:
            return (*[DType.INT32] * (self.dtype is DType.INT8 and not self.is_scaled), *HALF_TYPES[::-1], DType.FP32)
        return (self.dtype, DType.FP32) if self.dtype in HALF_TYPES else (self.dtype,)

    def settled(self) -> Self:
        self._check_types()
        self._check_scales()
        if (m_min := self._settled_m_min) and (self.batch > 1 or self.trans_a):
            raise invalid("m_min", f"a range needs {'batch 1' if self.batch > 1 else 'trans_a false'}")
        trans_a, lda, stride_a = self._storage("a", self.m, self.k, self.trans_a)
        trans_b, ldb, stride_b = self._storage("b", self.k // self._per_element, self.b_columns, self.trans_b)
        _, ldc, stride_c = self._storage("c", self.m, self.n, False)
        problem = self._with(
            trans_a=trans_a, lda=lda, stride_a=stride_a,
            trans_b=trans_b, ldb=ldb, stride_b=stride_b,
            ldc=ldc, stride_c=stride_c, m_min=m_min,
            b_dtype=None if self.b_dtype is self.dtype else self.b_dtype,
            out_dtype=None if self.out_dtype is self._result_types[0] else self.out_dtype,
            group_size=None if self.group_size == self._usual_scale_depth else self.group_size,
        )  # fmt: skip
        if self.batch > 1 and problem.output.overlaps_itself:
            raise invalid("stride_c", f"{stride_c} makes the {self.m}x{self.n} outputs of the batch overlap")
        return problem

    def _check_types(self) -> None:
        family = next((family for family in BYTE_FAMILIES if self.dtype in family), (self.dtype,))
        b_types = (*family, *WEIGHT_TYPES) if self.dtype in HALF_TYPES else family
        for field, allowed in (("b_dtype", b_types), ("out_dtype", self._result_types)):
            if (given := getattr(self, field)) not in (None, *allowed):
                scaled = " and scales" if given is DType.INT32 and self.is_scaled else ""
                raise invalid(field, f"with dtype {self.dtype}{scaled} it must be {' or '.join(allowed)}, got {given}")
        if self.k % self._per_element:
            raise invalid("k", f"must be even with b_dtype {self.b_dtype}, which has two values a byte, got {self.k}")
        if self.fast_accumulation and not self.dtype.is_fp8:
            raise invalid("fast_accumulation", f"must be false with dtype {self.dtype}; it applies only to fp8")
        fused = [*self.epilogue_fields, *["gated"] * self.gated]
        if fused and self.output.dtype is DType.INT32:
            raise invalid(fused[0], "an int32 result takes no epilogue; set out_dtype to bf16, fp16 or fp32")
        if self.b_columns > MAX_EXTENT:
            raise invalid("n", f"must be at most {MAX_EXTENT // 2} with gated, got {self.n}")

    def _check_scales(self) -> None:
        if self.a_scale != "none" and self.dtype not in BYTE_TYPES:
            raise invalid("a_scale", f"must be none with dtype {self.dtype}; it needs one of {', '.join(BYTE_TYPES)}")
        if self.b_scale != "none" and self.b_dtype not in WEIGHT_TYPES and self.dtype not in BYTE_TYPES:
            raise invalid("b_scale", f"must be none unless b has one of the types {', '.join(WEIGHT_TYPES)}")
        if self.gated and self.b_scale == "block" and self.n % SCALE_BLOCK:
            raise invalid("n", f"must be a multiple of {SCALE_BLOCK} with gated and a block b_scale, got {self.n}")
        if self.b_zero and not (self.is_weight_only and self.b_dtype in _ZERO_POINTS and self.b_scale != "none"):
            raise invalid("b_zero", "needs dtype fp16 or bf16, b_dtype int4 or int8, and a b_scale")
        if self.b_scale == "group":
            self._check_groups()
        elif self.b_dtype is DType.MXFP4:
            raise invalid("b_scale", f"must be group with b_dtype mxfp4, got {self.b_scale}")
        elif self.scale_depth != SCALE_BLOCK:
            raise invalid("group_size", f"needs b_scale group, got {self.b_scale}")

    def _check_groups(self) -> None:
        if not self.is_weight_only:
            raise invalid("b_scale", f"group needs dtype fp16 or bf16; {self.dtype} takes tensor, column or block")
        if self.scale_depth not in GROUP_SIZES or self.k % self.scale_depth:
            wanted = f"must be a power of two from {GROUP_SIZES[0]} to {GROUP_SIZES[-1]} that divides k ({self.k})"
            raise invalid("group_size", f"{wanted}, got {self.scale_depth}")

    def _storage(self, matrix: str, rows: int, columns: int, transposed: bool) -> tuple[bool, int, int]:
        """The settled transpose flag, leading dimension and batch stride of one matrix."""
        lines, length = (columns, rows) if transposed else (rows, columns)
        leading, batch_stride = getattr(self, f"ld{matrix}"), getattr(self, f"stride_{matrix}")
        if leading == PACKED or lines == 1:
            leading = length
        if leading < length:
            raise invalid(f"ld{matrix}", f"{leading} is less than the {length} elements of a stored row")
        if batch_stride == PACKED or self.batch == 1:
            batch_stride = lines * leading
        if transposed and (lines == 1 or leading == 1):  # a dense vector lies the same either way
            return False, columns, batch_stride
        return transposed, leading, batch_stride

    @property
    def inputs(self) -> tuple[Operand, ...]:
        a_strides = (1, self.lda) if self.trans_a else (self.lda, 1)
        a = self._operand("a", (self.batch, self.m, self.k), (self.stride_a, *a_strides))
        b = Operand(
            name="b",
            dtype=self.b_dtype or self.dtype,
            shape=(self.batch, self.k // self._per_element, self.b_columns),
            strides=(self.stride_b, *((1, self.ldb) if self.trans_b else (self.ldb, 1))),
            packed_axis=1 if self._per_element > 1 else None,
        )
        return (self._by_token(a, 1), b, *self._scale_inputs(a, b), *self._epilogue_inputs(self.b_columns))

    def _scale_inputs(self, a: Operand, b: Operand) -> Iterator[Operand]:
        depth, columns = -(-self.k // self.scale_depth), self.b_columns
        if self.a_scale != "none":
            shape = {"tensor": (1, 1), "row": (self.m, 1), "block": (self.m, depth)}[self.a_scale]
            scales = _scales(a, DType.FP32, *shape, transposed=False)
            yield scales if self.a_scale == "tensor" else self._by_token(scales, 1)
        if self.b_scale == "none":
            return
        blocks = (depth, -(-columns // SCALE_BLOCK))
        shape = {"tensor": (1, 1), "column": (1, columns), "block": blocks, "group": (depth, columns)}[self.b_scale]
        dtype = DType.FP32 if self.b_scale != "group" else DType.E8M0 if b.dtype is DType.MXFP4 else self.dtype
        yield (scales := _scales(b, dtype, *shape, self.trans_b))
        if self.b_zero:
            dtype, low, high = _ZERO_POINTS[b.dtype]
            fill = Fill(rule="zero_points", low=low, high=high)
            yield scales.model_copy(update={"name": "b_zero", "dtype": dtype, "fill": fill})

    @property
    def output(self) -> Operand:
        dtype, shape = self.out_dtype or self._result_types[0], (self.batch, self.m, self.n)
        return self._by_token(Operand(name=OUT, dtype=dtype, shape=shape, strides=(self.stride_c, self.ldc, 1)), 1)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.b_columns * self.k


def _scales(scaled: Operand, dtype: DType, rows: int, columns: int, transposed: bool) -> Operand:
    """A packed matrix of scales for each matrix of the operand. A batch that shares the one shares the other."""
    strides = (rows * columns if scaled.strides[0] else 0, *((1, rows) if transposed else (columns, 1)))
    shape, fill = (scaled.shape[0], rows, columns), Fill(rule="scales")
    scales = Operand(name=f"{scaled.name}_scale", dtype=dtype, shape=shape, strides=strides, fill=fill)
    # A model often keeps a tensor's scale as one element of a vector.
    return scales.model_copy(update={"alignment": scales.dtype.size}) if scales.span == 1 else scales
