"""A tuned kernel as a function of arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hiptune.client.frameworks import Array, Framework, framework_for, given_back
from hiptune.client.operands import Slot, clashing_distances
from hiptune.devices.base import Launcher
from hiptune.model.errors import invalid
from hiptune.model.plan import OUT, PACKED_WEIGHTS, WORKSPACE
from hiptune.model.result import Result


@dataclass(frozen=True)
class _Packed:
    """What the launches that bind made of the operands `names`."""

    names: Sequence[str]
    memory: Array
    address: int
    has_batch_axis: bool  # whether a `b` among them had


class Kernel:
    """Call it with the problem's operands, in order or by name. `result` is the plan that it runs."""

    def __init__(
        self,
        result: Result,
        launchers: Sequence[Launcher],
        gpu: int | None,
        bound: Mapping[str, Array] | None = None,
        packed: _Packed | None = None,
    ) -> None:
        self.result = result
        self._launchers = launchers
        self._gpu = gpu
        self._bound = dict(bound or {})
        self._packed = packed
        self._taken = {*self._bound, *(packed.names if packed else ())}
        self._names = [operand.name for operand in result.operands[:-1] if operand.name not in self._taken]
        self._callers: dict[type, _Caller] = {}

    def __call__(self, /, *operands: Array, out: Array | None = None, **named: Array) -> Array:
        """Launch on the current stream and return `out`, which is allocated if not given."""
        if named or len(operands) != len(self._names):
            operands = self._in_order(operands, named)
        if self._bound:
            operands = (*operands, *self._bound.values())
        caller = self._callers.get(type(operands[0])) or self._caller(operands[0])
        return caller.call(operands, out)

    def bind(self, /, *operands: Array, **named: Array) -> "Kernel":
        """A kernel that holds these operands, which are checked now, and takes only the others.

        If the plan packs constant weights, that is queued now, and the kernel holds only their packed form.
        """
        given = self._by_name(operands, named)
        kernel = Kernel(self.result, self._launchers, self._gpu, self._bound | given, self._packed)
        for name, array in given.items():
            kernel._caller(array).address(name, array)
        if self.result.packed_bytes and kernel._bound.keys() >= set(self.result.packed_operands):
            return kernel._with_packed_weights()
        return kernel

    def _with_packed_weights(self) -> "Kernel":
        result, others = self.result, dict(self._bound)
        weights = {name: others.pop(name) for name in result.packed_operands}
        caller = self._caller(next(iter(weights.values())))
        framework, steps = caller.framework, list(zip(result.launches, self._launchers, strict=True))
        memory = framework.memory(result.packed_bytes)()
        has_batch_axis = "b" in weights and caller.adopted("b", weights["b"]).ndim > 2
        packed = _Packed(list(weights), memory, framework.address(memory), has_batch_axis)
        addresses = {name: caller.address(name, array) for name, array in weights.items()}
        pack = framework.launcher([it for launch, it in steps if launch.binds], {})
        pack(addresses | {PACKED_WEIGHTS: packed.address})
        return Kernel(result, [it for launch, it in steps if not launch.binds], self._gpu, others, packed)

    def __repr__(self) -> str:
        result = self.result
        name = result.id if result.match == "exact" else result.match  # a fallback's id fills lines
        return f"<Kernel {name}: {result.template}({', '.join(self._names)}) on {result.device.key}>"

    def _caller(self, like: Array) -> "_Caller":
        if type(like) not in self._callers:
            order = [*self._names, *self._bound]
            self._callers[type(like)] = _Caller(self.result, order, self._packed, *unchecked(self, like))
        return self._callers[type(like)]

    def _by_name(self, operands: Sequence[Array], named: dict[str, Array]) -> dict[str, Array]:
        if len(operands) > len(self._names):
            raise invalid("operands", f"{self._expected}, got {len(operands)}")
        for name in named:
            if name not in self._names[len(operands) :]:
                cause = "is bound" if name in self._taken else "came twice" if name in self._names else "is no input"
                raise invalid(name, f"{cause}; {self._expected}")
        return dict(zip(self._names, operands, strict=False), **named)

    def _in_order(self, operands: tuple[Array, ...], named: dict[str, Array]) -> tuple[Array, ...]:
        if len(operands) + len(named) == len(self._names):
            try:
                return (*operands, *map(named.__getitem__, self._names[len(operands) :]))
            except KeyError:
                pass
        given = self._by_name(operands, named)
        missing = ", ".join(name for name in self._names if name not in given)
        raise invalid("operands", f"{self._expected}, got {len(given)}, without {missing}")

    @property
    def _expected(self) -> str:
        return f"expected {len(self._names)} ({', '.join(self._names)})"


def unchecked(kernel: Kernel, like: Array) -> tuple[Framework, Callable[[dict[str, int]], None]]:
    """The library of `like`, and the kernel as a function of addresses, for a caller that checks operands itself."""
    framework = framework_for(like, kernel._gpu)
    result, packed = kernel.result, kernel._packed
    packing = {PACKED_WEIGHTS: result.packed_bytes} if result.packed_bytes and not packed else {}
    launch = framework.launcher(kernel._launchers, {WORKSPACE: result.workspace_bytes} | packing)
    return framework, (lambda addresses: launch(addresses | {PACKED_WEIGHTS: packed.address})) if packed else launch


class _Caller:
    """A kernel's calls from one framework, with all that does not depend on addresses worked out once."""

    def __init__(
        self,
        result: Result,
        order: Sequence[str],
        packed: _Packed | None,
        framework: Framework,
        launch: Callable[[dict[str, int]], None],
    ) -> None:
        """`order` names the inputs as `call` gets them."""
        named, out = {operand.name: operand for operand in result.operands}, result.operands[-1]
        inputs, optional_batch = [named[name] for name in order], result.problem.op == "gemm" and out.shape[0] == 1
        # The result lacks the batch axis if both matrices do.
        self._may_drop_batch = optional_batch and not (packed and packed.has_batch_axis)
        self._a, self._b = (order.index("a"), order.index("b" if "b" in order else "a")) if optional_batch else (0, 0)
        self._inputs = [Slot(operand, optional_batch, framework) for operand in inputs]
        self._out = Slot(out, optional_batch, framework)
        self._clashes = [(operand, clashing_distances(operand, out)) for operand in inputs]
        self.framework = framework
        self._launch = launch
        self._allocators: dict[bool, Callable[[], Array]] = {}

    def call(self, operands: Sequence[Array], out: Array | None) -> Array:
        framework = self.framework
        addresses = {}
        for index, slot in enumerate(self._inputs):
            array = operands[index]
            if not isinstance(array, framework.array_type):
                return self._call_through_dlpack(operands, out)
            addresses[slot.name] = slot.address(array)
        if out is None:
            unbatched = self._may_drop_batch and operands[self._a].ndim == operands[self._b].ndim == 2
            out = (self._allocators.get(unbatched) or self._allocator(unbatched))()
            addresses[OUT] = framework.address(out)
        elif isinstance(out, framework.array_type):
            addresses[OUT] = self._out.address(out)
            self._check_out(out, addresses)
        else:
            return self._call_through_dlpack(operands, out)
        self._launch(addresses)
        return out

    def address(self, name: str, array: Array) -> int:
        """Of an input, which is checked."""
        return next(slot for slot in self._inputs if slot.name == name).address(self.adopted(name, array))

    def _allocator(self, unbatched: bool) -> Callable[[], Array]:
        form = self._out.forms[unbatched]
        try:
            dtype = self.framework.dtype(form.dtype.array_type)
        except TypeError:
            raise invalid(OUT, f"NumPy has no {form.dtype.array_type} until ml_dtypes is imported") from None
        self._allocators[unbatched] = self.framework.allocator(form.shape, form.strides, dtype)
        return self._allocators[unbatched]

    def _check_out(self, out: Array, addresses: dict[str, int]) -> None:
        if not self.framework.writable(out):
            raise invalid(OUT, "is read-only")
        for operand, distances in self._clashes:
            distance = addresses[operand.name] - addresses[OUT]
            if distance in distances and (distance or operand.role != "addend"):
                raise invalid(OUT, f"overlaps {operand.name}; it may share memory only by being the addend")

    def _call_through_dlpack(self, operands: Sequence[Array], out: Array | None) -> Array:
        views = [self.adopted(slot.name, array) for slot, array in zip(self._inputs, operands, strict=True)]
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
