"""The op: how well each pixel of a left image matches the pixels further left in the right one."""

from pathlib import Path
from typing import Any, Literal, Self

from hiptune.plugin import Extent, Op, Operand, invalid, read_shape


class CostVolume(Op):
    """`out[n,d,y,x] = Σ left[n,c,y,x]·right[n,c,y,x-d]` over `c`, or 0 where `x < d`. `shape` is `NxCxHxW`."""

    reference_file = Path(__file__).with_name("cost_volume_reference.hip")

    op: Literal["cost_volume"] = "cost_volume"
    n: Extent = 1
    c: Extent
    height: Extent
    width: Extent
    disparities: Extent

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        return dict(zip(("n", "c", "height", "width"), read_shape(shape, {4}, "NxCxHxW"), strict=True))

    def settled(self) -> Self:
        if self.disparities > self.width:
            raise invalid("disparities", f"{self.disparities} is more than the width, {self.width}")
        return self

    @property
    def inputs(self) -> tuple[Operand, ...]:
        shape = (self.n, self.c, self.height, self.width)
        return self.operand("left", shape), self.operand("right", shape)

    @property
    def output(self) -> Operand:
        return self.operand("out", (self.n, self.disparities, self.height, self.width))

    @property
    def terms(self) -> int:
        return self.c

    @property
    def flops(self) -> int:
        return 2 * self.terms * self.output.count

    @property
    def reference_constants(self) -> dict[str, int]:
        return {"CHANNELS": self.c}
