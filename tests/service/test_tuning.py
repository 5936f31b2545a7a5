"""The whole service on the CPU backend."""

import hashlib
import json
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.service.running import ENDLESS, GEMM, PATIENCE, QUICK, Served, eventually

CONV = {"op": "conv", "shape": "1x4x8x9,6x4x3x3", "pad": 1, "stride": [2, 1]}


@pytest.fixture(scope="module")
def tuned(server):
    return server.tune(GEMM | {"budget": {"trials": 2}})


def job_count(server):
    return len(server.http.get("/jobs").json()["items"])


def execute(db, statement, *values):
    with closing(sqlite3.connect(db, timeout=PATIENCE)) as connection, connection:
        connection.execute(statement, values)


def loose_trials(db):
    with closing(sqlite3.connect(db, timeout=PATIENCE)) as connection:
        return connection.execute("SELECT count(*) FROM trials WHERE result_id IS NULL").fetchone()[0]


def test_a_result_is_a_verified_plan_with_timings(server, tuned):
    [device] = server.http.get("/devices").json()
    assert (tuned["match"], tuned["verified"], tuned["stale"]) == ("exact", True, False)
    assert (tuned["device"]["key"], device["workers"]) == (device["key"], 1)
    assert [operand["shape"] for operand in tuned["operands"]] == [[1, 24, 12], [1, 12, 20], [1, 24, 20]]
    assert 0 < tuned["timing"]["min_us"] <= tuned["timing"]["median_us"]
    assert (tuned["search"]["trials"], tuned["search"]["complete"]) == (2, True)


def test_a_result_has_its_source_binary_and_trials(server, tuned):
    path = f"/results/{tuned['id']}"
    source, binary, trials = (server.http.get(f"{path}/{part}") for part in ("source", "binary", "trials"))
    assert server.http.get(path).json()["config"] == tuned["config"]
    assert hashlib.sha256(source.content).hexdigest() == tuned["source_sha256"]
    assert binary.content.startswith(b"\x7fELF")
    assert tuned["config"] in [trial["config"] for trial in trials.json() if trial["outcome"] == "ok"]


def test_any_spelling_is_answered_from_the_store(server, tuned):
    jobs = job_count(server)
    best = server.http.get("/best?op=GEMM&m=24&n=20&k=12&dtype=float32&lda=12&device=cpu").json()
    response = server.http.post("/tune?wait=0", json=best["problem"])
    assert (response.json(), response.headers["hiptune-stored"]) == (best, "true")
    assert server.tune(GEMM | {"templates": [best["template"]]}) == best
    assert job_count(server) == jobs


def test_the_case_of_a_value_does_not_matter(server, tuned):
    name = tuned["template"]
    assert server.tune(GEMM | {"templates": [name.upper()]})["template"] == name
    for query, value in [("/results?template=", name), ("/jobs?state=", "done")]:
        items = server.http.get(query + value).json()["items"]
        assert items
        assert server.http.get(query + value.upper()).json()["items"] == items


def test_curl_needs_no_content_type(server, tuned):
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert server.http.post("/tune", content=json.dumps(GEMM), headers=form).json()["match"] == "exact"


def test_a_miss_says_how_to_tune_it(server):
    query = "/best?op=conv&shape=1x4x8x9,6x4x3x3&pad=1&stride=2x1&layout=nhwc"
    miss = server.http.get(query)
    assert (miss.status_code, miss.json()["code"]) == (404, "not_tuned")
    body = json.loads(miss.json()["detail"].partition("POST /tune with ")[2])
    response = server.http.post("/tune", json=QUICK | body, params={"wait": PATIENCE})
    assert (response.json(), response.headers["hiptune-stored"]) == (server.http.get(query).json(), "false")


def test_identical_requests_share_one_search(server):
    jobs = job_count(server)
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(server.tune, [CONV] * 20))
    assert results == [results[0]] * 20
    assert job_count(server) == jobs + 1


def test_force_searches_again_and_can_be_polled(server, tuned):
    accepted = server.http.post("/tune?wait=0", json=GEMM | {"force": True, "budget": {"trials": 1}})
    assert (accepted.status_code, accepted.json()["state"]) == (202, "queued")
    job = server.http.get(accepted.headers["location"], params={"wait": PATIENCE}).json()
    assert (job["state"], job["progress"]["fraction"], job["error"]) == ("done", 1, None)
    assert server.http.get("/best", params=GEMM).json() == job["result"]
    assert server.http.delete(accepted.headers["location"]).json() == job


@pytest.mark.parametrize("column", ["template_sha256", "compiler"])
def test_a_stale_result_is_served_marked_and_tuned_again(server, tuned, column):
    old_id = server.http.get("/best", params=GEMM).json()["id"]
    changes = f"{column} = 'old', document = json_set(document, '$.{column}', 'old')"
    execute(server.db, f"UPDATE results SET {changes} WHERE id = ?", old_id)
    assert server.http.get("/best", params=GEMM).json()["stale"]
    assert server.http.get(f"/results/{old_id}").json()["stale"]
    fresh = server.tune(GEMM)
    assert not fresh["stale"]
    assert server.http.get("/best", params=GEMM).json() == fresh


def test_cancelling_keeps_the_best_so_far_until_a_search_completes(server):
    problem = {"op": "gemm", "shape": "40x48x32"}
    job = server.http.delete(server.start_endless(problem)).json()
    assert (job["state"], job["result"]["search"]["complete"]) == ("cancelled", False)
    assert server.http.get("/best", params=problem).json() == job["result"]
    assert server.tune(problem)["search"]["complete"]


def test_results_are_filtered_and_paged(server, tuned):
    server.tune(CONV)
    first = server.http.get("/results?limit=1").json()
    rest = server.http.get("/results", params={"cursor": first["next"]}).json()
    assert first["items"] + rest["items"] == server.http.get("/results").json()["items"]
    convolutions = server.http.get("/results?op=CONV&dtype=float32&device=cpu&best=true").json()["items"]
    assert {result["problem"]["op"] for result in convolutions} == {"conv"}
    assert server.http.get("/results?dtype=bf16").json() == {"items": [], "next": None}


def test_templates_show_their_space_for_a_problem(server, tuned):
    assert tuned["template"] in [template["name"] for template in server.http.get("/templates").json()]
    spaces = {each["name"]: each["space"] for each in server.http.get("/templates", params=GEMM).json()}
    space = spaces[tuned["template"]]
    assert space["configs"] > 1
    assert all(value in space["choices"][name] for name, value in tuned["config"].items())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"shape": "500000x500000x8"}, "memory"),
        ({"shape": "8192x8192x8192"}, "CPU"),
        ({"templates": ["no_such_template"]}, "no_such_template"),
    ],
)
def test_what_cannot_run_is_refused_without_a_job(server, tuned, body, cause):
    jobs = job_count(server)
    response = server.http.post("/tune", json=GEMM | body)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert job_count(server) == jobs


@pytest.mark.slow
def test_jobs_and_results_outlive_a_stop_and_a_crash(tmp_path):
    db, problem = tmp_path / "hiptune.db", {"op": "gemm", "shape": "40x48x32"}
    with Served(db) as first, ThreadPoolExecutor() as pool:
        result = first.tune(GEMM)
        waiter = pool.submit(first.http.post, "/tune?wait=3600", json=problem | ENDLESS)
        path = first.start_endless(problem)
        assert len(first.family()) > 1
        assert first.stop() == 0
        assert first.family() == []
        assert (waiter.result().status_code, waiter.result().headers["location"]) == (202, path)
    after_stop = loose_trials(db)
    with Served(db) as second:
        assert second.http.get("/best", params=GEMM).json() == result
        eventually(lambda: loose_trials(db) > after_stop)
        second.stop(signal.SIGKILL)
        eventually(lambda: not second.family())
    after_crash = loose_trials(db)
    # Spare the test the wait for the lease to lapse, and the hour's search.
    execute(db, "UPDATE jobs SET lease_until = 0, options = ?", json.dumps({"budget": {"trials": 1}}))
    with Served(db) as third:
        job = third.http.get(path, params={"wait": PATIENCE}).json()
        assert (job["state"], job["attempts"]) == ("done", 2)
        trials = third.http.get(f"/results/{job['result']['id']}/trials").json()
        assert len(trials) >= after_crash > after_stop > 0
        assert {trial["outcome"] for trial in trials} == {"ok"}
        assert third.stop(signal.SIGINT) == 0
        assert third.family() == []
