"""Tokens, other sites' pages, and other names for loopback."""

from contextlib import closing

import pytest

from hiptune import Client, HiptuneError
from hiptune.client.connection import Connection
from hiptune.client.dispatcher import HttpDispatcher
from hiptune.service.http.access import Access
from tests.service.bare import AMD, TOKENS, bearer, refusal, serving
from tests.service.running import GEMM

BEST = "/best?op=gemm&shape=8x8x8"
PUBLIC = ["GET /", "GET /docs", "GET /openapi.json", "GET /healthz", "GET /dashboard/api.js"]
NEEDS = {
    "read": [f"GET {BEST}", f"GET {BEST}&tune=False", "POST /best"]
    + [f"GET /{path}" for path in ("metrics", "export", "new", "healthz/x")],
    "tune": ["POST /tune", "POST /imports?layout=x", "DELETE /jobs/x"]
    + [f"GET {BEST}&{it}" for it in ("tune=true", "tune=1", "tune=YES", "%74une=%6Fn", "tune=0&tune=1")]
    + ["GET /best%0A?op=gemm&shape=8x8x8&tune=t"],
    "worker": [
        "POST /restore",
        "POST /workers/claim",
        "POST /%77orkers/report",
        "POST /new",
        "PUT /healthz",
        "DELETE /results/x",
        "POST /prune?dry_run=1",
    ],
}
CHANGES = NEEDS["tune"] + NEEDS["worker"]


def codes(http, lines, headers=None):
    """The gate's answers to these requests, where None is one that it let through."""
    answers = [http.request(*line.split(), headers=headers) for line in lines]
    return {refusal(it)[:2] if it.status_code in (401, 403) else None for it in answers}


def test_each_token_opens_its_own_routes_and_reads(guarded):
    http = guarded.http
    assert [http.request(*line.split()).status_code for line in PUBLIC] == [200] * len(PUBLIC)
    for needed, lines in NEEDS.items():
        assert codes(http, lines) == {(401, "unauthorized")}
        for kind in TOKENS:
            assert codes(http, lines, bearer(kind)) == {None if needed in ("read", kind) else (403, "forbidden")}


def test_every_route_is_closed_and_the_schema_says_so(guarded):
    for path, operations in guarded.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            response, is_closed = guarded.http.request(method, path), path != "/healthz"
            assert (response.status_code == 401, "security" in operation) == (is_closed, is_closed)
            assert response.headers.get("www-authenticate", "").startswith("Bearer") == is_closed


def test_only_a_whole_bearer_token_counts(location):
    old, new = TOKENS["read"], "another-secret-for-these-tests"
    with serving(location, access=Access({"read": [f"{old},{new}"]})) as running:
        for right in (f"Bearer {old}", f"bearer  {new}"):
            assert codes(running.http, ["GET /jobs"], {"Authorization": right}) == {None}
        for wrong in ("", "Bearer", old, f"Basic {old}", f"Bearer {old[:-1]}", f"Bearer {old},{new}", b"Bearer \xff"):
            response = running.http.get("/jobs", headers={"Authorization": wrong})
            assert (response.status_code, "secret" in response.text) == (401, False)
        assert "without --tune-token" in running.http.post("/tune", headers=bearer("read")).json()["detail"]


@pytest.mark.parametrize("tokens", [[], [TOKENS["worker"]]])
def test_no_auth_never_opens_the_store(location, tokens):
    with serving(location, access=Access({"worker": tokens}, no_auth=True)) as running:
        assert codes(running.http, NEEDS["read"] + NEEDS["tune"], {"Host": "tuner.example"}) == {None}
        assert codes(running.http, NEEDS["worker"]) == {(401, "unauthorized")}
        assert codes(running.http, NEEDS["worker"], bearer("worker")) == {None if tokens else (401, "unauthorized")}


def test_without_a_token_the_service_answers_only_as_this_machine(location):
    with serving(location, access=Access(host="Desk")) as running:
        http = running.http
        for host in ("localhost", "LOCALHOST:9000", "127.0.0.2:1", "[::1]:8000", "tuner.localhost", "desk:8000"):
            assert codes(http, ["GET /jobs", "POST /restore"], {"Host": host}) == {None}
        for host in ("other.example:8000", "localhost.example", "127.0.0.1.example", "0.0.0.0:8000", "notlocalhost"):
            assert codes(http, ["GET /", "GET /jobs", "POST /tune"], {"Host": host}) == {(403, "wrong_host")}
        assert codes(http, NEEDS["worker"], {"X-Forwarded-For": "192.0.2.1"}) == {(403, "forbidden")}


def test_another_sites_page_changes_nothing(bare):
    http, ours = bare.http, str(bare.http.base_url)
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Referer": f"http://other.example/{ours}"},
    ):
        assert codes(http, CHANGES, headers) == {(403, "cross_site")}
        assert codes(http, ["GET /", f"GET {BEST}"], headers) == {None}
    for headers in ({}, {"Origin": ours}, {"Referer": f"{ours}/docs"}, {"Sec-Fetch-Site": "none"}):
        assert codes(http, CHANGES, headers) == {None}
    image = {"User-Agent": "Mozilla/5.0"}  # all that shows of it over plain HTTP
    assert codes(http, [f"GET {BEST}&tune=true"], image) == {(403, "cross_site")}
    assert codes(http, [f"GET {BEST}&tune=true"], image | bearer("tune")) == {None}


def test_the_client_names_the_variable_and_a_worker_joins_by_its_token(guarded, monkeypatch):
    url = str(guarded.http.base_url)
    with Client(url) as client, pytest.raises(HiptuneError, match=r"needs a read token\. Set HIPTUNE_TOKEN"):
        client.best(GEMM)
    monkeypatch.setenv("HIPTUNE_TOKEN", TOKENS["read"])
    with Client(url) as client:
        assert client.best(GEMM) is None
        with pytest.raises(HiptuneError, match=r"tune token, not a read token\. Set HIPTUNE_TOKEN"):
            client.tune(GEMM)
    with closing(Connection(url, TOKENS["worker"])) as link:
        HttpDispatcher(link, guarded.service.catalog.templates).announce(AMD)
    assert guarded.http.get("/healthz").json()["workers"] == 1
