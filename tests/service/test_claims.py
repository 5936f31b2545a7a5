"""What a claim tells a worker of earlier searches, and how its own trials are kept."""

import threading
import time

import pytest
from sqlalchemy import update

from hiptune import HiptuneError
from hiptune.db import tables, trials
from hiptune.kernels import registry
from hiptune.model.result import Trial
from hiptune.model.task import Progress, Report
from hiptune.service.jobs import dispatch
from hiptune.service.workers import searcher, worker
from tests.service.bare import AMD, answer
from tests.service.running import GEMM, PATIENCE, eventually

pytestmark = pytest.mark.both_engines


def trial(bx, **changes):
    origin = {"template_sha256": registry.templates()["tiled_gemm"].sha256, "compiler": AMD.device.compiler}
    return Trial(**{"template": "tiled_gemm", "config": {"bx": bx}, "outcome": "ok", "time_us": bx} | origin | changes)


@pytest.fixture
def claim(bare):
    bare.join(AMD)

    def submit_and_claim(body=GEMM):
        assert bare.http.post("/tune?wait=0", json=body | {"force": True}).status_code == 202
        return bare.dispatcher.claim(AMD)

    return submit_and_claim


def finish(bare, claimed, *tried, index=1):
    found = answer(claimed.task.problem, index)
    bare.dispatcher.report(claimed.lease, Report(answer=found, promote=True, trials=tried))
    return found.result.id


def shown(bare, result_id):
    return [Trial(**fields) for fields in bare.http.get(f"/results/{result_id}/trials").json()]


def test_a_claim_carries_the_three_nearest_with_their_trials(bare, claim):
    ids = {m: finish(bare, claim(GEMM | {"shape": f"{m}x20x12"}), trial(m)) for m in (8, 24, 30, 400, 16)}
    task = claim().task
    assert [(it.result.id, it.trials) for it in task.neighbours] == [(ids[m], (trial(m),)) for m in (30, 16, 8)]
    assert (task.incumbent.result.id, task.earlier) == (ids[24], (trial(24),))


def test_earlier_trials_are_current_distinct_and_bounded(bare, claim, monkeypatch):
    finish(bare, claim(), trial(1), trial(2), trial(3, compiler="old"), trial(4, template_sha256="old"))
    finish(bare, claim(), trial(1, time_us=9), trial(5), index=2)
    assert claim(GEMM | {"seed": 1}).task.earlier == (trial(2), trial(1, time_us=9), trial(5))
    monkeypatch.setattr(trials, "MAX_EARLIER", 1)
    assert claim(GEMM | {"seed": 2}).task.earlier == (trial(5),)


def test_a_lapsed_attempts_trials_are_reused_and_shown_once(bare, claim):
    first = claim().lease
    for sent in ([trial(1)], [trial(1), trial(2)]):
        bare.dispatcher.heartbeat(first, Progress(), sent)
    with bare.database.write() as connection:
        connection.execute(update(tables.jobs).values(lease_until=0))
    second = bare.dispatcher.claim(AMD)
    assert second.task.earlier == (trial(1), trial(2))
    assert not bare.dispatcher.heartbeat(first, Progress(), [trial(9)])
    bare.dispatcher.heartbeat(second.lease, Progress(), [trial(3)])
    wrong = trial(3, outcome="wrong_result", time_us=None)
    assert shown(bare, finish(bare, second, wrong, trial(4))) == [trial(1), trial(2), wrong, trial(4)]


def test_a_local_worker_takes_no_job_from_another_after_a_freeze(bare, claim, monkeypatch):
    lease, real = claim().lease, time.time
    monkeypatch.setattr(time, "time", lambda: real() + 12)
    monkeypatch.setattr(dispatch, "IDLE_SECONDS", 0)
    assert bare.dispatcher.claim(AMD.model_copy(update={"id": "idle"})) is None
    assert bare.dispatcher.heartbeat(lease, Progress(), [])


def test_a_job_inherits_the_trials_of_one_that_ended_empty_but_not_of_one_still_running(bare, claim):
    running, failed = claim(GEMM | {"seed": 1}), claim(GEMM | {"seed": 2})
    bare.dispatcher.heartbeat(running.lease, Progress(), [trial(1)])
    bare.dispatcher.report(failed.lease, Report(answer=None, trials=(trial(2), trial(3, compiler="old"))))
    assert shown(bare, finish(bare, claim(), trial(4))) == [trial(2), trial(4)]
    assert shown(bare, finish(bare, running, trial(1), index=2)) == [trial(1)]


def test_a_trial_is_written_once_unless_the_final_check_changes_it(bare, monkeypatch):
    def save(connection, lease, problem_key, device_key, tried):
        written.extend(tried)
        return real(connection, lease, problem_key, device_key, tried)

    class ScriptedTuner:
        def __init__(self, device, ordinal):
            self.close = lambda: None

        def tune(self, task, on_progress, cancelled, on_trial):
            on_trial(trial(1))
            on_trial(trial(2))
            eventually(lambda: len(written) == 2)
            on_trial(trial(3))
            return Report(answer=answer(GEMM), trials=(wrong, trial(2), trial(3)))

    written, real, stopping = [], trials.save, threading.Event()
    wrong = trial(1, outcome="wrong_result", time_us=None)
    monkeypatch.setattr(trials, "save", save)
    monkeypatch.setattr(searcher, "new_tuner", ScriptedTuner)
    bare.join(AMD)
    thread = threading.Thread(target=worker.Worker(bare.dispatcher, AMD, 0, 0.01).run, args=[stopping], daemon=True)
    thread.start()
    result = bare.http.post("/tune", json=GEMM).json()
    stopping.set()
    bare.service.doorbell.ring()
    thread.join()
    assert written == [trial(1), trial(2), trial(3), wrong]
    assert shown(bare, result["id"]) == [wrong, trial(2), trial(3)]


@pytest.mark.parametrize("ending", ["stop", "error"])
def test_a_worker_keeps_its_trials_through_a_lost_heartbeat_and_a_bad_end(bare, claim, monkeypatch, ending):
    stopping, lost, delivered = threading.Event(), threading.Event(), threading.Event()
    wrong, heartbeat = trial(1, outcome="wrong_result", time_us=None), bare.dispatcher.heartbeat

    def flaky(lease, progress, tried):
        if tried and not lost.is_set():
            lost.set()
            raise OSError("the disk is full")
        if tried:
            delivered.set()
        return heartbeat(lease, progress, tried)

    class ScriptedTuner:
        def __init__(self, device, ordinal):
            self.close = lambda: None

        def tune(self, task, on_progress, cancelled, on_trial):
            on_trial(trial(1))
            assert delivered.wait(PATIENCE)
            on_trial(trial(2))
            if ending == "error":
                raise HiptuneError("The device is lost.")
            stopping.set()
            return Report(answer=None, trials=(wrong, trial(2)))

    monkeypatch.setattr(searcher, "new_tuner", ScriptedTuner)
    monkeypatch.setattr(bare.dispatcher, "heartbeat", flaky)
    path = bare.http.post("/tune?wait=0", json=GEMM).headers["location"]
    thread = threading.Thread(target=worker.Worker(bare.dispatcher, AMD, 0, 0.01).run, args=[stopping], daemon=True)
    thread.start()
    eventually(lambda: stopping.is_set() or bare.http.get(path).json()["state"] == "failed")
    stopping.set()
    bare.service.doorbell.ring()
    thread.join()
    assert claim(GEMM | {"seed": 1}).task.earlier == (wrong if ending == "stop" else trial(1), trial(2))
