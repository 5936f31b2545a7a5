"""A waiting `tune --url`, while its service goes away."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hiptune.client import connection
from hiptune.model.task import Report
from hiptune.service.http.server import listen
from tests.cli.test_commands import db, run  # noqa: F401
from tests.service import bare
from tests.service.bare import AMD, answer, serving
from tests.service.running import GEMM, PATIENCE, eventually


@pytest.fixture
def interrupted(location, monkeypatch):
    """Starts the command, and stops the service once it is waiting. The next service gets the same port."""
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(connection, "OUTAGE_SECONDS", PATIENCE)
    with ThreadPoolExecutor(1) as pool:

        def start(status):
            with serving(location) as service:
                service.join(AMD)
                command = pool.submit(run, f"tune gemm {GEMM['shape']} --url {service.http.base_url}", status)
                [job] = eventually(lambda: service.http.get("/jobs").json()["items"])
                monkeypatch.setattr(bare, "listen", lambda host, _: listen(host, service.http.base_url.port))
            return command, job["id"]

        yield start


def test_it_warns_once_and_gets_its_result_after_a_restart(interrupted, location, caplog):
    command, job_id = interrupted(0)
    eventually(lambda: "goes on" in caplog.text)
    with serving(location) as service:
        artifact = answer(GEMM)
        service.dispatcher.report(service.dispatcher.claim(AMD).lease, Report(answer=artifact, promote=True))
        assert artifact.result.id in command.result(PATIENCE).stdout
    [warning] = (it.message for it in caplog.records if it.name == connection.__name__)
    assert ("Cannot reach" in warning, f"Job {job_id} goes on" in warning) == (True, True)


def test_it_gives_up_in_the_end_and_names_its_job(interrupted, monkeypatch):
    monkeypatch.setattr(connection, "OUTAGE_SECONDS", 0.1)
    command, job_id = interrupted(1)
    assert f"Job {job_id} may still finish" in command.result(PATIENCE).stderr
