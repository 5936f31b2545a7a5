"""Matrix products whose rows come in groups, each with a second matrix of its own."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from hiptune.model.dtype import DType
from hiptune.model.errors import invalid
from hiptune.model.gemm import Gemm
from hiptune.model.plan import Fill, Operand
from hiptune.model.problem import PACKED, Number, read_shape

MAX_GROUPS = 4096
WEIGHT_OPERANDS = ("b", "b_scale", "b_zero")

Groups = Annotated[int, Field(ge=1, le=MAX_GROUPS), Number]


class GroupedGemm(Gemm):
    """`a[m,k] · b[g,k,n]`, where `g` is the group of the row. `offsets[g]` is that group's last row plus one.

    The other fields are those of `gemm`. Groups may be empty, and rows after the last offset stay untouched.
    """

    op: Literal["grouped_gemm"] = "grouped_gemm"  # type: ignore[assignment]
    groups: Groups
    # Fields of `gemm` alone: there is one `a`, and one result.
    batch: ClassVar[int] = 1  # type: ignore[misc]
    stride_a: ClassVar[int] = 0  # type: ignore[misc]
    stride_c: ClassVar[int] = 0  # type: ignore[misc]

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        return dict(zip(("groups", "m", "n", "k"), read_shape(shape, {4}, "GROUPSxMxNxK"), strict=True))

    @property
    def batched(self) -> Gemm:
        """The product of every group's `b` with all the rows, of which only the group's own are wanted."""
        fields = {name: value for name, value in self if name not in ("op", "groups")}
        return Gemm.model_construct(**fields, batch=self.groups, stride_a=0, stride_c=0)

    def settled(self) -> Self:
        if (m_min := self._settled_m_min) and self.trans_a:
            raise invalid("m_min", "a range needs trans_a false")
        batched = self.batched.model_copy(update={"stride_c": PACKED, "m_min": None}).settled()
        fields = {name: getattr(batched, name) for name, _ in self if name not in ("op", "groups")}
        return self._with(**fields | {"m_min": m_min})

    @property
    def inputs(self) -> tuple[Operand, ...]:
        factors = [it for it in self.batched.inputs if it.role == "input"]
        fill = Fill(rule="offsets", high=self.m)
        offsets = Operand(name="offsets", dtype=DType.INT32, shape=(self.groups,), strides=(1,), alignment=4, fill=fill)
        per_group = {"shape": (self.groups, self.b_columns), "strides": (self.b_columns, 1)}
        return (
            *(it if it.name in WEIGHT_OPERANDS else _without_batch(it) for it in factors),
            offsets,
            *(it.model_copy(update=per_group) if it.role == "bias" else it for it in self._epilogue_inputs(1)),
        )

    @property
    def output(self) -> Operand:
        return _without_batch(self.batched.output)

    @property
    def traffic_bytes(self) -> int:
        """It counts the weights of as many groups as get a row, if each row picks its group at random."""
        weights = sum(it.traffic_bytes for it in self.inputs if it.name in WEIGHT_OPERANDS and it.strides[0])
        return super().traffic_bytes - int(weights * (1 - 1 / self.groups) ** self.m)


def _without_batch(operand: Operand) -> Operand:
    fields = {"shape": operand.shape[1:], "strides": operand.strides[1:], "m_axis": operand.m_axis and 0}
    return operand.model_copy(update=fields)
