import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import update

from hiptune.db import fleet, jobs, results, tables, trials
from hiptune.db.database import Database
from hiptune.devices.targets import describe
from hiptune.model.job import Lost, TuneRequest, WorkerInfo
from hiptune.model.ops import parse_problem
from hiptune.model.queries import JobQuery
from hiptune.model.result import Result, Search, Timing, Trial
from hiptune.model.task import Artifact, Progress, Report

GEMM = {"op": "gemm", "shape": "8x8x8"}
PROBLEM = parse_problem(GEMM)
AMD = WorkerInfo(id="amd", device=describe("gfx942"))
NVIDIA = WorkerInfo(id="nvidia", device=describe("sm_90"))
TRIAL = Trial(template="t", config={"bx": 8}, outcome="ok", time_us=1, template_sha256="h", compiler="c")

pytestmark = pytest.mark.both_engines


@pytest.fixture
def db(location):
    with closing(Database(location)) as database, database.write() as connection:
        fleet.announce(connection, AMD)
        fleet.announce(connection, NVIDIA)
        yield connection


def submit(db, asked_at=None, **settings):
    return jobs.submit(db, TuneRequest.parse(GEMM | settings), AMD.device.key, asked_at or time.time())


def found(result_id, time_us=5.0, complete=True, promote=True):
    times = dict.fromkeys(["median_us", "min_us", "max_us", "default_us"], time_us)
    result = Result(
        id=result_id, problem=PROBLEM, device=AMD.device.identity, created_at=datetime.now(UTC),
        compiler="c", compile_options=(), source_sha256="s", template="t", template_sha256="h", config={},
        operands=PROBLEM.operands, launches=(), timing=Timing(samples=1, tflops=1, gbytes_per_s=1, **times),
        search=Search(trials=1, failed=0, seconds=1, complete=complete),
    )  # fmt: skip
    answer = Artifact(result=result, source=f"// {result_id}", binary=b"\0\xff")
    return Report(answer=answer, promote=promote, trials=(TRIAL,))


def run(db, report):
    job = submit(db)
    jobs.report(db, jobs.claim(db, AMD).lease, report)
    return jobs.get(db, job.id)


def best(db):
    return results.get_best(db, PROBLEM.key, AMD.device.key)


def fall_silent(db, noticed=True):
    db.execute(update(tables.jobs).where(tables.jobs.c.state == "running").values(lease_until=0))
    db.execute(update(tables.workers).values(seen_at=0))
    if noticed:
        jobs.requeue_lapsed(db, time.time())


def test_jobs_go_to_their_device_in_order(db):
    first, second, third = (submit(db, seed=seed) for seed in range(3))
    assert jobs.claim(db, NVIDIA) is None
    assert jobs.claim(db, AMD, only=second.id).lease.job_id == second.id
    assert [jobs.claim(db, AMD).lease.job_id for _ in range(2)] == [first.id, third.id]
    assert jobs.claim(db, AMD) is None


def test_a_request_joins_a_job_that_was_unfinished_when_it_came_in(db):
    job, asked_at = submit(db), time.time()
    lease = jobs.claim(db, AMD).lease
    assert submit(db).id == job.id
    jobs.report(db, lease, found("a"))
    assert submit(db, asked_at).id == job.id
    assert submit(db, time.time() + 1).id != job.id


def test_a_claim_carries_the_stored_best(db):
    report = found("a")
    run(db, report)
    submit(db)
    assert jobs.claim(db, AMD).task.incumbent == report.answer.model_copy(update={"result": best(db)})


def test_a_silent_workers_job_passes_on_and_its_late_report_is_ignored(db):
    job = submit(db)
    old = jobs.claim(db, AMD).lease
    fall_silent(db)
    new = jobs.claim(db, AMD).lease
    assert not jobs.heartbeat(db, old, Progress(trials=9))
    assert jobs.heartbeat(db, new, Progress(trials=2))
    jobs.report(db, old, found("late"))
    job = jobs.get(db, job.id)
    assert (job.state, job.attempts, job.progress.trials, best(db)) == ("running", 2, 2, None)


def test_a_heartbeat_keeps_the_job_and_the_worker(db):
    submit(db)
    lease = jobs.claim(db, AMD).lease
    fall_silent(db, noticed=False)
    assert not fleet.live_workers(db)
    assert jobs.heartbeat(db, lease, Progress())
    assert jobs.claim(db, AMD) is None
    assert fleet.live_workers(db) == {AMD.device.key: 1}
    assert len(fleet.known_devices(db)) == 2


def test_a_job_that_kills_its_workers_fails(db):
    job = submit(db)
    for _ in range(jobs.MAX_ATTEMPTS):
        assert jobs.claim(db, AMD)
        fall_silent(db)
    assert jobs.claim(db, AMD) is None
    job = jobs.get(db, job.id)
    assert job.state == "failed"
    assert "3 attempts" in job.error


def test_a_job_that_kills_its_search_fails_with_the_cause(db):
    job = submit(db)
    for _ in range(jobs.MAX_ATTEMPTS):
        jobs.report(db, jobs.claim(db, AMD).lease, Lost(answer=None, error="It was killed by SIGKILL."))
    job = jobs.get(db, job.id)
    assert (job.state, job.error) == ("failed", "Its search died in each of 3 attempts. It was killed by SIGKILL.")


def test_an_orderly_stop_costs_no_attempt(db):
    job = submit(db)
    jobs.claim(db, AMD)
    jobs.release(db, AMD.id)
    assert jobs.get(db, job.id) == job


def test_cancelling_keeps_the_best_so_far(db):
    job = submit(db)
    lease = jobs.claim(db, AMD).lease
    jobs.cancel(db, job.id)
    assert submit(db).id != job.id
    assert not jobs.heartbeat(db, lease, Progress())
    jobs.report(db, lease, found("a", complete=False))
    job = jobs.get(db, job.id)
    assert (job.state, job.result.id, best(db).complete) == ("cancelled", "a", False)


def test_a_job_that_nobody_runs_is_cancelled_at_once(db):
    abandoned, queued = submit(db, seed=1), submit(db, seed=2)
    jobs.claim(db, AMD)
    fall_silent(db, noticed=False)
    for job in (abandoned, queued):
        jobs.cancel(db, job.id)
        assert jobs.get(db, job.id).state == "cancelled"


def test_a_cancelled_job_is_not_resumed_after_its_worker_dies(db):
    job = submit(db)
    jobs.claim(db, AMD)
    jobs.cancel(db, job.id)
    fall_silent(db)
    assert jobs.claim(db, AMD) is None
    assert jobs.get(db, job.id).state == "cancelled"


def test_a_search_that_finds_nothing_fails_with_its_reason(db):
    job = run(db, Report(answer=None, error="Every candidate was wrong.", trials=(TRIAL,)))
    assert (job.state, job.error, job.result) == ("failed", "Every candidate was wrong.", None)


def test_reporting_twice_stores_once(db):
    submit(db)
    lease = jobs.claim(db, AMD).lease
    jobs.report(db, lease, found("a"))
    jobs.report(db, lease, found("a"))
    assert trials.of_result(db, "a") == [TRIAL]


def test_the_same_id_gets_fresh_timings_and_more_trials(db):
    first = run(db, found("a", 5.0)).result
    run(db, found("a", 6.0, complete=False))
    stored = best(db)
    assert (stored.timing.median_us, stored.created_at, stored.complete) == (6.0, first.created_at, True)
    assert trials.of_result(db, "a") == [TRIAL, TRIAL]


def test_the_tuner_decides_what_is_best_and_old_ids_stay(db):
    run(db, found("a", 5.0))
    run(db, found("b", 1.0, promote=False))
    assert best(db).id == "a"
    run(db, found("c", 9.0))
    assert best(db).id == "c"
    assert results.artifact(db, results.get(db, "a")).source == "// a"
    assert results.best_ids(db, ["a", "b", "c"]) == dict.fromkeys("abc", "c")


@pytest.mark.parametrize(("later_us", "winner"), [(9.0, "earlier"), (1.0, "later")])
def test_of_two_searches_at_once_the_faster_result_wins(db, later_us, winner):
    submit(db, seed=1)
    submit(db, seed=2)
    one, other = jobs.claim(db, AMD).lease, jobs.claim(db, AMD).lease
    jobs.report(db, one, found("earlier", 5.0))
    jobs.report(db, other, found("later", later_us))
    assert best(db).id == winner


def test_pages_cover_every_job_once_while_more_arrive(db):
    ids = [submit(db, seed=seed).id for seed in range(4)]
    first = jobs.page(db, JobQuery(limit=2))
    submit(db, seed=9)
    second = jobs.page(db, JobQuery(limit=2, cursor=first.next))
    assert [job.id for job in first.items + second.items] == ids[::-1]
    assert second.next is None


def test_a_job_whose_op_is_gone_does_not_hold_up_the_queue(db):
    submit(db, seed=1)
    db.execute(update(tables.jobs).values(problem='{"op": "removed"}'))
    job = submit(db)
    assert jobs.claim(db, AMD) is None
    assert jobs.claim(db, AMD).lease.job_id == job.id
