"""Sliding-window problems in one to three dimensions: convolution and image to column."""

import re
from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from hiptune.model.errors import invalid
from hiptune.model.plan import OUT, Operand, packed_strides
from hiptune.model.problem import (
    MAX_EXTENT,
    PACKED,
    AnyCase,
    Epilogue,
    Extent,
    Number,
    Problem,
    Stride,
    lower_case,
    read_shape,
)
from hiptune.model.record import later_field

_LAYOUTS = dict.fromkeys(("ncw", "ncl", "ncdhw", "channels_first"), "nchw") | dict.fromkeys(
    ("nwc", "nlc", "ndhwc", "channels_last", "channels_last_3d"), "nhwc"
)


def _layout(value: object) -> object:
    return _LAYOUTS.get(str(lower_case(value)).removeprefix("torch."), lower_case(value))


def _as_list(value: object) -> object:
    if isinstance(value, str):
        if "," in value:
            raise ValueError("a list in text is written like 2x1")
        return re.split("[xX×]", value)
    return value if isinstance(value, list | tuple) else [value]


_PerDimension = Field(min_length=1, max_length=3)
Extents = Annotated[tuple[Extent, ...], _PerDimension, BeforeValidator(_as_list)]
Pad = Annotated[int, Field(ge=0, le=MAX_EXTENT), Number]
Pads = Annotated[tuple[Pad, ...], _PerDimension, BeforeValidator(_as_list)]


class Windowed(Problem):
    """A filter window that slides over a batch of padded images."""

    n: Extent
    c: Extent
    input: Extents
    filter: Extents
    stride: Extents = (1,)
    pad: Pads = (0,)
    pad_end: Pads | None = later_field(None)  # None while it equals `pad`
    dilation: Extents = (1,)
    groups: Extent = 1
    layout: Annotated[Literal["nchw", "nhwc"], BeforeValidator(_layout)] = "nchw"
    input_batch_stride: Stride = PACKED
    output_batch_stride: Stride = PACKED

    @property
    def rank(self) -> int:
        return len(self.input)

    @property
    def end_pads(self) -> tuple[int, ...]:
        """The padding after the image along each dimension."""
        return self.pad_end or self.pad

    @property
    def padded_extents(self) -> tuple[int, ...]:
        return tuple(map(sum, zip(self.pad, self.input, self.end_pads, strict=True)))

    @property
    def output_extents(self) -> tuple[int, ...]:
        dimensions = zip(self.padded_extents, self.filter, self.stride, self.dilation, strict=True)
        return tuple(
            (padded - dilation * (taps - 1) - 1) // stride + 1 for padded, taps, stride, dilation in dimensions
        )

    @property
    def image(self) -> Operand:
        return self._tensor("x", (self.n, self.c, *self.input), self.input_batch_stride)

    def _tensor(self, name: str, shape: tuple[int, ...], first_stride: int) -> Operand:
        """A tensor with channels on its second axis, lying in this problem's layout."""
        if self.layout == "nchw":
            return self._operand(name, shape, (first_stride, *packed_strides(shape[1:])))
        return self._operand(name, shape, (first_stride, 1, *packed_strides((*shape[2:], shape[1]))[:-1]))

    def _settled_window(self) -> Self:
        if len(self.filter) != self.rank:
            raise invalid("filter", f"has {len(self.filter)} extents, but input has {self.rank}")
        if self.c % self.groups:
            raise invalid("groups", f"{self.groups} does not divide the {self.c} input channels")
        dilations = zip(self._per_dimension("dilation"), self.filter, strict=True)
        pad = self._per_dimension("pad")
        pad_end = self._per_dimension("pad_end") if self.pad_end else pad
        problem = self._with(
            stride=self._per_dimension("stride"),
            pad=pad,
            pad_end=None if pad_end == pad else pad_end,
            dilation=tuple(dilation if taps > 1 else 1 for dilation, taps in dilations),
        )
        for axis, (padded, outputs) in enumerate(zip(problem.padded_extents, problem.output_extents, strict=True)):
            if padded > MAX_EXTENT:
                field = "pad_end" if pad_end[axis] > pad[axis] else "pad"
                raise invalid(field, f"the padded input has {padded} elements along an axis, over {MAX_EXTENT}")
            if outputs < 1:
                reach = problem.dilation[axis] * (problem.filter[axis] - 1) + 1
                raise invalid("filter", f"reaches over {reach} elements, larger than the padded input's {padded}")
        return problem

    def _per_dimension(self, field: str) -> tuple[int, ...]:
        values: tuple[int, ...] = getattr(self, field)
        if len(values) not in (1, self.rank):
            raise invalid(field, f"has {len(values)} values, but input has {self.rank} extents")
        return values * (self.rank // len(values))

    def _settled_batches(self, output_elements: int, written: str | None, *others: tuple[int, Sequence[int]]) -> Self:
        """Fill in the batch strides. `written` names the one that belongs to the result.

        `others` are the channels and extents of each tensor that follows the layout, besides the image.
        """
        strides = {}
        sizes = {"input_batch_stride": self.c * prod(self.input), "output_batch_stride": output_elements}
        for field, elements in sizes.items():
            given = getattr(self, field)
            strides[field] = elements if given == PACKED or self.n == 1 else given
            if field == written and strides[field] < elements:
                raise invalid(field, f"{given} makes outputs of {elements} elements overlap")
        # With one channel or one pixel, a tensor lies the same in both layouts.
        tensors = ((self.c, self.input), *others)
        matters = any(channels > 1 and prod(pixels) > 1 for channels, pixels in tensors)
        return self._with(**strides, layout=self.layout if matters else "nchw")


class Conv(Windowed, Epilogue):
    """A convolution or one of its gradients. The fields describe the forward problem in every direction."""

    op: Literal["conv"] = "conv"
    k: Extent
    direction: Annotated[Literal["forward", "backward_data", "backward_weight"], AnyCase] = "forward"
    mode: Annotated[Literal["cross_correlation", "convolution"], AnyCase] = "cross_correlation"
    constant_weights: bool = later_field(False)

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        form = "the input and weight shapes, like NxCxHxW,KxCxRxS"
        image, _, weights = shape.partition(",")
        n, c, *extents = read_shape(image, {3, 4, 5}, form)
        k, group_channels, *taps = read_shape(weights, {2 + len(extents)}, form)
        if c % group_channels:
            raise invalid("shape", f"the weights' {group_channels} channels do not divide the input's {c}")
        return {"n": n, "c": c, "k": k, "input": extents, "filter": taps, "groups": c // group_channels}

    def settled(self) -> Self:
        problem = self._settled_window()
        if self.k % self.groups:
            raise invalid("groups", f"{self.groups} does not divide the {self.k} output channels")
        if self.direction == "backward_weight" and self.epilogue_fields:
            raise invalid(self.epilogue_fields[0], "applies only to forward and backward_data, not backward_weight")
        if self.direction == "backward_weight" and self.constant_weights:
            raise invalid("constant_weights", "must be false with backward_weight, which reads no weights")
        if prod(self.filter) == 1:
            problem = problem._with(mode="cross_correlation")
        written = {"forward": "output_batch_stride", "backward_data": "input_batch_stride"}
        outputs = problem.output_extents
        weights, features = (self.c // self.groups, self.filter), (self.k, outputs)
        return problem._settled_batches(self.k * prod(outputs), written.get(self.direction), weights, features)

    @property
    def extensions(self) -> frozenset[str]:
        fused_gradient = self.direction == "backward_data" and self.epilogue_fields
        return super().extensions | {"backward_data_epilogue"} if fused_gradient else super().extensions

    @property
    def constant_operands(self) -> tuple[str, ...]:
        return ("w",) if self.constant_weights else ()

    @property
    def weights(self) -> Operand:
        shape = (self.k, self.c // self.groups, *self.filter)
        return self._tensor("w", shape, prod(shape[1:]))

    @property
    def features(self) -> Operand:
        """The forward result `y`, or its gradient `dy`."""
        return self._tensor("dy", (self.n, self.k, *self.output_extents), self.output_batch_stride)

    @property
    def inputs(self) -> tuple[Operand, ...]:
        if self.direction == "forward":
            return (self.image, self.weights, *self._epilogue_inputs(self.k))
        if self.direction == "backward_data":
            return (self.features, self.weights, *self._epilogue_inputs(self.c))
        return (self.image, self.features)

    @property
    def output(self) -> Operand:
        results = {"forward": "features", "backward_data": "image", "backward_weight": "weights"}
        result: Operand = getattr(self, results[self.direction])
        return result.model_copy(update={"name": OUT})

    @property
    def flops(self) -> int:
        return 2 * self.n * prod(self.output_extents) * self.weights.count


class Im2col(Windowed):
    """Copies every window into a packed `[n, *output, groups, *filter, c/groups]` tensor."""

    op: Literal["im2col"] = "im2col"

    @classmethod
    def fields_from_shape(cls, shape: str) -> dict[str, Any]:
        form = "the input shape and filter extents, like NxCxHxW,RxS"
        image, _, window = shape.partition(",")
        n, c, *extents = read_shape(image, {3, 4, 5}, form)
        return {"n": n, "c": c, "input": extents, "filter": read_shape(window, {len(extents)}, form)}

    def settled(self) -> Self:
        problem = self._settled_window()
        elements = prod(problem.output_extents) * prod(self.filter) * self.c
        return problem._settled_batches(elements, "output_batch_stride")

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return (self.image,)

    @property
    def output(self) -> Operand:
        columns = (*self.output_extents, self.groups, *self.filter, self.c // self.groups)
        return self._operand(OUT, (self.n, *columns), (self.output_batch_stride, *packed_strides(columns)))

    @property
    def flops(self) -> int:
        return 0
