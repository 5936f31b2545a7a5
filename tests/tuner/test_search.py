"""Budgets, cancellation, and the stored best's claim to its place."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hiptune.devices.compile_pool import CompilePool
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.model.task import Budget, Neighbour, Options, Task
from hiptune.tuner import search
from hiptune.tuner.compiles import Compiles
from hiptune.tuner.entry import Entry
from hiptune.tuner.final import run_final
from hiptune.tuner.sandbox import Failure
from hiptune.tuner.selftest import selftest

CONV = parse_problem({"op": "conv", "shape": "1x8x10x9,12x8x3x3", "pad": 1})


def task(incumbent=None, templates=None, **budget):
    return Task(problem=CONV, options=Options(budget=Budget(**budget), templates=templates), incumbent=incumbent)


def test_a_search_opens_with_each_default_and_stops_at_its_trials(tuner, device):
    progress = []
    report = tuner.tune(task(trials=7), progress.append)
    tried = [(trial.template, tuple(trial.config.items())) for trial in report.trials]
    assert len(set(tried)) == 7
    assert {(t.name, tuple(space.config(0).items())) for t, space in registry.spaces(CONV, device).items()} <= set(
        tried
    )
    assert [step.trials for step in progress] == [1, 2, 3, 4, 5, 6, 7]
    timing = report.answer.result.timing
    assert report.promote
    assert 0 < timing.min_us <= timing.median_us <= timing.max_us
    assert timing.tflops == pytest.approx(2 * 90 * 12 * 72 / timing.median_us / 1e6)


def test_a_tiny_budget_still_gives_a_verified_result(tuner):
    report = tuner.tune(task(seconds=1e-6))
    assert [trial.outcome for trial in report.trials] == ["ok"]
    assert report.answer.result.search.complete


def test_the_likeliest_template_is_measured_even_if_another_compiles_first_and_time_is_up(tuner, device, monkeypatch):
    favourite, measured, submit = registry.default_candidate(CONV, device), threading.Event(), CompilePool.submit
    with ThreadPoolExecutor(1) as late:

        def delaying(pool, source):
            future = submit(pool, source)
            if source != favourite.program.source:
                return future
            return late.submit(lambda: (measured.wait(30), future.result())[1])

        monkeypatch.setattr(CompilePool, "submit", delaying)
        monkeypatch.setattr(search.Search, "_out_of_time", lambda self, after=0: bool(self.entries))
        report = tuner.tune(task(seconds=60), lambda progress: measured.set())
    assert favourite.template.name in {trial.template for trial in report.trials if trial.outcome == "ok"}


def test_a_cancelled_search_keeps_the_best_so_far(tuner):
    cancelled = threading.Event()
    report = tuner.tune(task(trials=500), lambda progress: progress.trials == 2 and cancelled.set(), cancelled)
    assert (report.answer.result.search.trials, report.answer.result.search.complete) == (2, False)


def test_the_answer_comes_from_the_templates_asked_for_and_a_stale_best_gives_way(tuner):
    stored = tuner.tune(task(templates=["direct_conv"], trials=1)).answer
    assert tuner.tune(task(stored, ["winograd"], trials=1)).answer.result.template == "winograd"
    stale = stored.model_copy(update={"result": stored.result.model_copy(update={"stale": True})})
    assert tuner.tune(task(stale, ["explicit_gemm"], trials=1)).promote


def test_a_stored_best_whose_binary_was_damaged_is_compiled_again(tuner, monkeypatch):
    monkeypatch.setattr("hiptune.tuner.final.REQUIRED_GAIN", 1e9)
    stored = tuner.tune(task(templates=["direct_conv"], trials=1)).answer
    kept = tuner.tune(task(stored.model_copy(update={"binary": b""}), ["direct_conv"], trials=1)).answer
    assert (kept.result.created_at, kept.binary) == (stored.result.created_at, stored.binary)


def configs(trials):
    return [(trial.template, *trial.config.values()) for trial in trials]


def test_a_repeated_search_goes_on_from_its_stored_trials(tuner):
    heard = []
    first = tuner.tune(task(trials=8), on_trial=heard.append).trials
    assert configs(heard) == configs(first)
    again = tuner.tune(task(trials=8).model_copy(update={"earlier": first}))
    fastest = sorted(first, key=lambda trial: trial.time_us)[:4]
    assert set(configs(again.trials)) & set(configs(first)) == set(configs(fastest))
    assert again.answer.result.timing.default_us


@pytest.mark.parametrize("change", [{"compiler": "an older one"}, {"template_sha256": "0"}, {"outcome": "timeout"}, {}])
def test_a_stored_failure_counts_only_under_the_same_template_and_compiler(tuner, change):
    request = task(templates=["direct_conv"], trials=1)
    (default,) = tuner.tune(request).trials
    failed = default.model_copy(update={"outcome": "wrong_result", "time_us": None} | change)
    (tried,) = tuner.tune(request.model_copy(update={"earlier": (failed,)})).trials
    assert (tried.config == default.config) == bool(change)


def test_a_search_opens_with_the_stored_best_even_if_stale_and_with_its_neighbours_winner(tuner, device):
    stored = tuner.tune(task(templates=["direct_conv"], trials=1)).answer
    (space,) = registry.spaces(CONV, device, ["direct_conv"]).values()
    old, nearby = (stored.result.model_copy(update={"config": space.config(i), "stale": True}) for i in (-1, -2))
    request = task(stored.model_copy(update={"result": old}), ["direct_conv"], trials=1)
    assert tuner.tune(request).trials[0].config == old.config
    request = task(templates=["direct_conv"], trials=4).model_copy(update={"neighbours": (Neighbour(result=nearby),)})
    assert nearby.config in [trial.config for trial in tuner.tune(request).trials]


def test_neighbours_winners_leave_a_short_search_a_trial_for_the_default(tuner, device, monkeypatch):
    monkeypatch.setattr("hiptune.tuner.opening._GUESSES", 0)  # the default itself would be among them
    stored = tuner.tune(task(templates=["direct_conv"], trials=1)).answer.result
    (space,) = registry.spaces(CONV, device, ["direct_conv"]).values()
    near = tuple(Neighbour(result=stored.model_copy(update={"config": space.config(i)})) for i in (-1, -2, -3))
    report = tuner.tune(task(templates=["direct_conv"], trials=2).model_copy(update={"neighbours": near}))
    assert report.answer.result.timing.default_us


def test_only_the_default_budget_ends_when_gains_do(tuner, monkeypatch):
    monkeypatch.setattr(search, "_PATIENCE", 2)
    monkeypatch.setattr(search, "_GAIN", 1e9)
    assert len(tuner.tune(task(templates=["direct_conv"])).trials) == 3
    assert len(tuner.tune(task(templates=["direct_conv"], trials=5)).trials) == 5


def test_selftest_covers_every_template(device):
    if device.backend == "cpu":
        device = device.model_copy(update={"matrix": "mma"})
    trials = [trial for _, trial in selftest(device)]
    absent = set() if device.arch == "sm_90" else {name for name in registry.templates() if "wgmma" in name}
    if device.matrix == "none":
        absent |= {"warp_mma", "skinny_gemm", "weight_only_gemm", "patch_conv"}
        absent |= {"moe_mma", "moe_skinny", "moe_weight_only"}
    assert {trial.template for trial in trials} == set(registry.templates()) - absent
    assert [trial.detail for trial in trials if trial.outcome != "ok"] == []


class Scripted(Entry):
    """An entry with a known time, since real ones are too noisy to test a 3% rule."""

    def __init__(self, time_us, fails=None):
        super().__init__(SimpleNamespace(program=None), time_us=time_us)
        self.fails = fails

    runnable = property(lambda self: self)


COMPILES = SimpleNamespace(whole=lambda program: [], prepare_finalists=lambda leaders: None)


class ScriptedSandbox:
    def race(self, entries, expected_us):
        if any(entry.fails == "race" for entry in entries):
            raise Failure("crashed", "in the race")
        return [[entry.time_us] for entry in entries]

    def confirm(self, entry):
        if entry.fails == "floats":
            raise Failure("wrong_result", "on floats")


@pytest.mark.parametrize(("stored_us", "kept"), [(90, True), (102, True), (104, False)])
def test_the_stored_best_gives_way_only_to_a_gain_of_three_percent(stored_us, kept):
    new, stored = Scripted(100), Scripted(stored_us)
    verdict = run_final(ScriptedSandbox(), COMPILES, [new], stored, may_answer=True)
    assert (verdict.winner, verdict.is_best) == (stored if kept else new, True)
    verdict = run_final(ScriptedSandbox(), COMPILES, [new], stored, may_answer=False)
    assert (verdict.winner, verdict.is_best) == (new, not kept)


def test_a_finalist_that_fails_late_is_recorded_and_the_next_one_wins():
    entries = [Scripted(100, "race"), Scripted(101, "floats"), Scripted(300)]
    assert run_final(ScriptedSandbox(), COMPILES, entries, None, may_answer=False).winner is entries[2]
    assert [entry.failure and entry.failure.outcome for entry in entries] == ["crashed", "wrong_result", None]


def test_once_a_finalist_fails_the_next_ones_compile_side_by_side():
    entries, compiles, started = [Scripted(100 + it, "floats") for it in range(7)], Compiles(None), set()
    for place, entry in enumerate(entries):
        entry.candidate.program = place
    compiles.whole = lambda place: started.add(place) or []
    started_at_each_check = []

    class Watching(ScriptedSandbox):
        def confirm(self, entry):
            started_at_each_check.append(len(started))
            super().confirm(entry)

    assert run_final(Watching(), compiles, entries, None, may_answer=False) is None
    assert started_at_each_check == [1, 5, 6, 7, 7, 7, 7]
