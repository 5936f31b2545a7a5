"""Verifies and times compiled candidates. It lives in the sandbox's process, since any of them may kill it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from math import ceil, inf
from statistics import median

from hiptune.devices.backends import open_device
from hiptune.devices.base import TOKENS, Device, DeviceError, Graph
from hiptune.kernels.template import Method
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.plan import PACKED_WEIGHTS, WORKSPACE, Plan
from hiptune.model.problem import Problem, as_range
from hiptune.tuner.buffers import Buffers
from hiptune.tuner.counts import FirstRows, shrunken_groups, timed_counts, verified_counts
from hiptune.tuner.given import Given, GivenJudge
from hiptune.tuner.judge import FRESH, Judge, Setting, WrongResult
from hiptune.tuner.verifier import Verifier

MAX_SETS = 64
_MAX_RUNS = 128  # in one graph
_SPARE_BYTES = 2**29  # for further sets, where each run needs its own
_LONGEST_GRAPH_US = 20_000
_TRIAL_GRAPH_US = 500  # long enough to hide the few microseconds that a graph takes to start
_TRIAL_US = 4_000
_RACE_GRAPH_US = 2_000
_RACE_US = 250_000
_RACE_SAMPLES = 15
_SURVEY_US = 10_000
_HOPELESS = 2.5  # times the best so far
_COLD_START_US = 25  # what a first, lone run may add

Call = Mapping[str, int]  # the buffers of one run, and its count of tokens if that is not the plan's own
Survey = dict[int, list[list[float]]]  # for each count, each candidate's samples


class Unlaunchable(Exception):
    """The device refused a launch before it began, and so is still sound."""


@dataclass(frozen=True)
class Runnable:
    binaries: Sequence[bytes]  # the one that holds each launch's kernel
    plan: Plan
    method: Method


def operand_sets(problem: Problem, device: DeviceInfo) -> int:
    """Enough to exceed twice the last-level cache, so that a timed run finds none of its operands there.

    An AMD GPU's cache is too large for that. It is emptied before each replay, and a graph uses no set twice.
    """
    most = _MAX_RUNS if device.backend == "hip" else MAX_SETS
    return min(most, ceil(2 * device.cache_bytes / problem.traffic_bytes) or 1)


class _Loaded:
    def __init__(self, device: Device, judge: Judge, runnable: Runnable, owner: ExitStack) -> None:
        self._device, self._owner, self.runnable = device, owner, runnable
        modules = {binary: owner.enter_context(closing(device.load(binary))) for binary in set(runnable.binaries)}
        homes = list(zip(map(modules.__getitem__, runnable.binaries), runnable.plan.launches, strict=True))
        try:
            self._binders = [module.launcher(launch) for module, launch in homes if launch.binds]
            self._launchers = [module.launcher(launch) for module, launch in homes if not launch.binds]
            for module in modules.values():
                judge.prepare(module)
        except DeviceError as error:
            raise Unlaunchable(str(error)) from None
        self._packed: dict[tuple[int, ...], Buffers] = {}

    def graph(self, calls: Sequence[Call]) -> Graph:
        """Launches that bind are no part of it."""
        runs = [self._bound(buffers) if self._binders else buffers for buffers in calls]

        def launch_all() -> None:
            for buffers in runs:
                for launcher in self._launchers:
                    launcher(buffers, self._device.stream)

        return self._owner.enter_context(closing(self._device.record(launch_all)))

    def check_packed(self) -> None:
        """The first set is the judge's."""
        if self._packed and not next(iter(self._packed.values())).guards_hold(PACKED_WEIGHTS):
            raise WrongResult("it wrote before the start or past the end of the packed weights")

    def _bound(self, buffers: Mapping[str, int]) -> Mapping[str, int]:
        """As in a program, each set of weights is packed once, and later calls get a null pointer in their place."""
        plan = self.runnable.plan
        weights = {name: buffers[name] for name in plan.packed_operands}
        if (key := tuple(weights.values())) not in self._packed:
            packed = self._owner.enter_context(closing(Buffers(self._device, {PACKED_WEIGHTS: plan.packed_bytes})))
            self._packed[key] = packed
            for launcher in self._binders:
                launcher(weights | packed.addresses, self._device.stream)
        return {**buffers, **dict.fromkeys(weights, 0), **self._packed[key].addresses}


class Rig:
    def __init__(self, backend: Backend, ordinal: int) -> None:
        self._device = open_device(backend, ordinal)
        self._job = ExitStack()

    def identifier(self) -> str:
        return self._device.identifier

    def prepare(self, problem: Problem, binary: bytes, given: Given | None = None) -> None:
        self._job.close()
        self._problem, self._range = problem, as_range(problem)
        judge = GivenJudge(self._device, given, binary) if given else Verifier(self._device, problem, binary)
        self._judge: Judge = self._job.enter_context(closing(judge))
        self._sets: list[Buffers] = []
        self._offsets: dict[int, dict[str, int]] = {}

    def release(self) -> None:
        self._job.close()
        self._device.trim()

    def expect(self, method: Method, integers: bool) -> None:
        self._judge.expect(method, integers)

    def verify(self, runnable: Runnable, integers: bool, counts: Sequence[int] = ()) -> None:
        """Integers show every fault but a loss of precision, so the checks of a kernel in use need only those.

        A range is verified at `counts`, or else at its ends and inside. The first count gets every check.
        """
        if self._range and not counts:
            counts = verified_counts(*self._range.ends)
        first, *others = counts or (None,)
        with ExitStack() as owner:
            loaded = _Loaded(self._device, self._judge, runnable, owner)
            self._check(loaded, integers, m=first)
            if integers:
                for m in others:
                    self._check(loaded, True, m=m)
                self._time_us(loaded.graph(self._runs(runnable.plan.workspace_bytes, _LONGEST_GRAPH_US, 1)), runs=1)
                self._check_in_use(loaded, first)
                for setting in self._judge.rare_settings():
                    self._check(loaded, True, setting, first)

    def trial(self, runnable: Runnable, best_us: float | None) -> float:
        """Verify on integers, then time. The verified run is also the probe that drops the hopeless.

        A new leader is checked again after its timed runs, or one that skips their work would mislead the search.
        """
        with ExitStack() as owner:
            loaded = _Loaded(self._device, self._judge, runnable, owner)
            probe_us = self._check(loaded, integers=True)
            if probe_us > _LONGEST_GRAPH_US or (best_us and probe_us > _HOPELESS * best_us + _COLD_START_US):
                return probe_us
            runs = self._runs(runnable.plan.workspace_bytes, min(probe_us, best_us or probe_us), _TRIAL_GRAPH_US)
            graph = loaded.graph(runs)
            first_us = self._time_us(graph, len(runs))
            later = [self._time_us(graph, len(runs)) for _ in range(min(3, int(_TRIAL_US / first_us)))]
            if (time_us := median(later or [first_us]) / len(runs)) < (best_us or inf):
                self._check_in_use(loaded)
            return time_us

    def race(self, runnables: Sequence[Runnable], expected_us: float) -> list[list[float]]:
        """Samples of each one's time, taken in turns so that a drifting clock treats all alike."""
        runs = self._runs(max(runnable.plan.workspace_bytes for runnable in runnables), expected_us, _RACE_GRAPH_US)
        with ExitStack() as owner:
            graphs = [_Loaded(self._device, self._judge, runnable, owner).graph(runs) for runnable in runnables]
            return self._in_turns(graphs, len(runs), _RACE_US)

    def survey(self, runnables: Sequence[Runnable], counts: Sequence[int], expected_us: float) -> Survey:
        """A short race at each of a range's `counts`."""
        workspace_bytes, survey = max(runnable.plan.workspace_bytes for runnable in runnables), {}
        with ExitStack() as owner:
            loaded = [_Loaded(self._device, self._judge, runnable, owner) for runnable in runnables]
            for m in counts:
                runs = self._runs(workspace_bytes, expected_us, _TRIAL_GRAPH_US, [m])
                survey[m] = self._in_turns([each.graph(runs) for each in loaded], len(runs), _SURVEY_US)
        return survey

    def _in_turns(self, graphs: Sequence[Graph], runs: int, total_us: float) -> list[list[float]]:
        rounds = [[self._time_us(graph, runs) for graph in graphs]]
        if (round_us := sum(rounds[0])) < 4 * _RACE_US:  # the first round only warms up, unless it is very long
            count = max(3, min(_RACE_SAMPLES, int(total_us / round_us)))
            rounds = [[self._time_us(graph, runs) for graph in graphs] for _ in range(count)]
        return [[time_us / runs for time_us in samples] for samples in zip(*rounds, strict=True)]

    def _time_us(self, graph: Graph, runs: int) -> float:
        for operands in self._sets[:runs]:
            self._judge.restore(operands)
        return graph.time_us()

    def _check(self, loaded: _Loaded, integers: bool, setting: Setting = FRESH, m: int | None = None) -> float:
        """With `m`, a call with that many tokens makes the first rows of the result, and a whole one the others."""
        times: list[float] = []

        def run(buffers: Mapping[str, int]) -> None:
            if not (m and self._range):
                return times.append(loaded.graph([buffers]).time_us())
            with ExitStack() as owner:
                rows = FirstRows(self._device, self._range, m, buffers, owner)
                times.append(loaded.graph([rows.addresses | {TOKENS: m}, buffers]).time_us())
                rows.put_back()

        try:
            self._judge.check(run, loaded.runnable.plan.workspace_bytes, loaded.runnable.method, integers, setting)
        except WrongResult as error:
            raise WrongResult(f"with {m} tokens, {error}") if m else error from None
        loaded.check_packed()
        return times[0]

    def _check_in_use(self, loaded: _Loaded, m: int | None = None) -> None:
        for setting in self._judge.settings_in_use(loaded.runnable.plan.workspace_bytes):
            self._check(loaded, True, setting, m)

    def _runs(self, workspace_bytes: int, run_us: float, graph_us: float, counts: Sequence[int] = ()) -> list[Call]:
        """The calls in a graph: whole turns of the operand sets, as far as its length allows.

        A range has as many calls with each of `counts`, or else of a few that are spread over it.
        """
        if self._range and not counts:
            counts = timed_counts(*self._range.ends)
        least = self._range.at(counts[0]) if self._range else self._problem
        sets = min(operand_sets(least, self._device.info), ceil(_LONGEST_GRAPH_US / run_us))
        turns = min(ceil(graph_us / (run_us * sets * (len(counts) or 1))), _MAX_RUNS // sets)
        if self._judge.reads_outputs:
            sets, turns = min(sets * turns, MAX_SETS, sets + _SPARE_BYTES // self._problem.traffic_bytes), 1
        while len(self._sets) < sets:
            self._sets.append(self._job.enter_context(closing(Buffers(self._device, self._judge.sizes))))
            self._judge.fill(self._sets[-1], seed=len(self._sets))
        workspace = {WORKSPACE: self._judge.scratch.address(workspace_bytes)}
        turn = [buffers.addresses | workspace for buffers in self._sets[:sets]]
        if not counts:
            return [*turn * turns]
        return [buffers | self._offsets_at(m) | {TOKENS: m} for m in counts for buffers in turn * turns]

    def _offsets_at(self, m: int) -> dict[str, int]:
        if self._range and m not in self._offsets:
            self._offsets[m] = shrunken_groups(self._device, self._range, m, self._sets[0].addresses, self._job)
        return self._offsets[m]
