"""No faulty candidate wins, each is recorded as what it is, and the search goes on."""

from contextlib import closing

import pytest

from hiptune.model.ops import parse_problem
from hiptune.model.task import Budget, Options, Task
from hiptune.tuner.rig import Runnable
from hiptune.tuner.sandbox import Failure, Sandbox
from hiptune.tuner.verifier_source import verifier_source
from tests.running import compiled
from tests.tuner.planted import FAULTS, Planted

EXPECTED = {
    "wrong_edge": ("wrong_result", "the element at offset 280 is"),
    "unwritten": ("wrong_result", "offset 280 was never written"),
    "dropped_term": ("wrong_result", "the element at offset 280 is"),
    "past_the_end": ("wrong_result", "past the end"),
    "before_the_start": ("wrong_result", "before the start"),
    "past_the_workspace": ("wrong_result", "past the end"),
    "into_an_input": ("wrong_result", "wrote to an input"),
    "into_a_gap": ("wrong_result", "offset 21, in a gap"),
    "stale_workspace": ("wrong_result", "offset 280"),
    "tf32": ("wrong_result", "but should be from"),
    "crash": ("crashed", ""),
    "hang": ("timeout", "no answer"),
    "no_compile": ("compile_error", "planted"),
    "too_many_threads": ("rejected", "2048 threads"),
}


def search(tuner, device, fields, *faults, trials=100, **hooks):
    problem, template = parse_problem({"op": "gemm", **fields}), Planted(*faults)
    task = Task(problem=problem, options=Options(budget=Budget(trials=trials)))
    report = tuner.tune(task, spaces={template: template.space(problem, device)}, **hooks)
    return report, {FAULTS[trial.config["fault"]]: trial for trial in report.trials}


def test_each_fault_is_recorded_and_the_sound_kernel_wins(tuner, device):
    report, trials = search(tuner, device, {"shape": "11x21x900", "ldc": 26}, *EXPECTED, "sound")
    assert {fault: trial.outcome for fault, trial in trials.items()} == {
        "sound": "ok",
        **{fault: outcome for fault, (outcome, _) in EXPECTED.items()},
    }
    for fault, (_, words) in EXPECTED.items():
        assert words in trials[fault].detail
        assert trials[fault].time_us is None
    result = report.answer.result
    assert FAULTS[result.config["fault"]] == "sound"
    assert (result.search.trials, result.search.failed, result.search.complete) == (15, 14, True)


IN_USE = {
    "counts_launches": "was never written, on a later launch with other inputs",
    "done_flag": "was never written, on a later launch with other inputs",
    "hides_the_poison": "when each byte of the workspace held 0x40",
    "trusts_zero": "when each byte of the workspace held 0x00",
    "clears_out": "when out was the addend",
}
UPDATE = {"shape": "11x21x90", "ldc": 26, "beta": 1}


def test_a_kernel_that_fails_only_in_use_never_leads_the_search(tuner, device):
    progress = []
    report, trials = search(tuner, device, UPDATE, *IN_USE, "sound", on_progress=progress.append)
    for fault, words in IN_USE.items():
        assert trials[fault].outcome == "wrong_result"
        assert words in trials[fault].detail
    assert FAULTS[report.answer.result.config["fault"]] == "sound"
    assert {step.best_us for step in progress} <= {None, trials["sound"].time_us}


def test_a_winner_is_checked_in_use_even_if_its_trial_was_not(device):
    problem, template = parse_problem({"op": "gemm", **UPDATE}), Planted()
    with closing(Sandbox(device)) as sandbox:
        sandbox.load(problem, compiled(device, verifier_source(problem)))
        for fault, words in IN_USE.items():
            program = template.program(problem, device, {"fault": FAULTS.index(fault)})
            runnable = Runnable([compiled(device, program.source)], program.plan, "direct")
            sandbox.trial(runnable, best_us=1e-3)
            with pytest.raises(Failure, match=words):
                sandbox.confirm(runnable)


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_one_dropped_term_in_half_a_million_shows(tuner, device, dtype):
    report, trials = search(tuner, device, {"shape": "2x3x500000", "dtype": dtype}, "dropped_term")
    assert trials["dropped_term"].outcome == "wrong_result"
    assert report.answer is None
    assert "None of the 1 candidates was right (1 wrong_result)" in report.error


def test_a_budget_of_one_trial_stretches_until_a_candidate_is_right(tuner, device):
    report, trials = search(tuner, device, {"shape": "11x21x900", "ldc": 26}, "unwritten", "sound", trials=1)
    assert list(trials) == ["unwritten", "sound"]
    assert report.answer.result.verified


def test_tf32_posing_as_fp32_gives_way_even_when_the_budget_is_spent(tuner, device):
    report, trials = search(tuner, device, {"shape": "11x21x900", "ldc": 26}, "tf32", "sound", trials=1)
    assert trials["tf32"].outcome == "wrong_result"
    assert FAULTS[report.answer.result.config["fault"]] == "sound"
