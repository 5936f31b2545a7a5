"""How a range is searched and cut into spans. A model stands in for the device, so that times are known."""

import threading
from collections import Counter
from concurrent.futures import Future
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiptune.kernels.planning.geometry import launch
from hiptune.kernels.space import Table
from hiptune.kernels.template import Build
from hiptune.model.modules import binaries_in, sources_in
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Rule
from hiptune.model.task import Budget, Options, Task
from hiptune.tuner import range_search, search
from hiptune.tuner import tuner as tuner_module
from hiptune.tuner.bands import bands, step_ends, time_limit
from hiptune.tuner.counts import timed_counts
from hiptune.tuner.sandbox import Failure
from tests.running import FORWARD, device_for
from tests.tuner.planted import Planted

RANGE = parse_problem({"op": "gemm", "m_min": 9, "m": 256, "n": 8, "k": 8, "constant_weights": True})
HEIGHTS = (16, 48, 64)


def time_us(height, m):
    """Each row of tiles costs its height, and a little more."""
    return -(-m // height) * (height + 6.0)


class Heights(Planted):
    name = "planted"
    parameters = {"height": "of a tile"}  # noqa: RUF012

    def __init__(self, packed_bytes=lambda height: 256):
        self.packed_bytes = packed_bytes

    def space(self, problem, device):
        return Table({"height": np.array(HEIGHTS)}).ranked(self.parameters, np.ones(len(HEIGHTS)))

    def build(self, problem, device, config):
        height = config["height"]
        rule = Rule(per=height)
        binds = launch(device, f"pack{height}", 1, (1,), ["b", "packed"]).model_copy(update={"binds": True})
        tiles = launch(device, "tiles", rule.at(problem.m), (1,), ["a", "packed", "out"])
        launches = [binds, tiles.model_copy(update={"by_m": rule})]
        return Build({"HEIGHT": height}, launches, packed_bytes=self.packed_bytes(height))


class Model:
    """The sandbox and the compilers. A binary is its source."""

    workers = 2

    def __init__(self):
        self.compiled, self.verified, self.wrong, self.scale = [], [], set(), 1.0

    def submit(self, source):
        self.compiled.append(source)
        (future := Future()).set_result(source.encode())
        return future

    def load(self, problem, verifier):
        self.band = problem

    def time_us(self, runnable, m):
        return self.scale * time_us(runnable.plan.launches[-1].by_m.per, m)

    def trial(self, runnable, best_us):
        return np.mean([self.time_us(runnable, m) for m in timed_counts(*self.band.ends)])

    def survey(self, runnables, counts, expected_us):
        return {m: [[self.time_us(it, m)] for it in runnables] for m in counts}

    def verify(self, runnable, integers, counts):
        binds, tiles = runnable.plan.launches
        if any((tiles.by_m.per, m) in self.wrong for m in counts):
            raise Failure("wrong_result", "planted")
        self.verified += [(binds.kernel, tiles.by_m.per, m) for m in counts]

    def expect(self, method, integers):
        pass

    abandon = unload = lambda self: None


@pytest.fixture
def model(monkeypatch):
    model = Model()
    for name in ("Sandbox", "CompilePool"):
        monkeypatch.setattr(tuner_module, name, lambda *_: model)
    return model


def tune(template=None, on_progress=lambda progress: None, cancelled=None, budget=None, **fields):
    device, template = device_for(FORWARD).info, template or Heights()
    task = Task(problem=RANGE, options=Options(budget=budget or Budget()), **fields)
    return tuner_module.Tuner(device).tune(task, on_progress, cancelled, {template: template.space(RANGE, device)})


def heights(report):
    return [(span.m_min, span.m, span.config["height"]) for span in report.answer.result.spans]


@given(st.integers(1, 10_000), st.integers(1, 10_000))
def test_bands_and_steps_cover_any_range(m_min, width):
    found = bands(RANGE.between(m_min, m_min + width))[::-1]
    assert (found[0].m_min, found[-1].m) == (m_min, m_min + width)
    assert all(upper.m_min == lower.m + 1 for lower, upper in pairwise(found))
    for band in found:
        ends = step_ends(band.m_min, band.m)
        assert band.m_min <= ends[0]
        assert ends == sorted({*ends, band.m})
        assert len(ends) <= 16


def test_the_default_time_grows_with_the_range():
    limits = [time_limit(RANGE.between(*ends), Budget()) for ends in ((1, 8192), (100, 120), (64, 64))]
    assert limits == [54, 8, 8]
    assert time_limit(RANGE, Budget(seconds=3)) == 3


def test_each_count_gets_nearly_its_best_config_and_is_verified_with_one_packing(model):
    progress = []
    report = tune(on_progress=progress.append)
    result = report.answer.result
    for m in range(9, 257):
        assert time_us(result.nearest_span(m).config["height"], m) <= 1.07 * min(time_us(it, m) for it in HEIGHTS)
    assert heights(report)[0] == (9, 32, 16)  # two bands, in one span
    assert all(lower[2] != upper[2] for lower, upper in pairwise(heights(report)))
    for m_min, m, height in heights(report):
        assert {(result.launches[0].kernel, height, end) for end in (m_min, m)} <= set(model.verified)
    assert [step.trials for step in progress] == list(range(1, 16))
    assert [step.fraction for step in progress] == sorted(step.fraction for step in progress)


def test_a_config_that_suits_one_count_alone_is_tried_and_wins_there(model, monkeypatch):
    """Its estimate and its time over the band are both the worst."""

    def spiked_us(height, m):
        return (50.0 if m == 160 else 200.0) if height == 40 else 100.0 + height / 100

    class Spiked(Heights):
        extensions = frozenset({"constant_weights"})

        def space(self, problem, device):
            table = Table({"height": np.arange(1, 41)})
            return table.ranked(self.parameters, np.array([spiked_us(it, problem.m) for it in table.height]))

    monkeypatch.setattr(model, "time_us", lambda runnable, m: spiked_us(runnable.plan.launches[-1].by_m.per, m))
    assert (145, 160, 40) in heights(tune(Spiked(), budget=Budget(trials=15)))


def test_spans_share_their_modules_and_each_is_compiled_once(model):
    answer = tune().answer
    sources, binaries = sources_in(answer.result, answer.source), binaries_in(answer.result, answer.binary)
    assert len(answer.result.spans) > len(sources) == len(HEIGHTS)
    assert binaries == [source.encode() for source in sources]
    assert all(f"HEIGHT = {span.config['height']};" in sources[span.module] for span in answer.result.spans)
    assert len(model.compiled) == len(set(model.compiled))


def test_a_winner_that_is_wrong_at_one_count_gives_way(model):
    model.wrong = {(16, 9)}
    report = tune()
    assert heights(report)[:2] == [(9, 16, 48), (17, 32, 16)]
    assert [(it.span, it.config) for it in report.trials if it.outcome != "ok"] == [((9, 16), {"height": 16})]


def test_a_band_with_no_right_candidate_is_named(model):
    model.wrong = {(height, 17) for height in HEIGHTS}
    report = tune()
    assert report.answer is None
    assert report.error.startswith("For 17 to 32 tokens: None of the 3 candidates was right")


def test_a_config_that_packs_otherwise_is_rejected(model):
    report = tune(Heights(packed_bytes=lambda height: 512 if height == 16 else 256))
    assert {height for _, _, height in heights(report)} == {48, 64}
    assert "packs its weights otherwise" in next(it.detail for it in report.trials if it.span == (9, 16) and it.detail)


def test_trials_are_shared_out_among_the_bands(model):
    spans = [trial.span for trial in tune(budget=Budget(trials=7)).trials]
    assert spans == [(129, 256)] * 2 + [(65, 128)] * 2 + [(33, 64), (17, 32), (9, 16)]


def test_a_band_is_searched_even_after_a_final_that_outlasts_its_share(model, monkeypatch):
    now, survey = [0.0], model.survey

    def slow_survey(*arguments):
        now[0] += 30 if model.band.m == 256 else 1
        return survey(*arguments)

    for module in (search, range_search):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(model, "survey", slow_survey)
    spans = Counter(trial.span for trial in tune(budget=Budget(seconds=60)).trials)
    assert list(spans.values()) == [len(HEIGHTS)] * 5


def test_a_cancelled_search_leaves_its_trials_to_the_next(model):
    cancelled = threading.Event()
    report = tune(on_progress=lambda progress: progress.trials == 4 and cancelled.set(), cancelled=cancelled)
    assert (report.answer, report.error, len(report.trials)) == (None, None, 4)
    failed = report.trials[0].model_copy(update={"outcome": "wrong_result", "time_us": None})
    again = tune(earlier=(failed,)).trials
    assert {it.span for it in again if it.config == failed.config} == {it.span for it in again} - {failed.span}


def test_the_stored_best_gives_way_only_to_a_clear_gain(model):
    stored = tune(budget=Budget(trials=1)).answer
    better = tune().answer
    gain = stored.result.typical_us / better.result.typical_us
    assert gain > 1.03
    assert tune(incumbent=stored).answer.result.id == better.result.id
    model.scale = gain / 1.02
    assert tune(incumbent=stored).answer.result.id == stored.result.id
    stale = stored.model_copy(update={"result": stored.result.model_copy(update={"stale": True})})
    assert tune(incumbent=stale).answer.result.id == better.result.id
