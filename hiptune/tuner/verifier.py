"""Judges a candidate's output against the reference, on the device. `verifier.hip` has the kernels."""

import struct
from collections.abc import Sequence
from dataclasses import replace

from hiptune.devices.base import Device
from hiptune.kernels.references import reference
from hiptune.kernels.template import Method
from hiptune.model.plan import OUT, WORKSPACE
from hiptune.model.plugin_op import Op
from hiptune.model.problem import Problem
from hiptune.tuner.buffers import POISON, Buffers, input_sizes
from hiptune.tuner.judge import FRESH, NOTHING, PLAUSIBLE, Judge, Pattern, Run, Setting, WrongResult
from hiptune.tuner.tolerance import Tolerance, tolerance, with_rounded_terms
from hiptune.tuner.verifier_source import FULL_REFERENCE_FLOPS, THREADS, hidden_bytes, projections, projects

_FINDINGS, _VALUES = struct.Struct("5q"), struct.Struct("3d")
_SAMPLES = 2**16
_SLAB_FLOPS = 10**11  # so that no one launch holds the device for long
_MIN_SLAB = 2**18  # elements that keep a GPU busy
_LATER = Setting(", on a later launch with other inputs", out=0x40, workspace=None)
_IN_PLACE = Setting(", when out was the addend", in_place=True)
_RARE = [
    Setting(", when all the rows went to one group", pattern=Pattern.ALL_ON_ONE),
    Setting(", when many rows were in no group", pattern=Pattern.SPARSE),
    Setting(", when no row was in a group", out=0x40, pattern=Pattern.NOWHERE),
]
_HOSTILE = Setting(", when the offsets fell and exceeded the rows", pattern=Pattern.HOSTILE)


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
        notes["hidden"] = hidden_bytes(self._naive)
        self._notes = self._allocate(notes).addresses
        self._holds_integers: bool | None = None
        self._pattern = Pattern.UNEVEN
        self._routes = any(operand.fill.rule in ("offsets", "choices") for operand in problem.inputs)
        self._intervals: dict[Tolerance, Buffers] = {}

    def close(self) -> None:
        self._forget_intervals()
        super().close()

    def fill(self, operands: Buffers, seed: int, integers: bool = False) -> None:
        self._run("fill", [operands.start], seed, int(integers))
        self._route(operands, seed, Pattern.AT_RANDOM)

    def settings_in_use(self, workspace_bytes: int) -> list[Setting]:
        return [_LATER, *PLAUSIBLE * bool(workspace_bytes), *[_IN_PLACE] * bool(self._addend)]

    def rare_settings(self) -> list[Setting]:
        """A plugin's op is promised offsets that reach the end."""
        chooses = any(operand.fill.rule == "choices" for operand in self._problem.inputs)
        return [*_RARE, _HOSTILE] if self._naive.row_ends else _RARE * chooses

    def expect(self, method: Method, integers: bool, pattern: Pattern | None = None) -> Tolerance:
        """The slow part of `check`, which is done once: make the inputs and compute the reference."""
        if pattern is None:
            pattern = Pattern.UNEVEN if integers else Pattern.AT_RANDOM
        if (integers, pattern) != (self._holds_integers, self._pattern):
            self._forget_intervals()
            refill, self._holds_integers, self._pattern = integers != self._holds_integers, integers, pattern
            self._restore_inputs(refill)
        bound = self._bound(method, integers)
        if bound not in self._intervals and pattern is not Pattern.HOSTILE:
            self._intervals[bound] = self._compute_intervals(bound)
            self._device.synchronize()
        return bound

    def _bound(self, method: Method, integers: bool) -> Tolerance:
        naive, dtype = self._naive, self._problem.dtype

        def of_sum(terms: int, exact: bool) -> Tolerance:
            bound = tolerance(dtype, method, terms, exact, naive.narrow_terms)
            return with_rounded_terms(bound, dtype) if naive.rounds_weights and not integers else bound

        bound = of_sum(naive.terms, integers)
        if naive.hidden:
            bound = replace(bound, carried=with_rounded_terms(of_sum(naive.hidden.shape[-1], False), dtype).relative)
        if all(operand.dtype.is_integer for operand in self._problem.operands):
            bound = Tolerance(0.0)
        if isinstance(self._problem, Op) and (own := self._problem.error_bound):
            bound = Tolerance(own.rtol, own.atol / own.rtol)
        return bound

    def check(self, run: Run, workspace_bytes: int, method: Method, integers: bool, setting: Setting = FRESH) -> None:
        bound = self.expect(method, integers, setting.pattern)
        out, findings = self._out.addresses[OUT], self._notes["findings"]
        workspace = self.scratch.guarded(workspace_bytes)
        intervals = list(self._intervals[bound].addresses.values()) if bound in self._intervals else []
        compared = [out, *intervals]
        buffers = self._inputs.addresses | {OUT: out, WORKSPACE: workspace}
        self._device.fill(out, setting.out, self._out.sizes[OUT])
        if setting.workspace is not None:
            self._device.fill(workspace, setting.workspace, workspace_bytes)
        if setting.in_place and self._addend:
            self._run("copy_but_gaps", [buffers[self._addend.name], *compared])
            buffers[self._addend.name] = out
        run(buffers)

        self._device.fill(findings, POISON, _FINDINGS.size)
        if intervals:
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
            return f"it wrote to offset {gap}, in a gap of the output{' or after its groups' * self._routes}"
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
        hidden, stride = self._notes["hidden"], naive.out.count // count
        for slab in _slabs(naive.hidden.count if naive.hidden else 0, 2 * naive.terms):
            self._run("expect_hidden", [inputs, hidden], *slab, *_bits(bound.relative, bound.carried))
        for slab in _slabs(count, 2 * naive.second_terms or naive.terms):
            self._run("expect", [inputs, hidden, *bounds], *slab, stride, *_bits(bound.relative, bound.least_size))
        if naive.row_ends:
            self._run("expect_untouched", [inputs, *bounds])
        return intervals

    def _forget_intervals(self) -> None:
        while self._intervals:
            self._intervals.popitem()[1].close()

    def _restore_inputs(self, refill: bool = True) -> None:
        if refill:
            self._inputs.poison()
            self._run("fill", [self._inputs.start], 0, int(bool(self._holds_integers)))
        self._route(self._inputs, 0, self._pattern)
        self._digest(check=False)

    def _route(self, operands: Buffers, seed: int, pattern: Pattern) -> None:
        if self._routes:
            self._run("route", [operands.start], seed, pattern.value)

    def _digest(self, check: bool) -> None:
        pointers = [self._inputs.start, self._notes["hashes"], self._notes["findings"]]
        self._run("digest", pointers, self._inputs.size // 8, int(check))


def _slabs(count: int, terms: int) -> list[tuple[int, int]]:
    """The first of the elements in each launch of a reference, and their number."""
    slab = max(_MIN_SLAB, _SLAB_FLOPS // (2 * terms))
    return [(first, min(slab, count - first)) for first in range(0, count, slab)]


def _bits(*numbers: float) -> list[int]:
    return [struct.unpack("q", struct.pack("d", number))[0] for number in numbers]
