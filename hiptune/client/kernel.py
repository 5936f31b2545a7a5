"""A tuned kernel as a function of arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial

from hiptune.client.caller import Caller, Launch, Packed
from hiptune.client.frameworks import Array, Framework, framework_for
from hiptune.client.spans import REMEMBERED_COUNTS, Spans
from hiptune.devices.base import TOKENS, Launcher, Module
from hiptune.model.errors import invalid
from hiptune.model.plan import PACKED_WEIGHTS, WORKSPACE
from hiptune.model.result import Result


class Kernel:
    """Call it with the problem's operands, in order or by name. `result` is the plan that it runs."""

    def __init__(
        self,
        result: Result,
        launchers: Sequence[Launcher],
        gpu: int | None,
        bound: Mapping[str, Array] | None = None,
        packed: Packed | None = None,
        spans: Spans | None = None,
    ) -> None:
        """With `spans`, the `launchers` are only those that bind."""
        self.result = result
        self._launchers = launchers
        self._spans = spans
        self._gpu = gpu
        self._bound = dict(bound or {})
        self._packed = packed
        self._taken = {*self._bound, *(packed.names if packed else ())}
        self._names = [operand.name for operand in result.operands[:-1] if operand.name not in self._taken]
        self._callers: dict[type, Caller] = {}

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
        given = {name: self._caller(it).held(name, it) for name, it in self._by_name(operands, named).items()}
        kernel = Kernel(self.result, self._launchers, self._gpu, self._bound | given, self._packed, self._spans)
        if self.result.packed_bytes and kernel._bound.keys() >= set(self.result.packed_operands):
            return kernel._with_packed_weights()
        return kernel

    def _with_packed_weights(self) -> "Kernel":
        result, others = self.result, dict(self._bound)
        weights = {name: others.pop(name) for name in result.packed_operands}
        caller = self._caller(next(iter(weights.values())))
        framework, binders = caller.framework, sum(launch.binds for launch in result.launches)
        memory = framework.memory(result.packed_bytes)()
        has_batch_axis = "b" in weights and caller.adopted("b", weights["b"]).ndim > 2
        packed = Packed(list(weights), memory, framework.address(memory), has_batch_axis)
        addresses = {name: framework.address(caller.adopted(name, array)) for name, array in weights.items()}
        framework.launcher(self._launchers[:binders], {}, {PACKED_WEIGHTS: packed.address})(addresses)
        return Kernel(result, self._launchers[binders:], self._gpu, others, packed, self._spans)

    def __repr__(self) -> str:
        result = self.result
        name = result.id if result.match == "exact" else result.match  # a fallback's id fills lines
        return f"<Kernel {name}: {result.template}({', '.join(self._names)}) on {result.device.key}>"

    def _caller(self, like: Array) -> Caller:
        if type(like) not in self._callers:
            caller = Caller(self.result, self._names, [*self._bound], self._packed, *self._launches(like))
            self._callers[type(like)] = caller
        return self._callers[type(like)]

    def _launches(self, like: Array) -> tuple[Framework, Callable[[int | None], Launch]]:
        framework = framework_for(like, self._gpu)
        launch = partial(_launch, framework, self.result, self._launchers, self._packed, self._spans)
        return framework, lru_cache(REMEMBERED_COUNTS)(launch)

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


def kernel_of(result: Result, modules: Sequence[Module], gpu: int | None) -> Kernel:
    if not result.spans:
        return Kernel(result, [modules[0].launcher(launch) for launch in result.launches], gpu)
    binders = [modules[result.spans[-1].module].launcher(launch) for launch in result.launches if launch.binds]
    return Kernel(result, binders, gpu, spans=Spans(result, modules))


def unchecked(kernel: Kernel, like: Array) -> tuple[Framework, Callable[..., None]]:
    """The library of `like`, and the kernel as a function of addresses, for a caller that checks operands itself.

    A range's function also takes the count of tokens.
    """
    framework, launch_at = kernel._launches(like)
    return framework, (lambda addresses, m: launch_at(m)(addresses)) if kernel._spans else launch_at(None)


def _launch(
    framework: Framework,
    result: Result,
    launchers: Sequence[Launcher],
    packed: Packed | None,
    spans: Spans | None,
    m: int | None,
) -> Launch:
    """It is no method, since a kernel that its own cache held would keep its weights until a garbage collection."""
    if m == 0:
        return lambda addresses: None
    further, workspace_bytes = spans.at(m) if spans and m else ([], result.workspace_bytes)
    packing = {PACKED_WEIGHTS: result.packed_bytes} if result.packed_bytes and not packed else {}
    fixed = ({PACKED_WEIGHTS: packed.address} if packed else {}) | ({TOKENS: m} if m else {})
    return framework.launcher([*launchers, *further], {WORKSPACE: workspace_bytes} | packing, fixed)
