"""Batched matrix products."""

from typing import Annotated, Any, Literal, Self

from hiptune.model.dtype import BASIC_TYPES, BYTE_FAMILIES, BYTE_TYPES, HALF_TYPES, DType
from hiptune.model.errors import invalid
from hiptune.model.plan import OUT, Fill, Operand
from hiptune.model.problem import MAX_EXTENT, PACKED, AnyCase, Epilogue, Extent, Stride, one_of, read_shape
from hiptune.model.record import later_field

SCALE_BLOCK = 128  # values along k, and columns of b, that share a `block` scale

InputType = Annotated[DType, *one_of(*BASIC_TYPES, *BYTE_TYPES)]
ResultType = Annotated[DType, *one_of(*BASIC_TYPES, DType.INT32)]


class Gemm(Epilogue):
    """`a[m,k] · b[k,n]`, row-major. `trans_b` says that `b` lies in memory as `[n,k]`; likewise `trans_a`.

    8-bit operands stand for their values times their scales. With `gated`, `b` has `2n` columns, and the activation
    of the first `n` multiplies the last `n`.
    """

    op: Literal["gemm"] = "gemm"
    dtype: InputType = DType.FP32
    m: Extent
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
    b_dtype: InputType | None = later_field(None)
    out_dtype: ResultType | None = later_field(None)
    a_scale: Annotated[Literal["none", "tensor", "row", "block"], AnyCase] = later_field("none")
    b_scale: Annotated[Literal["none", "tensor", "column", "block"], AnyCase] = later_field("none")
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
        trans_a, lda, stride_a = self._storage("a", self.m, self.k, self.trans_a)
        trans_b, ldb, stride_b = self._storage("b", self.k, self.b_columns, self.trans_b)
        _, ldc, stride_c = self._storage("c", self.m, self.n, False)
        problem = self._with(
            trans_a=trans_a, lda=lda, stride_a=stride_a,
            trans_b=trans_b, ldb=ldb, stride_b=stride_b,
            ldc=ldc, stride_c=stride_c,
            b_dtype=None if self.b_dtype is self.dtype else self.b_dtype,
            out_dtype=None if self.out_dtype is self._result_types[0] else self.out_dtype,
        )  # fmt: skip
        if self.batch > 1 and problem.output.overlaps_itself:
            raise invalid("stride_c", f"{stride_c} makes the {self.m}x{self.n} outputs of the batch overlap")
        return problem

    def _check_types(self) -> None:
        family = next((family for family in BYTE_FAMILIES if self.dtype in family), (self.dtype,))
        for field, allowed in (("b_dtype", family), ("out_dtype", self._result_types)):
            if (given := getattr(self, field)) not in (None, *allowed):
                scaled = " and scales" if given is DType.INT32 and self.is_scaled else ""
                raise invalid(field, f"with dtype {self.dtype}{scaled} it must be {' or '.join(allowed)}, got {given}")
        if self.is_scaled and self.dtype not in BYTE_TYPES:
            field = "b_scale" if self.a_scale == "none" else "a_scale"
            raise invalid(field, f"must be none with dtype {self.dtype}; scales need one of {', '.join(BYTE_TYPES)}")
        if self.fast_accumulation and not self.dtype.is_fp8:
            raise invalid("fast_accumulation", f"must be false with dtype {self.dtype}; it applies only to fp8")
        fused = [*self.epilogue_fields, *["gated"] * self.gated]
        if fused and self.output.dtype is DType.INT32:
            raise invalid(fused[0], "an int32 result takes no epilogue; set out_dtype to bf16, fp16 or fp32")
        if self.gated and self.b_scale == "block" and self.n % SCALE_BLOCK:
            raise invalid("n", f"must be a multiple of {SCALE_BLOCK} with gated and a block b_scale, got {self.n}")
        if self.b_columns > MAX_EXTENT:
            raise invalid("n", f"must be at most {MAX_EXTENT // 2} with gated, got {self.n}")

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
        b_strides = (1, self.ldb) if self.trans_b else (self.ldb, 1)
        b_shape = (self.batch, self.k, self.b_columns)
        a = self._operand("a", (self.batch, self.m, self.k), (self.stride_a, *a_strides))
        b = Operand(name="b", dtype=self.b_dtype or self.dtype, shape=b_shape, strides=(self.stride_b, *b_strides))
        depth_blocks, column_blocks = (-(-extent // SCALE_BLOCK) for extent in b_shape[1:])
        a_shapes = {"tensor": (1, 1), "row": (self.m, 1), "block": (self.m, depth_blocks)}
        b_shapes = {"tensor": (1, 1), "column": (1, self.b_columns), "block": (depth_blocks, column_blocks)}
        sides = ((a, a_shapes.get(self.a_scale), False), (b, b_shapes.get(self.b_scale), self.trans_b))
        scales = (_scales(operand, *shape, transposed) for operand, shape, transposed in sides if shape)
        return (a, b, *scales, *self._epilogue_inputs(self.b_columns))

    @property
    def output(self) -> Operand:
        dtype, shape = self.out_dtype or self._result_types[0], (self.batch, self.m, self.n)
        return Operand(name=OUT, dtype=dtype, shape=shape, strides=(self.stride_c, self.ldc, 1))

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.b_columns * self.k


def _scales(scaled: Operand, rows: int, columns: int, transposed: bool) -> Operand:
    """A packed matrix of scales for each matrix of the operand. A batch that shares the one shares the other."""
    strides = (rows * columns if scaled.strides[0] else 0, *((1, rows) if transposed else (columns, 1)))
    shape, fill = (scaled.shape[0], rows, columns), Fill(rule="scales")
    scales = Operand(name=f"{scaled.name}_scale", dtype=DType.FP32, shape=shape, strides=strides, fill=fill)
    # A model often keeps a tensor's scale as one element of a vector.
    return scales.model_copy(update={"alignment": scales.dtype.size}) if scales.span == 1 else scales
