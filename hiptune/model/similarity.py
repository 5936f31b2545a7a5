"""How alike two problems of one op are, as a guide to whether one's best config suits the other.

Fields are told apart by their values, so an op from another package needs no code here.
"""

from dataclasses import dataclass
from math import log2
from typing import Any

from hiptune.model.conv import Conv, Windowed
from hiptune.model.gemm import Gemm
from hiptune.model.moe import Moe
from hiptune.model.problem import PACKED, Epilogue, Problem, Tokens

# Distances, where doubling one of a layer's own extents counts 1.
_OTHER_KIND = 32.0
_OTHER_EXTENT = 2.0  # on top of the ratio: however close its extents, it is another layer
_BATCH_DOUBLING = 0.2
_OTHER_DETAIL = 0.05


@dataclass(frozen=True)
class Profile:
    """A problem's fields, by what a difference in them means for a kernel."""

    kind: dict[str, Any]  # another access pattern
    extents: dict[str, tuple[float, ...]]  # as logarithms
    batches: frozenset[str]  # the extents that vary between calls of one layer
    details: dict[str, Any]  # hardly anything

    @classmethod
    def of(cls, problem: Problem) -> "Profile":
        kind: dict[str, Any] = {}
        extents: dict[str, tuple[float, ...]] = {}
        # A stride follows the extents, so only whether it leaves gaps or broadcasts counts.
        details: dict[str, Any] = {"strided": [it.name for it in problem.operands if it.span != it.count]}
        fields, (patterns, minor) = type(problem).model_fields, _exceptions(problem)
        for name, value in problem.model_dump(mode="json", exclude={"op", "dtype"}).items():
            if name not in fields or fields[name].default == PACKED:
                continue
            numbers = value if isinstance(value, list) else [value]
            if name in minor or isinstance(value, float):
                details[name] = value
            elif name not in patterns and all(type(number) is int for number in numbers):
                extents[name] = tuple(log2(max(number, 0.5)) for number in numbers)
            else:
                kind[name] = value
        kind["ranks"] = {name: len(logs) for name, logs in extents.items()}
        if isinstance(problem, Windowed):
            kind["groups"] = "one" if problem.groups == 1 else "depthwise" if problem.groups == problem.c else "some"
        return cls(kind, extents, _batches(problem, list(extents)), details)

    @property
    def size(self) -> float:
        return sum(map(sum, self.extents.values()))

    def distance(self, other: "Profile") -> float:
        total = _OTHER_KIND * _differences(self.kind, other.kind)
        total += _OTHER_DETAIL * _differences(self.details, other.details)
        for name, logs in self.extents.items():
            pairs = zip(logs, other.extents.get(name, ()), strict=False)  # a rank that differs is another kind
            doublings = sum(abs(ours - theirs) for ours, theirs in pairs)
            if name in self.batches:
                total += _BATCH_DOUBLING * doublings
            elif doublings:
                total += _OTHER_EXTENT + doublings
        return total


def _exceptions(problem: Problem) -> tuple[set[str], set[str]]:
    """The whole numbers that are not extents but set the access pattern, and the fields that matter little."""
    patterns, minor = set(), set()
    if isinstance(problem, Tokens):
        minor.add("m_min")
    if isinstance(problem, Epilogue):
        minor |= {"bias", "activation", "constant_weights"}
    if isinstance(problem, Moe):
        patterns.add("group_size")
        minor |= {"activation", "constant_weights"}
    if isinstance(problem, Gemm):
        patterns.add("group_size")
        minor |= {"out_dtype", "fast_accumulation"}
        # These scales wait for the epilogue. The others change the main loop, as narrower weights do.
        minor |= {name for name in ("a_scale", "b_scale") if getattr(problem, name) in ("tensor", "row", "column")}
        if problem.dtype.is_fp8:
            minor.add("b_dtype")
    if isinstance(problem, Windowed):
        patterns |= {"filter", "stride", "dilation"}
        minor |= {"pad", "pad_end"}
    if isinstance(problem, Conv):
        minor.add("mode")
    return patterns, minor


def _batches(problem: Problem, extents: list[str]) -> frozenset[str]:
    if isinstance(problem, Gemm):  # with `trans_a` it is a weight gradient, which sums over the tokens
        return frozenset({"batch", "k" if problem.trans_a else "m"})
    return frozenset(["batch"] if "batch" in extents else extents[:1])


def _differences(ours: dict[str, Any], theirs: dict[str, Any]) -> int:
    return sum(ours.get(name) != theirs.get(name) for name in ours.keys() | theirs.keys())
