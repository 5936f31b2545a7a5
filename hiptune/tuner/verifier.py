"""Judges a candidate's output against the reference, on the device. `verifier.hip` has the kernels."""

import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing

from hiptune.devices.base import Device
from hiptune.kernels.references import reference
from hiptune.kernels.template import Method
from hiptune.model.dtype import DType
from hiptune.model.plan import OUT, WORKSPACE, Arg, BufferArg, Launch, ScalarArg
from hiptune.model.problem import Problem
from hiptune.tuner.buffers import POISON, Buffers, Scratch, input_sizes
from hiptune.tuner.tolerance import Tolerance, tolerance
from hiptune.tuner.verifier_source import FULL_REFERENCE_FLOPS, THREADS, projections, projects

_FINDINGS = struct.Struct("5q")
_NOTHING = -1  # a finding that still holds the poison
_SAMPLES = 2**16
_SLAB_FLOPS = 10**11  # so that no one launch holds the device for long
_MIN_SLAB = 2**18  # elements that keep a GPU busy


class WrongResult(Exception):
    """The message says what was wrong, and where."""


class Verifier:
    """One problem's test inputs and expected outputs. Integers test every candidate; floats confirm a winner."""

    def __init__(
        self, device: Device, problem: Problem, binary: bytes, full_reference_flops: int = FULL_REFERENCE_FLOPS
    ) -> None:
        self._device, self._problem, self._naive = device, problem, reference(problem)
        self._affordable_flops = full_reference_flops
        self._projects = projects(problem, full_reference_flops)
        self._blocks = device.info.compute_units * (1 if device.info.backend == "cpu" else 16)
        self._owned = ExitStack()
        self._module = self._owned.enter_context(closing(device.load(binary)))
        self.scratch = self._owned.enter_context(closing(Scratch(device)))
        self._inputs = self._allocate(input_sizes(problem))
        self._out = self._allocate({OUT: problem.output.span_bytes})
        notes = {"findings": _FINDINGS.size, "hashes": 8 * self._blocks * THREADS}
        if self._projects:
            projected, expected = projections(self._naive)
            notes |= {"projected": projected.span_bytes, "expected": expected.span_bytes}
        self._notes = self._allocate(notes).addresses
        self._holds_integers: bool | None = None
        self._intervals: dict[Tolerance, Buffers] = {}

    def close(self) -> None:
        self._forget_intervals()
        self._owned.close()

    def fill(self, buffers: Mapping[str, int], seed: int, integers: bool = False) -> None:
        self._run("fill", self._input_pointers(buffers), seed, int(integers))

    def expect(self, method: Method, integers: bool) -> Tolerance:
        """The slow part of `check`, which is done once: make the inputs and compute the reference."""
        if integers != self._holds_integers:
            self._forget_intervals()
            self._holds_integers = integers
            self._restore_inputs()
        bound = tolerance(self._problem.dtype, method, self._naive.terms, integers)
        if bound not in self._intervals:
            self._intervals[bound] = self._compute_intervals(bound)
            self._device.synchronize()
        return bound

    def check(
        self, run: Callable[[Mapping[str, int]], None], workspace_bytes: int, method: Method, integers: bool
    ) -> None:
        """Call `run` with the address of each buffer, and raise `WrongResult` unless all that it did was right."""
        bound = self.expect(method, integers)
        intervals, out, findings = (self._intervals[bound].addresses, self._out.addresses[OUT], self._notes["findings"])
        self._out.poison()
        workspace = self.scratch.poisoned(workspace_bytes)
        run(self._inputs.addresses | {OUT: out, WORKSPACE: workspace})

        self._device.fill(findings, POISON, _FINDINGS.size)
        self._run("compare", [out, intervals["low"], intervals["high"], findings])
        self._run("check_guards", [out, findings], self._problem.output.span_bytes)
        self._run("check_guards", [workspace, findings], workspace_bytes)
        self._digest(check=True)
        if self._uses_projections(bound):
            added = self._input_pointers(self._inputs.addresses)[2:]
            self._run("compare_projection", [out, *added, self._notes["expected"], findings])
        if complaint := self._complaint(intervals):
            self._restore_inputs()
            raise WrongResult(complaint)

    def _complaint(self, intervals: Mapping[str, int]) -> str | None:
        found = _FINDINGS.unpack(self._device.download(self._notes["findings"], _FINDINGS.size))
        element, gap, guard, changed, projection = (None if where == _NOTHING else where for where in found)
        if changed is not None:
            return "it wrote to an input, or beside one"
        if guard is not None:
            return f"it wrote {'before the start' if guard < 0 else 'past the end'} of the output or the workspace"
        if gap is not None:
            return f"it wrote to offset {gap}, in a gap of the output"
        if element is not None:
            dtype = self._problem.dtype
            buffers = (self._out.addresses[OUT], intervals["low"], intervals["high"])
            got, low, high = (self._device.download(at + element * dtype.size, dtype.size) for at in buffers)
            if set(got) == {POISON}:
                return f"the element at offset {element} was never written"
            wanted = _decode(low, dtype) if low == high else f"from {_decode(low, dtype)} to {_decode(high, dtype)}"
            return f"the element at offset {element} is {_decode(got, dtype)}, but should be {wanted}"
        return None if projection is None else f"random projection {projection} of the output is wrong"

    def _uses_projections(self, bound: Tolerance) -> bool:
        return self._projects and bound.relative == 0

    def _compute_intervals(self, bound: Tolerance) -> Buffers:
        naive, inputs = self._naive, self._input_pointers(self._inputs.addresses)
        intervals = Buffers(self._device, dict.fromkeys(("low", "high"), naive.out.span_bytes))
        bounds = list(intervals.addresses.values())
        count = naive.out.count
        # Every candidate is checked whole on integers, so samples suffice for the second look at a huge winner.
        if self._uses_projections(bound) or (not self._holds_integers and naive.flops > self._affordable_flops):
            count = max(1, min(count, _SAMPLES, self._affordable_flops // (20 * naive.terms)))
            self._run("expect_anything", bounds)
        if self._uses_projections(bound):
            self._run("project_b", [inputs[1], self._notes["projected"]])
            self._run("expect_projection", [inputs[0], self._notes["projected"], self._notes["expected"]])
        slab = max(_MIN_SLAB, _SLAB_FLOPS // (2 * naive.terms))
        limits = struct.unpack("2q", struct.pack("2d", bound.relative, bound.least_size))
        for first in range(0, count, slab):
            self._run("expect", [*inputs, *bounds], first, min(slab, count - first), naive.out.count // count, *limits)
        return intervals

    def _forget_intervals(self) -> None:
        while self._intervals:
            self._intervals.popitem()[1].close()

    def _restore_inputs(self) -> None:
        self._inputs.poison()
        self.fill(self._inputs.addresses, seed=0, integers=bool(self._holds_integers))
        self._digest(check=False)

    def _digest(self, check: bool) -> None:
        pointers = [self._inputs.start, self._notes["hashes"], self._notes["findings"]]
        self._run("digest", pointers, self._inputs.size // 8, int(check))

    def _input_pointers(self, buffers: Mapping[str, int]) -> list[int]:
        return [buffers.get(name, 0) for name in (self._naive.a.name, self._naive.b.name, "bias", "addend")]

    def _allocate(self, sizes: Mapping[str, int]) -> Buffers:
        return self._owned.enter_context(closing(Buffers(self._device, sizes)))

    def _run(self, kernel: str, pointers: Sequence[int], *numbers: int) -> None:
        buffers = {str(index): address for index, address in enumerate(pointers)}
        args: tuple[Arg, ...] = (*(BufferArg(name=name) for name in buffers), *(ScalarArg(value=n) for n in numbers))
        launch = Launch(kernel=kernel, grid=(self._blocks, 1, 1), block=(THREADS, 1, 1), args=args)
        self._module.launcher(launch)(buffers, self._device.stream)


def _decode(raw: bytes, dtype: DType) -> float:
    padded = bytes(2) + raw if dtype is DType.BF16 else raw
    return float(struct.unpack({2: "<e", 4: "<f", 8: "<d"}[len(padded)], padded)[0])
