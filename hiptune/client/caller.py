"""The hot path: from a call's arrays to the addresses of its launches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from hiptune.client.frameworks import Array, Framework, Layout, given_back
from hiptune.client.operands import Slot, clashing_distances
from hiptune.client.spans import REMEMBERED_COUNTS
from hiptune.model.errors import invalid
from hiptune.model.plan import OUT, Operand
from hiptune.model.result import Result

Launch = Callable[[dict[str, int]], None]  # takes the operands' addresses, which it trusts
Layouts = tuple[Layout, ...] | None


@dataclass(frozen=True)
class Packed:
    """What the launches that bind made of the operands `names`."""

    names: Sequence[str]
    memory: Array
    address: int
    has_batch_axis: bool  # whether a `b` among them had


class Caller:
    """A kernel's calls from one framework, with all that does not depend on addresses worked out once."""

    def __init__(
        self,
        result: Result,
        free: Sequence[str],
        bound: Sequence[str],
        packed: Packed | None,
        framework: Framework,
        launch_at: Callable[[int | None], Launch],
    ) -> None:
        """`call` takes the `free` inputs and then the `bound` ones, whose layouts never change.

        `launch_at` takes a count of tokens, or None if that is fixed.
        """
        named, out, order = {it.name: it for it in result.operands}, result.operands[-1], [*free, *bound]
        inputs, optional_batch = [named[name] for name in order], result.problem.op == "gemm" and out.shape[0] == 1
        # The result lacks the batch axis if both matrices do.
        self._may_drop_batch = optional_batch and not (packed and packed.has_batch_axis)
        self._a, self._b = (order.index("a"), order.index("b" if "b" in order else "a")) if optional_batch else (0, 0)
        self._slots = [Slot(operand, optional_batch, framework) for operand in (*inputs, out)]
        self._free = len(free)
        self._accepted: dict[Layouts, tuple[int | None, bool]] = {}
        self._counted = next((order.index(it.name) for it in result.operands if it.m_axis is not None), None)
        self.framework = framework
        self._launch_at = launch_at
        self._allocator = lru_cache(REMEMBERED_COUNTS)(partial(_allocator, self._slots[-1], framework))
        self._clashes = lru_cache(REMEMBERED_COUNTS)(partial(_clashes, inputs, out))

    def call(self, operands: Sequence[Array], out: Array | None) -> Array:
        framework, arrays = self.framework, operands if out is None else (*operands, out)
        for array in arrays:
            if not isinstance(array, framework.array_type):
                return self._call_through_dlpack(operands, out)
        # Calls nearly always repeat some layouts, and then one look-up stands for the whole check.
        try:
            layouts = tuple(map(framework.layout, arrays[: self._free] if out is None else arrays))
        except RuntimeError:  # a tensor with no strides, which the check names
            layouts = None
        m, unbatched = self._accepted.get(layouts) or self._accept(arrays, layouts)
        addresses = {}
        for index, array in enumerate(arrays):
            slot = self._slots[index]
            addresses[slot.name] = address = framework.address(array)
            if address % slot.alignment and m != 0:
                slot.check_address(address)
        launch = self._launch_at(m)
        if out is None:
            out = self._allocator(unbatched, m)()
            addresses[OUT] = framework.address(out)
        else:
            self._check_out(out, addresses, m)
        launch(addresses)
        return out

    def _accept(self, arrays: Sequence[Array], layouts: Layouts) -> tuple[int | None, bool]:
        """The count of tokens, and whether the result lacks its batch axis."""
        m = None if self._counted is None else self._slots[self._counted].rows(arrays[self._counted])
        for slot, array in zip(self._slots, arrays, strict=False):
            slot.check(array, m)
        if len(self._accepted) >= REMEMBERED_COUNTS:
            self._accepted.clear()
        found = m, self._may_drop_batch and arrays[self._a].ndim == arrays[self._b].ndim == 2
        self._accepted[layouts] = found
        return found

    def held(self, name: str, array: Array) -> Array:
        """Checks an input that is being bound, and gives a view of it whose layout its owner cannot change."""
        slot, own = next(slot for slot in self._slots if slot.name == name), self.adopted(name, array)
        slot.check(own, m := slot.rows(own))
        if m != 0:
            slot.check_address(self.framework.address(own))
        return self.framework.view(own) if own is array else array  # DLPack must order another library's writes

    def _check_out(self, out: Array, addresses: dict[str, int], m: int | None) -> None:
        if not self.framework.writable(out):
            raise invalid(OUT, "is read-only")
        for operand, distances in self._clashes(m):
            distance = addresses[operand.name] - addresses[OUT]
            if distance in distances and (distance or operand.role != "addend"):
                raise invalid(OUT, f"overlaps {operand.name}; it may share memory only by being the addend")

    def _call_through_dlpack(self, operands: Sequence[Array], out: Array | None) -> Array:
        views = [self.adopted(slot.name, array) for slot, array in zip(self._slots, operands, strict=False)]
        written = self.call(views, None if out is None else self.adopted(OUT, out))
        returned = given_back(written, operands[0] if out is None else out)
        return returned if out is None else out

    def adopted(self, name: str, array: Array) -> Array:
        if isinstance(array, self.framework.array_type):
            return array
        if not hasattr(array, "__dlpack__"):
            raise invalid(name, f"expected a tensor or a DLPack array, got {type(array).__name__}")
        try:
            return self.framework.adopt(array)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise invalid(name, f"cannot be read through DLPack: {str(error).rstrip('.')}") from error


def _allocator(out: Slot, framework: Framework, unbatched: bool, m: int | None) -> Callable[[], Array]:
    form = out.forms[unbatched]
    try:
        dtype = framework.dtype(form.dtype.array_type)
    except TypeError:
        raise invalid(OUT, f"NumPy has no {form.dtype.array_type} until ml_dtypes is imported") from None
    return framework.allocator(form.shape_at(m), form.strides, dtype)


def _clashes(inputs: Sequence[Operand], out: Operand, m: int | None) -> list[tuple[Operand, range]]:
    return [] if m == 0 else [(operand, clashing_distances(operand.at(m), out.at(m))) for operand in inputs]
