"""Checking that an array is what a plan expects. A kernel trusts its pointers, so this is the only guard."""

from hiptune.client.frameworks import Array, Framework
from hiptune.model.errors import invalid
from hiptune.model.plan import Operand


class Slot:
    """One operand of one kernel, for one framework."""

    def __init__(self, operand: Operand, optional_batch: bool, framework: Framework) -> None:
        self.name = operand.name
        self.forms = [operand]
        if optional_batch and len(operand.shape) == 3:
            self.forms.append(_with_axes(operand, [1, 2]))
        if operand.fill.rule == "scales":  # which models hold as vectors, and as numbers with no axis
            axes = [axis for axis, extent in enumerate(operand.shape) if extent > 1]
            self.forms += [_with_axes(operand, axes), _with_axes(operand, axes or [0])]
        self.alignment = operand.alignment
        self._m_axes = {len(form.shape): form.m_axis for form in self.forms if form.m_axis is not None}
        self._framework = framework

    def rows(self, array: Array) -> int | None:
        """The count of tokens in an operand of a range. With None, `check` will say what is wrong."""
        try:
            shape: tuple[int, ...] = array.shape
            return shape[self._m_axes[len(shape)]]
        except (AttributeError, KeyError, RuntimeError):
            return None

    def check_address(self, address: int) -> None:
        if address % self.alignment:
            cause = f"needs an alignment of {self.alignment} bytes, but its address is {address:#x}"
            raise invalid(self.name, f"{cause}; pass a copy")

    def check(self, array: Array, m: int | None) -> None:
        """All but its address. `m` is the count of tokens in a call to a range."""
        try:
            device, dtype, shape, strides = self._framework.describe(array)
        except RuntimeError as error:  # sparse and nested tensors have no strides
            raise invalid(self.name, f"expected a dense tensor: {str(error).rstrip('.')}") from error
        if device != self._framework.device:
            raise invalid(self.name, f"expected device {self._framework.device}, got {device}")
        if dtype != self.forms[0].dtype.array_type:
            raise invalid(self.name, f"expected dtype {self.forms[0].dtype.array_type}, got {dtype}")
        form = next((form for form in self.forms if form.shape_at(m) == shape), None)
        if form is None:
            shapes = " or ".join(dict.fromkeys(str(form.shape_at(m)) for form in self.forms))
            raise invalid(self.name, f"expected shape {shapes}, got {shape}")
        axes = zip(shape, strides, form.strides, strict=True)
        if m != 0 and any(extent > 1 and stride != expected for extent, stride, expected in axes):
            raise invalid(self.name, f"expected strides {form.strides}, got {strides}")


def _with_axes(operand: Operand, axes: list[int]) -> Operand:
    shape, strides = (tuple(numbers[axis] for axis in axes) for numbers in (operand.shape, operand.strides))
    m_axis = None if operand.m_axis is None else axes.index(operand.m_axis)
    return operand.model_copy(update={"shape": shape, "strides": strides, "m_axis": m_axis})


def clashing_distances(operand: Operand, out: Operand) -> range:
    """The values of `operand`'s address less `out`'s at which the two are sure to share an element.

    Views with gaps may interleave, as two blocks of one matrix do, so only their first elements count.
    """
    if operand.count == operand.span and out.count == out.span:
        return range(1 - operand.span_bytes, out.span_bytes)
    return range(1)
