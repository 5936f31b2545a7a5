"""A convolution as a three-dimensional forward pass, for kernels that walk the image themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from hiptune.kernels.planning.geometry import ceil_div, widest_vector
from hiptune.kernels.source import Constant, element
from hiptune.model.conv import Conv
from hiptune.model.plan import Operand

_FEW_RESULTS = 16  # output channels of a group


def _in_3d(values: Sequence[int], filler: int) -> tuple[int, ...]:
    return (filler, filler, *values)[-3:]


@dataclass(frozen=True)
class Sliding:
    """Extents are (d, h, w). Strides are (n, c, d, h, w) for images and (group, k, c, d, h, w) for weights.

    Tap `t` of output `o` reads the pixel `(o·stride + t·dilation - phase) / spread - pad`, if that is a whole number.
    Only a strided data gradient has a `spread` above 1, and then a `phase`.
    """

    source: Operand
    weights: Operand
    images: int
    groups: int
    group_c: int
    group_k: int
    input: tuple[int, ...]
    output: tuple[int, ...]
    taps: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilation: tuple[int, ...]
    spread: tuple[int, ...]
    phase: tuple[int, ...]
    x_strides: tuple[int, ...]
    y_strides: tuple[int, ...]
    w_strides: tuple[int, ...]
    w_origin: int

    @classmethod
    def of(cls, problem: Conv) -> "Sliding":
        """A data gradient has its filters flipped and their channels swapped. A weight gradient is its forward pass."""
        backward, w = problem.direction == "backward_data", problem.weights
        x, y = (problem.features, problem.image) if backward else (problem.image, problem.features)
        flipped = backward != (problem.mode == "convolution")
        reaches = [(taps - 1) * dilation for taps, dilation in zip(problem.filter, problem.dilation, strict=True)]
        befores = [reach - pad if backward else pad for reach, pad in zip(reaches, problem.pad, strict=True)]
        strides, spreads = ((1,), problem.stride) if backward else (problem.stride, (1,) * problem.rank)
        pads, phases = zip(*map(divmod, befores, spreads), strict=True)
        channel_strides = w.strides[1::-1] if backward else w.strides[:2]
        tap_strides = [-stride if flipped else stride for stride in w.strides[2:]]
        return cls(
            source=x,
            weights=w,
            images=problem.n,
            groups=problem.groups,
            group_c=x.shape[1] // problem.groups,
            group_k=y.shape[1] // problem.groups,
            input=_in_3d(x.shape[2:], 1),
            output=_in_3d(y.shape[2:], 1),
            taps=_in_3d(problem.filter, 1),
            stride=_in_3d(strides, 1),
            pad=_in_3d(pads, 0),
            dilation=_in_3d(problem.dilation, 1),
            spread=_in_3d(spreads, 1),
            phase=_in_3d(phases, 0),
            x_strides=(*x.strides[:2], *_in_3d(x.strides[2:], 0)),
            y_strides=(*y.strides[:2], *_in_3d(y.strides[2:], 0)),
            w_strides=(problem.k // problem.groups * w.strides[0], *channel_strides, *_in_3d(tap_strides, 0)),
            w_origin=flipped * sum((taps - 1) * step for taps, step in zip(w.shape[2:], w.strides[2:], strict=True)),
        )

    def by_phases(self) -> "Sliding":
        """The sizes of a forward pass that reads the same pixels, and has channels for each phase of the stride."""
        sides = list(zip(self.taps, self.dilation, self.spread, self.phase, strict=True))
        return replace(
            self,
            group_k=self.group_k * prod(self.spread),
            output=tuple(map(ceil_div, self.output, self.spread)),
            taps=tuple(n if step == 1 else ceil_div((n - 1) * gap - phase, step) + 1 for n, gap, step, phase in sides),
            dilation=tuple(gap if step == 1 else 1 for _, gap, step, _ in sides),
        )

    def is_shallow(self, most_terms: int) -> bool:
        """Whether a sum is short enough that a GEMM would not do better, which it seldom does for few results."""
        if max(self.spread) > 1 and self.group_k > 2 * _FEW_RESULTS:
            return False
        terms = self.group_c * prod(self.taps) // prod(self.spread)
        return terms <= most_terms * (8 if self.group_k <= _FEW_RESULTS else 1)

    @property
    def channels_last(self) -> bool:
        return self.y_strides[1] == 1

    @property
    def sum_bytes(self) -> int:
        return self.source.dtype.accumulator.size

    def vector(self, strides: Sequence[int], axis: int, extent: int) -> int:
        """The widest vector along one axis of an image."""
        others = [stride for other, stride in enumerate(strides) if other != axis]
        return widest_vector(self.source.dtype.size, [extent, *others]) if strides[axis] == 1 else 1

    @property
    def overhang(self) -> list[int]:
        """How far the last window reaches past the image, at most."""
        sides = zip(self.output, self.stride, self.taps, self.dilation, self.pad, self.input, strict=True)
        return [(n - 1) * step + (taps - 1) * gap + 1 - pad - extent for n, step, taps, gap, pad, extent in sides]

    @property
    def reach(self) -> int:
        """A bound on offsets into the padded image, by patches that hang over its edge too."""
        sides = zip(self.pad, self.overhang, self.stride, self.x_strides[2:], strict=True)
        return self.source.span + sum((abs(pad) + abs(end) + 16 * step) * stride for pad, end, step, stride in sides)

    @property
    def constants(self) -> dict[str, Constant]:
        families = (
            ("IN", "DHW", self.input),
            ("OUT", "DHW", self.output),
            ("TAPS", "DHW", self.taps),
            ("STRIDE", "DHW", self.stride),
            ("PAD", "DHW", self.pad),
            ("DILATION", "DHW", self.dilation),
            ("SPREAD", "DHW", self.spread),
            ("PHASE", "DHW", self.phase),
            ("X_STRIDE", "NCDHW", self.x_strides),
            ("Y_STRIDE", "NCDHW", self.y_strides),
            ("W_STRIDE", "GKCDHW", self.w_strides),
        )
        counts = {"IMAGES": self.images, "GROUPS": self.groups, "GROUP_C": self.group_c, "GROUP_K": self.group_k}
        named = {f"{name}_{axis}": v for name, axes, values in families for axis, v in zip(axes, values, strict=True)}
        elements = {"ElementX": element(self.source.dtype), "ElementW": element(self.weights.dtype)}
        return {**elements, **counts, **named, "W_ORIGIN": self.w_origin}
