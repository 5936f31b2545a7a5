"""A tuned kernel as a function of arrays."""

from collections.abc import Callable, Sequence

from hiptune.client.frameworks import Array, Framework, framework_for, given_back
from hiptune.client.operands import Slot, clashing_distances
from hiptune.devices.base import Launcher
from hiptune.model.errors import invalid
from hiptune.model.plan import OUT
from hiptune.model.result import Result


class Kernel:
    """Call it with the problem's operands, in order. `result` is the plan that it runs."""

    def __init__(self, result: Result, launchers: Sequence[Launcher], gpu: int | None) -> None:
        self.result = result
        self._launchers = launchers
        self._gpu = gpu
        self._names = [operand.name for operand in result.operands[:-1]]
        self._callers: dict[type, _Caller] = {}

    def __call__(self, *operands: Array, out: Array | None = None) -> Array:
        """Launch on the current stream and return `out`, which is allocated if not given."""
        if len(operands) != len(self._names):
            expected = f"{len(self._names)} ({', '.join(self._names)})"
            raise invalid("operands", f"expected {expected}, got {len(operands)}")
        caller = self._callers.get(type(operands[0]))
        if caller is None:
            caller = self._callers[type(operands[0])] = _Caller(self.result, *unchecked(self, operands[0]))
        return caller.call(operands, out)

    def __repr__(self) -> str:
        result = self.result
        name = result.id if result.match == "exact" else result.match  # a fallback's id fills lines
        return f"<Kernel {name}: {result.template}({', '.join(self._names)}) on {result.device.key}>"


def unchecked(kernel: Kernel, like: Array) -> tuple[Framework, Callable[[dict[str, int]], None]]:
    """The library of `like`, and the kernel as a function of addresses, for a caller that checks operands itself."""
    framework = framework_for(like, kernel._gpu)
    return framework, framework.launcher(kernel._launchers, kernel.result.workspace_bytes)


class _Caller:
    """A kernel's calls from one framework, with all that does not depend on addresses worked out once."""

    def __init__(self, result: Result, framework: Framework, launch: Callable[[dict[str, int]], None]) -> None:
        *inputs, out = result.operands
        self._optional_batch = optional_batch = result.problem.op == "gemm" and out.shape[0] == 1
        self._inputs = [Slot(operand, optional_batch, framework) for operand in inputs]
        self._out = Slot(out, optional_batch, framework)
        self._clashes = [(operand, clashing_distances(operand, out)) for operand in inputs]
        self._framework = framework
        self._launch = launch
        self._allocators: dict[bool, Callable[[], Array]] = {}

    def call(self, operands: Sequence[Array], out: Array | None) -> Array:
        framework = self._framework
        addresses = {}
        for index, slot in enumerate(self._inputs):
            array = operands[index]
            if not isinstance(array, framework.array_type):
                return self._call_through_dlpack(operands, out)
            addresses[slot.name] = slot.address(array)
        if out is None:
            unbatched = self._optional_batch and operands[0].ndim == operands[1].ndim == 2
            out = (self._allocators.get(unbatched) or self._allocator(unbatched))()
            addresses[OUT] = framework.address(out)
        elif isinstance(out, framework.array_type):
            addresses[OUT] = self._out.address(out)
            self._check_out(out, addresses)
        else:
            return self._call_through_dlpack(operands, out)
        self._launch(addresses)
        return out

    def _allocator(self, unbatched: bool) -> Callable[[], Array]:
        form = self._out.forms[unbatched]
        try:
            dtype = self._framework.dtype(form.dtype.array_type)
        except TypeError:
            raise invalid(OUT, f"NumPy has no {form.dtype.array_type} until ml_dtypes is imported") from None
        self._allocators[unbatched] = self._framework.allocator(form.shape, form.strides, dtype)
        return self._allocators[unbatched]

    def _check_out(self, out: Array, addresses: dict[str, int]) -> None:
        if not self._framework.writable(out):
            raise invalid(OUT, "is read-only")
        for operand, distances in self._clashes:
            distance = addresses[operand.name] - addresses[OUT]
            if distance in distances and (distance or operand.role != "addend"):
                raise invalid(OUT, f"overlaps {operand.name}; it may share memory only by being the addend")

    def _call_through_dlpack(self, operands: Sequence[Array], out: Array | None) -> Array:
        views = [self._adopted(slot.name, array) for slot, array in zip(self._inputs, operands, strict=True)]
        written = self.call(views, None if out is None else self._adopted(OUT, out))
        returned = given_back(written, operands[0] if out is None else out)
        return returned if out is None else out

    def _adopted(self, name: str, array: Array) -> Array:
        if isinstance(array, self._framework.array_type):
            return array
        if not hasattr(array, "__dlpack__"):
            raise invalid(name, f"expected a tensor or a DLPack array, got {type(array).__name__}")
        try:
            return self._framework.adopt(array)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise invalid(name, f"cannot be read through DLPack: {str(error).rstrip('.')}") from error
