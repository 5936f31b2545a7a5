"""Asking a service whose queue is full, or with a token that may only read."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from hiptune.client.connection import Connection
from hiptune.model.job import TuneSettings
from hiptune.model.ops import parse_problem
from hiptune.model.task import Report
from tests.service.bare import AMD, TOKENS, answer, guarded, serving, store  # noqa: F401
from tests.service.running import eventually

fetching = pytest.importorskip("hiptune.torch.fetching")

PROBLEMS = [{"op": "transform", "k": k} for k in (4, 5)]


def tuned(service, token=None):
    with closing(Connection(str(service.http.base_url), token)) as link:
        wanted = [(parse_problem(each), AMD.device.key) for each in PROBLEMS]
        return list(fetching._tuned(wanted, link, TuneSettings(), fetching.Progress()).values())


def test_a_model_with_more_problems_than_the_queue_holds_gets_them_all(location):
    with serving(location, max_queued=1) as service, ThreadPoolExecutor() as pool:
        service.join(AMD)
        asking = pool.submit(tuned, service)
        for problem in PROBLEMS:
            eventually(lambda: service.room.occupants and service.http.get("/jobs?state=queued").json()["items"])
            service.dispatcher.report(service.dispatcher.claim(AMD).lease, Report(answer=answer(problem)))
        assert [result.problem.k for result in asking.result()] == [4, 5]


def test_a_read_token_gets_what_is_stored(guarded):  # noqa: F811
    guarded.join(AMD)
    stored = store(guarded.database, answer(PROBLEMS[0]))
    hit, miss = tuned(guarded, TOKENS["read"])
    assert (hit.id, miss.code) == (stored.id, "forbidden")
