"""Verifies and times compiled candidates. It lives in the sandbox's process, since any of them may kill it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from math import ceil, inf
from statistics import median

from hiptune.devices.backends import open_device
from hiptune.devices.base import Device, DeviceError, Graph
from hiptune.kernels.template import Method
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.plan import PACKED_WEIGHTS, WORKSPACE, Plan
from hiptune.model.problem import Problem
from hiptune.tuner.buffers import Buffers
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
_HOPELESS = 2.5  # times the best so far
_COLD_START_US = 25  # what a first, lone run may add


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
        homes = zip(runnable.binaries, runnable.plan.launches, strict=True)
        try:
            launchers = [(launch.binds, modules[binary].launcher(launch)) for binary, launch in homes]
            for module in modules.values():
                judge.prepare(module)
        except DeviceError as error:
            raise Unlaunchable(str(error)) from None
        self._binders = [launcher for binds, launcher in launchers if binds]
        self._launchers = [launcher for binds, launcher in launchers if not binds]
        self._packed: dict[tuple[int, ...], Buffers] = {}

    def graph(self, runs: Sequence[Mapping[str, int]]) -> Graph:
        """Launches that bind are no part of it."""
        runs = list(map(self._bound, runs)) if self._binders else runs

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
        self._problem = problem
        judge = GivenJudge(self._device, given, binary) if given else Verifier(self._device, problem, binary)
        self._judge: Judge = self._job.enter_context(closing(judge))
        self._sets: list[Buffers] = []

    def release(self) -> None:
        self._job.close()
        self._device.trim()

    def expect(self, method: Method, integers: bool) -> None:
        self._judge.expect(method, integers)

    def verify(self, runnable: Runnable, integers: bool) -> None:
        """Integers show every fault but a loss of precision, so the checks of a kernel in use need only those."""
        with ExitStack() as owner:
            loaded = _Loaded(self._device, self._judge, runnable, owner)
            self._check(loaded, integers)
            if integers:
                self._time_us(loaded.graph(self._runs(runnable.plan.workspace_bytes, _LONGEST_GRAPH_US, 1)), runs=1)
                self._check_in_use(loaded)
                for setting in self._judge.rare_settings():
                    self._check(loaded, True, setting)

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
            rounds = [[self._time_us(graph, len(runs)) for graph in graphs]]
            if (round_us := sum(rounds[0])) < 4 * _RACE_US:  # the first round only warms up, unless it is very long
                count = max(3, min(_RACE_SAMPLES, int(_RACE_US / round_us)))
                rounds = [[self._time_us(graph, len(runs)) for graph in graphs] for _ in range(count)]
        return [[time_us / len(runs) for time_us in samples] for samples in zip(*rounds, strict=True)]

    def _time_us(self, graph: Graph, runs: int) -> float:
        for operands in self._sets[:runs]:
            self._judge.restore(operands)
        return graph.time_us()

    def _check(self, loaded: _Loaded, integers: bool, setting: Setting = FRESH) -> float:
        times: list[float] = []

        def run(buffers: Mapping[str, int]) -> None:
            times.append(loaded.graph([buffers]).time_us())

        self._judge.check(run, loaded.runnable.plan.workspace_bytes, loaded.runnable.method, integers, setting)
        loaded.check_packed()
        return times[0]

    def _check_in_use(self, loaded: _Loaded) -> None:
        for setting in self._judge.settings_in_use(loaded.runnable.plan.workspace_bytes):
            self._check(loaded, True, setting)

    def _runs(self, workspace_bytes: int, run_us: float, graph_us: float) -> Sequence[Mapping[str, int]]:
        """The buffers of each run in a graph: whole turns of the operand sets, as far as its length allows."""
        sets = min(operand_sets(self._problem, self._device.info), ceil(_LONGEST_GRAPH_US / run_us))
        turns = min(ceil(graph_us / (run_us * sets)), _MAX_RUNS // sets)
        if self._judge.reads_outputs:
            sets, turns = min(sets * turns, MAX_SETS, sets + _SPARE_BYTES // self._problem.traffic_bytes), 1
        while len(self._sets) < sets:
            self._sets.append(self._job.enter_context(closing(Buffers(self._device, self._judge.sizes))))
            self._judge.fill(self._sets[-1], seed=len(self._sets))
        workspace = {WORKSPACE: self._judge.scratch.address(workspace_bytes)}
        return [buffers.addresses | workspace for buffers in self._sets[:sets]] * turns
