"""`/best` on a miss, with no worker and no GPU."""

import base64
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hiptune.db import fleet
from hiptune.kernels import registry
from hiptune.model.ops import parse_problem
from hiptune.model.task import DEFAULT_SECONDS, Report
from hiptune.service import core
from hiptune.service.fallback import planner
from hiptune.service.fallback.plan_id import PREFIX, PlanId
from tests.service.bare import AMD, answer, refusal, serving, store

ASKED = {"op": "gemm", "shape": "100x64x32"}
NEAR, FAR = ASKED | {"shape": "96x64x32"}, ASKED | {"shape": "100x256x256"}


@pytest.fixture
def idle(bare):
    """It knows a device whose worker has gone."""
    bare.join(AMD)
    with bare.database.write() as connection:
        fleet.forget(connection, AMD.id)
    return bare


@pytest.fixture
def consulted(monkeypatch):
    """The ids of the neighbours that plans have been made from."""
    ids, real = [], planner.guesses

    def noting(problem, device, neighbour, count):
        ids.append(neighbour.result.id)
        return real(problem, device, neighbour, count)

    monkeypatch.setattr(planner, "guesses", noting)
    return ids


def plan(running, **more):
    response = running.http.get("/best", params=ASKED | {"fallback": "nearest"} | more)
    assert response.status_code == 200, response.text
    return response.json()


def test_with_no_device_there_is_nothing_to_plan_for(bare):
    for more in ({"fallback": "nearest"}, {"tune": True}):
        assert refusal(bare.http.get("/best", params=ASKED | more)) == (404, "not_tuned", None)


@pytest.mark.both_engines
def test_each_better_result_takes_effect_at_once(idle, consulted):
    default = plan(idle)
    assert (default["match"], default["verified"], default["timing"]) == ("default", False, None)
    assert default["config"] == registry.default_candidate(parse_problem(ASKED), AMD.device).config
    for fields in (FAR, NEAR):
        neighbour = store(idle.database, answer(fields))
        near = plan(idle)
        assert consulted[-1] == neighbour.id
        assert (near["match"], near["verified"], near["timing"], near["problem"]["m"]) == ("nearest", False, None, 100)
    exact = store(idle.database, answer(ASKED))
    assert plan(idle, tune=True)["id"] == exact.id
    assert idle.http.get("/jobs").json()["items"] == []


@pytest.mark.both_engines
def test_a_plan_is_made_again_only_after_a_change_nearby(idle, consulted):
    former = store(idle.database, answer(NEAR))
    first = plan(idle)
    store(idle.database, answer(NEAR | {"dtype": "fp64"}))
    assert plan(idle) == first
    current = store(idle.database, answer(NEAR, id="retuned"))
    plan(idle)
    assert consulted == [former.id, current.id]


def test_a_plan_is_made_once_for_all_who_ask(idle, consulted):
    neighbour = store(idle.database, answer(NEAR))
    with ThreadPoolExecutor(8) as pool:
        plans = list(pool.map(plan, [idle] * 16))
    assert plans == [plans[0]] * 16
    assert consulted == [neighbour.id]


def test_a_neighbour_with_nothing_to_offer_gives_way(idle, consulted):
    useless = store(idle.database, answer(NEAR, template="removed"))
    assert plan(idle)["match"] == "default"
    useful = store(idle.database, answer(FAR))
    assert plan(idle)["match"] == "nearest"
    assert consulted == [useless.id, useless.id, useful.id]


def test_an_id_is_enough_for_a_service_that_never_gave_it_out(idle):
    given = plan(idle)
    path = f"/results/{given['id']}"
    with serving(idle.database.path) as other:
        assert other.http.get(path).json() | {"created_at": None} == given | {"created_at": None}
        assert hashlib.sha256(other.http.get(f"{path}/source").content).hexdigest() == given["source_sha256"]
        assert other.http.get(f"{path}/trials").json() == []
        assert refusal(other.http.get(f"{path}/binary")) == (404, "not_found", "id")
        assert other.http.get("/results").json()["items"] == []


def test_only_ids_that_the_service_would_write_are_read(idle):
    good = plan(idle)["id"]
    fields = json.loads(base64.urlsafe_b64decode(good.removeprefix(PREFIX) + "=="))
    name, value = next(iter(fields["config"].items()))

    def written(**changes):
        text = json.dumps(fields | changes, sort_keys=True, separators=(",", ":"))
        return PREFIX + base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    assert written() == good
    bad = [
        *(PREFIX, PREFIX + "é", PREFIX + "A" * 5000, good[:-9], good + "=", good[:20] + "." + good[20:]),
        *(written(config=fields["config"] | {name: it}) for it in (str(value), float(value), 2**70, -1, 7919, None)),
        *(written(config=it) for it in ({}, fields["config"] | {"more": 1}, [])),
        *(written(problem=it) for it in ("gemm", {"op": "none"}, fields["problem"] | {"m": 0})),
        *(written(**{field: "other"}) for field in ("match", "device_key", "template", "digest", "more")),
    ]
    for result_id in bad:
        assert refusal(idle.http.get(f"/results/{result_id}/source")) == (404, "not_found", "id"), result_id


def test_a_config_outside_the_space_is_refused_even_with_the_right_digest(idle):
    problem = parse_problem(ASKED)
    [(template, space)] = registry.spaces(problem, AMD.device, ["tiled_gemm"]).items()
    for config, status in [(space.config(0), 200), (space.config(0) | {"unroll": 7919}, 404)]:
        digest = planner.digest_of(template.program(problem, AMD.device, config))
        origin = {"match": "nearest", "problem": problem, "device_key": AMD.device.key, "template": template.name}
        result_id = PlanId(**origin, config=config, digest=digest).encode()
        assert idle.http.get(f"/results/{result_id}/source").status_code == status


@pytest.mark.parametrize("more", [{}, {"fallback": "nearest"}])
def test_tune_queues_one_job_which_waits_for_a_worker(idle, more):
    responses = [idle.http.get("/best", params=ASKED | more | {"tune": True}) for _ in range(2)]
    [job] = idle.http.get("/jobs").json()["items"]
    assert {response.status_code for response in responses} == {200 if more else 404}
    assert more or job["id"] in responses[0].json()["detail"]
    task = idle.dispatcher.claim(AMD).task
    assert (task.problem, task.options.budget.time_limit) == (parse_problem(ASKED), DEFAULT_SECONDS)


def test_a_miss_whose_job_failed_rests_before_it_is_queued_again(idle, monkeypatch):
    plan(idle, tune=True)
    idle.dispatcher.report(idle.dispatcher.claim(AMD).lease, Report(answer=None, error="All crashed."))
    plan(idle, tune=True)
    assert [job["state"] for job in idle.http.get("/jobs").json()["items"]] == ["failed"]
    monkeypatch.setattr(core, "REST_SECONDS", -60)
    plan(idle, tune=True)
    assert [job["state"] for job in idle.http.get("/jobs").json()["items"]] == ["queued", "failed"]


def test_a_problem_too_large_to_tune_still_gets_its_plan(idle):
    side = int((AMD.device.memory_bytes / 8) ** 0.5)
    assert plan(idle, shape=f"{side}x{side}x8", tune=True)["match"] == "default"
    assert idle.http.get("/jobs").json()["items"] == []


@pytest.mark.both_engines
@pytest.mark.parametrize("route", ["tune", "best"])
def test_a_search_that_ended_before_a_request_but_is_stored_during_it_is_not_repeated(bare, monkeypatch, route):
    bare.join(AMD)
    found = answer(ASKED)
    monkeypatch.setattr(core, "admit", lambda *_: store(bare.database, found))
    if route == "tune":
        response = bare.http.post("/tune?wait=0", json=ASKED)
    else:
        response = bare.http.get("/best", params=ASKED | {"tune": True})
    assert (response.status_code, response.json()["id"]) == (200, found.result.id)
    assert bare.http.get("/jobs").json()["items"] == []


def test_an_8_bit_problem_is_planned_from_its_like(idle, consulted):
    layer = {"op": "gemm", "shape": "64x256x256", "trans_b": True, "dtype": "fp8_e4m3fnuz", "constant_weights": True}
    rows, blocks = {"a_scale": "row", "b_scale": "column"}, {"a_scale": "block", "b_scale": "block"}
    like = store(idle.database, answer(layer | rows))
    store(idle.database, answer(layer | blocks | {"shape": "48x256x256"}))
    asked = layer | rows | {"shape": "48x256x256", "constant_weights": False, "fallback": "nearest"}
    planned = idle.http.get("/best", params=asked).json()
    assert (planned["match"], planned["format"], consulted) == ("nearest", 2, [like.id])
    assert idle.http.get(f"/results/{planned['id']}").json()["operands"] == planned["operands"]
