"""The batched tensor transform."""

from typing import Any, Literal, Self

from hiptune.model.dtype import DType
from hiptune.model.plan import OUT, Operand, packed_strides
from hiptune.model.problem import BasicType, Extent, Problem, read_shape


class Transform(Problem):
    """`out[f,p,q,r] = Σ t[f,i,j,l]·c[i,p]·c[j,q]·c[l,r]`."""

    op: Literal["transform"] = "transform"
    dtype: BasicType = DType.FP64
    k: Extent
    batch: Extent = 1

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        return dict(zip(("batch", "k"), read_shape(shape, {2}, "BxK"), strict=True))

    def settled(self) -> Self:
        return self

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return (self.output.model_copy(update={"name": "t"}), self._operand("c", (self.k, self.k), (self.k, 1)))

    @property
    def output(self) -> Operand:
        shape = (self.batch, self.k, self.k, self.k)
        return self._operand(OUT, shape, packed_strides(shape))

    @property
    def flops(self) -> int:
        return 6 * self.batch * self.k**4
