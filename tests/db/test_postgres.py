"""What only a networked database can get wrong. Tests marked `both_engines` cover the rest."""

import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import make_url

from hiptune import HiptuneError
from hiptune.db.database import Database
from hiptune.model.task import Progress, Report
from tests.conftest import running as started
from tests.servers import PgBouncer, free_port
from tests.service.bare import AMD, NVIDIA, answer, refusal, serving, store
from tests.service.running import GEMM


@pytest.fixture
def location(postgres):
    return postgres.new_database()


def test_no_error_or_name_shows_the_password(postgres, location):
    url, closed = make_url(location), f"127.0.0.1:{free_port()}"
    causes = {
        location.replace(postgres.password, "secret"): "password authentication failed",
        f"{location}_missing": "does not exist",
        f"{location}?nonsense=1": "nonsense",
        f"postgres://me:secret@{closed}/a": "refused",
        f"postgresql+psycopg2://{closed}/a?user=me&password=secret": "refused",
        f"postgresql://me:x@secret@{closed}/a": "%40",
        f"postgresql://me:x@secret/x@{closed}/a": "%40",
        f"postgresql://me:x@secret?x@{closed}/a": "%40",
        f"postgresql://{closed}/a?password=x@secret": "%40",
        "postgresql://me:secret/a": "neither",
        f"postgresql:/me:secret@{closed}/a": "neither",
        "host=127.0.0.1 password=secret": "neither",
    }
    for wrong, cause in causes.items():
        with pytest.raises(HiptuneError, match=cause) as error:
            Database(wrong)
        assert not {word for word in ("secret", postgres.password) if word in str(error.value)}
    with closing(Database(location)) as database:
        assert database.name == f"postgresql://hiptune@127.0.0.1:{url.port}/{url.database}"


def test_nul_is_just_a_character(location):
    with serving(location) as running:
        running.join(AMD)
        for line in ("GET /results/%00", "GET /jobs/a%00", "DELETE /jobs/%00", "GET /results/%00%ed%a0%80/source"):
            assert refusal(running.http.request(*line.split())) == (404, "not_found", "id")
        assert running.http.get("/results?template=%00").json()["items"] == []
        path = running.http.post("/tune?wait=0", json=GEMM).headers["location"]
        running.dispatcher.report(running.dispatcher.claim(AMD).lease, Report(answer=None, error="a\0b"))
        assert running.http.get(path).json()["error"] == "a\N{REPLACEMENT CHARACTER}b"


def test_reads_stay_off_the_event_loop_and_outlive_a_restart(postgres, location, monkeypatch):
    def read():
        with pytest.raises(RuntimeError):  # on the loop, this would turn the request into a 500
            asyncio.get_running_loop()
        return real()

    with serving(location) as running:
        running.join(AMD)
        real = running.database.read
        monkeypatch.setattr(running.database, "read", read)
        monkeypatch.setattr("hiptune.service.catalog.REFRESH_SECONDS", 0)
        assert refusal(running.http.get("/best", params=GEMM))[0] == 404
        old = store(running.database, answer(GEMM, compiler="old"))
        postgres.kill()
        try:
            assert refusal(running.http.get("/best", params=GEMM)) == (503, "storage", None)
        finally:
            postgres.start()
        assert running.http.get("/best", params=GEMM).json()["id"] == old.id
        for query, count in [("stale=true&best=true", 1), ("stale=false", 0)]:
            assert len(running.http.get(f"/results?{query}").json()["items"]) == count


def test_a_device_that_joined_elsewhere_is_known_at_once(location, monkeypatch):
    monkeypatch.setattr("hiptune.service.catalog.REFRESH_SECONDS", 3600)
    with serving(location) as one, serving(location) as other:
        assert refusal(other.http.post("/tune", json=GEMM))[1] == "no_worker"
        for worker in (AMD, NVIDIA):
            one.join(worker)
            assert other.http.post("/tune?wait=0", json=GEMM | {"device": worker.device.arch}).status_code == 202


def test_a_heartbeat_waits_for_no_other_writer_and_numbers_pass_32_bits(location):
    with serving(location) as running:
        running.join(AMD)
        with running.database.write() as connection:
            connection.exec_driver_sql(f"SELECT setval('jobs_number_seq', {2**31})")
        running.http.post("/tune?wait=0", json=GEMM)
        lease = running.dispatcher.claim(AMD).lease
        with running.database.write():
            assert running.dispatcher.heartbeat(lease, Progress(), [])
        assert len(running.http.get(f"/jobs?cursor={2**40}").json()["items"]) == 1


@pytest.fixture
def pgbouncer(postgres):
    yield from started(lambda: PgBouncer(postgres))


def test_everything_works_behind_a_pool_that_shares_connections_between_transactions(pgbouncer):
    with serving(pgbouncer.new_database()) as running, ThreadPoolExecutor(8) as pool:
        running.join(AMD)
        running.http.post("/tune?wait=0", json=GEMM)
        lease = running.dispatcher.claim(AMD).lease
        assert all(pool.map(lambda _: running.dispatcher.heartbeat(lease, Progress(), []), range(30)))
        running.dispatcher.report(lease, Report(answer=answer(GEMM), promote=True))
        paths = [f"/best?op=gemm&shape={GEMM['shape']}", "/results", "/jobs", "/devices"] * 25 + ["/export"]
        assert {response.status_code for response in pool.map(running.http.get, paths)} == {200}


def test_a_dump_is_restored_as_the_manual_says(postgres, location, tmp_path):
    with serving(location) as running:
        running.join(AMD)
        result = store(running.database, answer(GEMM))
        dump = [postgres.programs / "pg_dump", "--format=custom", "--file=copy.dump", location]
        subprocess.run(dump, cwd=tmp_path, check=True)
    empty = postgres.new_database()
    restore = [postgres.programs / "pg_restore", "--no-owner", "--no-acl", "--single-transaction", f"--dbname={empty}"]
    subprocess.run([*restore, "copy.dump"], cwd=tmp_path, check=True)
    with serving(empty) as restored:
        assert restored.http.get("/best", params=GEMM).json()["id"] == result.id
        assert restored.http.get(f"/results/{result.id}/binary").content == b"code"
        later = store(restored.database, answer(GEMM, 2))  # its row's number follows the restored ones
        assert [it["id"] for it in restored.http.get("/results").json()["items"]] == [later.id, result.id]
