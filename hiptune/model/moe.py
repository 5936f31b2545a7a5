"""A mixture-of-experts layer."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from hiptune.model.dtype import HALF_TYPES, WEIGHT_TYPES, DType
from hiptune.model.errors import invalid
from hiptune.model.gemm import GROUP_SIZES, SCALE_BLOCK
from hiptune.model.grouped_gemm import WEIGHT_OPERANDS, GroupedGemm, Groups
from hiptune.model.plan import OUT, Fill, Operand, packed_strides
from hiptune.model.problem import MAX_EXTENT, Activation, AnyCase, Extent, Number, Tokens, one_of, read_shape
from hiptune.model.record import later_field

MAX_TOP_K = 64
_TOKEN_TYPES = (DType.FP32, *HALF_TYPES)
_WEIGHT_FIELDS = ("b_dtype", "b_scale", "group_size", "b_zero")


class Moe(Tokens):
    """`out[t] = Σⱼ routing[t,j] · down[e] · gate(up[e] · x[t])`, where `e` is `indices[t,j]`.

    `gate` multiplies the activation of the first `width` values with the last `width`. An index that is no expert's
    adds nothing. The weights lie as a `Linear` layer's do, and are quantized as `b` is in `gemm`.
    """

    op: Literal["moe"] = "moe"
    dtype: Annotated[DType, *one_of(*_TOKEN_TYPES)] = DType.FP32
    hidden: Extent
    width: Annotated[int, Field(ge=1, le=MAX_EXTENT // 2), Number]
    experts: Groups
    top_k: Annotated[int, Field(ge=1, le=MAX_TOP_K), Number]
    activation: Annotated[Activation, AnyCase] = "silu"
    b_dtype: Annotated[DType, *one_of(*_TOKEN_TYPES, *WEIGHT_TYPES)] | None = later_field(None)
    b_scale: Annotated[Literal["none", "tensor", "column", "block", "group"], AnyCase] = later_field("none")
    group_size: Annotated[int, Number] | None = later_field(None)
    b_zero: bool = later_field(False)
    constant_weights: bool = later_field(False)

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        extents = read_shape(shape, {5}, "MxHIDDENxWIDTHxEXPERTSxTOP_K")
        return dict(zip(("m", "hidden", "width", "experts", "top_k"), extents, strict=True))

    @property
    def pairs(self) -> int:
        """Of a token and one of its experts."""
        return self.m * self.top_k

    @property
    def products(self) -> dict[str, GroupedGemm]:
        """Those of `up` and `down`, with a row for each pair."""
        shared = {name: getattr(self, name) for name in ("dtype", *_WEIGHT_FIELDS)}
        shared |= {"m": self.pairs, "m_min": self.m_min and self.m_min * self.top_k}
        shared |= {"groups": self.experts, "trans_b": True}
        up = GroupedGemm(**shared, n=self.width, k=self.hidden, gated=True, activation=self.activation)
        return {"up": up.settled(), "down": GroupedGemm(**shared, n=self.hidden, k=self.width).settled()}

    def settled(self) -> Self:
        m_min = self._settled_m_min
        if self.pairs > MAX_EXTENT:
            raise invalid("m", f"must be at most {MAX_EXTENT // self.top_k} with top_k {self.top_k}, got {self.m}")
        if self.dtype in HALF_TYPES and self.b_dtype in WEIGHT_TYPES:
            self._check_extents(self.b_dtype)
        up = self.products["up"]
        return self._with(m_min=m_min, b_dtype=up.b_dtype, group_size=up.group_size)

    def _check_extents(self, b_dtype: DType) -> None:
        """The products would refuse the same, but in the names of their own fields."""
        size = self.group_size or (32 if b_dtype is DType.MXFP4 else SCALE_BLOCK)
        if self.b_scale == "group" and (size not in GROUP_SIZES or self.hidden % size or self.width % size):
            powers = f"a power of two from {GROUP_SIZES[0]} to {GROUP_SIZES[-1]}"
            extents = f"hidden ({self.hidden}) and width ({self.width})"
            raise invalid("group_size", f"must be {powers} that divides {extents}, got {size}")
        if self.b_scale == "block" and self.width % SCALE_BLOCK:
            raise invalid("width", f"must be a multiple of {SCALE_BLOCK} with a block b_scale, got {self.width}")
        for name, extent in (("hidden", self.hidden), ("width", self.width)):
            if b_dtype.bits == 4 and extent % 2:
                raise invalid(name, f"must be even with b_dtype {b_dtype}, which has two values a byte, got {extent}")

    @property
    def weights(self) -> tuple[Operand, ...]:
        named = {side: {it.name: it for it in product.inputs} for side, product in self.products.items()}
        present = (name for name in WEIGHT_OPERANDS if name in named["up"])
        return tuple(_as_linear(named[side][name], side) for name in present for side in named)

    @property
    def inputs(self) -> tuple[Operand, ...]:
        shape, strides = (self.m, self.top_k), (self.top_k, 1)
        routing = self._by_token(
            Operand(name="routing", dtype=DType.FP32, shape=shape, strides=strides, alignment=4), 0
        )
        fill = Fill(rule="choices", high=self.experts - 1)
        indices = routing.model_copy(update={"name": "indices", "dtype": DType.INT32, "fill": fill})
        return (self.output.model_copy(update={"name": "x"}), indices, routing, *self.weights)

    @property
    def output(self) -> Operand:
        return self._by_token(self._operand(OUT, (self.m, self.hidden), (self.hidden, 1)), 0)

    @property
    def constant_operands(self) -> tuple[str, ...]:
        return tuple(it.name for it in self.weights) if self.constant_weights else ()

    @property
    def flops(self) -> int:
        return 6 * self.pairs * self.hidden * self.width

    @property
    def chosen_experts(self) -> float:
        """How many get a token, if each token picks different ones at random."""
        return self.experts * (1 - max(0, 1 - self.top_k / self.experts) ** self.m)

    @property
    def traffic_bytes(self) -> int:
        """It counts only the weights of the chosen experts."""
        weights = sum(it.traffic_bytes for it in self.weights)
        return super().traffic_bytes - int(weights * (1 - self.chosen_experts / self.experts))


def _as_linear(operand: Operand, side: str) -> Operand:
    """A product's `b`, or its scales or zero points, with the input axis last."""
    experts, depth, columns = operand.shape
    shape = (experts, columns, depth)
    fields = {"shape": shape, "strides": packed_strides(shape), "packed_axis": operand.packed_axis and 2}
    return operand.model_copy(update={"name": side + operand.name.removeprefix("b"), **fields})
