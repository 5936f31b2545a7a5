"""Judges a candidate's output against the reference, on the device. `verifier.hip` has the kernels."""

import struct
from collections.abc import Sequence

from hiptune.devices.base import Device
from hiptune.kernels.references import reference
from hiptune.kernels.template import Method
from hiptune.model.plan import OUT, WORKSPACE
from hiptune.model.plugin_op import Op
from hiptune.model.problem import Problem
from hiptune.tuner.buffers import POISON, Buffers, input_sizes
from hiptune.tuner.judge import FRESH, NOTHING, PLAUSIBLE, Judge, Run, Setting, WrongResult
from hiptune.tuner.tolerance import Tolerance, tolerance, with_rounded_weights
from hiptune.tuner.verifier_source import FULL_REFERENCE_FLOPS, THREADS, projections, projects

_FINDINGS, _VALUES = struct.Struct("5q"), struct.Struct("3d")
_SAMPLES = 2**16
_SLAB_FLOPS = 10**11  # so that no one launch holds the device for long
_MIN_SLAB = 2**18  # elements that keep a GPU busy
_LATER = Setting(", on a later launch with other inputs", out=0x40, workspace=None)
_IN_PLACE = Setting(", when out was the addend", in_place=True)


class Verifier(Judge):
    """One problem's test inputs and expected outputs. Integers test every candidate; floats confirm a winner."""

    def __init__(
        self, device: Device, problem: Problem, binary: bytes, full_reference_flops: int = FULL_REFERENCE_FLOPS
    ) -> None:
        blocks = device.info.compute_units * (1 if device.info.backend == "cpu" else 16)
        super().__init__(device, binary, blocks, THREADS)
        self._problem, self._naive = problem, reference(problem)
        self.sizes = input_sizes(problem) | {OUT: problem.output.span_bytes}
        self._addend = problem.with_role("addend")
        self._affordable_flops = full_reference_flops
        self._projects = projects(problem, full_reference_flops)
        self._inputs = self._allocate(input_sizes(problem))
        self._out = self._allocate({OUT: problem.output.span_bytes})
        notes = {"findings": _FINDINGS.size, "values": _VALUES.size, "hashes": 8 * self._blocks * THREADS}
        if self._projects:
            projected, expected = projections(self._naive)
            notes |= {"projected": projected.span_bytes, "expected": expected.span_bytes}
        self._notes = self._allocate(notes).addresses
        self._holds_integers: bool | None = None
        self._intervals: dict[Tolerance, Buffers] = {}

    def close(self) -> None:
        self._forget_intervals()
        super().close()

    def fill(self, operands: Buffers, seed: int, integers: bool = False) -> None:
        self._run("fill", [operands.start], seed, int(integers))

    def settings_in_use(self, workspace_bytes: int) -> list[Setting]:
        return [_LATER, *PLAUSIBLE * bool(workspace_bytes), *[_IN_PLACE] * bool(self._addend)]

    def expect(self, method: Method, integers: bool) -> Tolerance:
        """The slow part of `check`, which is done once: make the inputs and compute the reference."""
        if integers != self._holds_integers:
            self._forget_intervals()
            self._holds_integers = integers
            self._restore_inputs()
        bound = tolerance(self._problem.dtype, method, self._naive.terms, integers, self._naive.narrow_terms)
        if self._naive.rounds_weights and not integers:
            bound = with_rounded_weights(bound, self._problem.dtype)
        if all(operand.dtype.is_integer for operand in self._problem.operands):
            bound = Tolerance(0.0)
        if isinstance(self._problem, Op) and (own := self._problem.error_bound):
            bound = Tolerance(own.rtol, own.atol / own.rtol)
        if bound not in self._intervals:
            self._intervals[bound] = self._compute_intervals(bound)
            self._device.synchronize()
        return bound

    def check(self, run: Run, workspace_bytes: int, method: Method, integers: bool, setting: Setting = FRESH) -> None:
        bound = self.expect(method, integers)
        out, findings = self._out.addresses[OUT], self._notes["findings"]
        workspace = self.scratch.guarded(workspace_bytes)
        compared = [out, *self._intervals[bound].addresses.values()]
        buffers = self._inputs.addresses | {OUT: out, WORKSPACE: workspace}
        self._device.fill(out, setting.out, self._out.sizes[OUT])
        if setting.workspace is not None:
            self._device.fill(workspace, setting.workspace, workspace_bytes)
        if setting.in_place and self._addend:
            self._run("copy", [buffers[self._addend.name], out])
            buffers[self._addend.name] = out
        run(buffers)

        self._device.fill(findings, POISON, _FINDINGS.size)
        self._run("compare", [*compared, findings], setting.out)
        self._run("check_guards", [out, findings], self._problem.output.span_bytes)
        self._run("check_guards", [workspace, findings], workspace_bytes)
        self._digest(check=True)
        if self._uses_projections(bound):
            self._run("compare_projection", [out, self._inputs.start, self._notes["expected"], findings])
        if complaint := self._complaint(compared, setting):
            self._out.poison()
            self._restore_inputs()
            raise WrongResult(complaint + setting.words)

    def _complaint(self, compared: Sequence[int], setting: Setting) -> str | None:
        found = _FINDINGS.unpack(self._device.download(self._notes["findings"], _FINDINGS.size))
        element, gap, guard, changed, projection = (None if where == NOTHING else where for where in found)
        if changed is not None:
            return "it wrote to an input, or beside one"
        if guard is not None:
            return f"it wrote {'before the start' if guard < 0 else 'past the end'} of the output or the workspace"
        if gap is not None:
            return f"it wrote to offset {gap}, in a gap of the output"
        if element is not None:
            size = self._naive.out.dtype.size
            if set(self._device.download(compared[0] + element * size, size)) == {setting.out}:
                return f"the element at offset {element} was never written"
            self._run("decode", [*compared, self._notes["values"]], element)
            got, low, high = _VALUES.unpack(self._device.download(self._notes["values"], _VALUES.size))
            wanted = low if low == high else f"from {low} to {high}"
            return f"the element at offset {element} is {got}, but should be {wanted}"
        return None if projection is None else f"random projection {projection} of the output is wrong"

    def _uses_projections(self, bound: Tolerance) -> bool:
        return self._projects and bound.relative == 0

    def _compute_intervals(self, bound: Tolerance) -> Buffers:
        naive, inputs = self._naive, self._inputs.start
        intervals = Buffers(self._device, dict.fromkeys(("low", "high"), naive.out.span_bytes))
        bounds = list(intervals.addresses.values())
        count = naive.out.count
        if count < naive.out.span:
            self._run("expect_gaps", bounds)
        # Every candidate is checked whole on integers, so samples suffice for the second look at a huge winner.
        if self._uses_projections(bound) or (not self._holds_integers and naive.flops > self._affordable_flops):
            count = max(1, min(count, _SAMPLES, self._affordable_flops // (20 * naive.terms)))
            self._run("expect_anything", bounds)
        if self._uses_projections(bound):
            self._run("project_b", [inputs, self._notes["projected"]])
            self._run("expect_projection", [inputs, self._notes["projected"], self._notes["expected"]])
        slab = max(_MIN_SLAB, _SLAB_FLOPS // (2 * naive.terms))
        limits = struct.unpack("2q", struct.pack("2d", bound.relative, bound.least_size))
        for first in range(0, count, slab):
            self._run("expect", [inputs, *bounds], first, min(slab, count - first), naive.out.count // count, *limits)
        return intervals

    def _forget_intervals(self) -> None:
        while self._intervals:
            self._intervals.popitem()[1].close()

    def _restore_inputs(self) -> None:
        self._inputs.poison()
        self.fill(self._inputs, seed=0, integers=bool(self._holds_integers))
        self._digest(check=False)

    def _digest(self, check: bool) -> None:
        pointers = [self._inputs.start, self._notes["hashes"], self._notes["findings"]]
        self._run("digest", pointers, self._inputs.size // 8, int(check))
