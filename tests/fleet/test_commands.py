"""`serve`, `worker` and `backup` as commands: their refusals, and the secrets that they keep."""

import shlex
import signal
import sqlite3
import sys
import threading
from contextlib import closing
from ipaddress import ip_address

import pytest
from typer.testing import CliRunner

from hiptune import HiptuneError
from hiptune.cli.commands import app
from hiptune.cli.serving import serve  # noqa: F401 - adds these commands
from hiptune.db.database import Database
from hiptune.service.fleet.broker import Broker
from hiptune.service.http.server import listen
from tests.conftest import running
from tests.servers import TlsRedis, free_port
from tests.service.bare import AMD, answer, serving, store
from tests.service.running import GEMM


@pytest.fixture(autouse=True)
def contained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("hiptune.cli.logs.Logs.start", lambda _: None)


def run(line, status):
    outcome = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    assert "secret" not in outcome.output
    return outcome.output


@pytest.mark.parametrize(
    "url",
    [
        "amqp://user:secret@127.0.0.1",
        "redis://:secret/x@127.0.0.1",
        "redis://:12/secret@127.0.0.1",
        "redis://:x@secret@127.0.0.1",
        "redis://:secret#@127.0.0.1",
        "redis://:secret@127.0.0.1:99999",
        "redis://:secret@127.0.0.1/first",
        "redis://127.0.0.1?password=secret",
        "rediss://:secret@127.0.0.1?ssl_cert_reqs=never",
        "redis://:secret@",
        "secret",
    ],
)
def test_a_malformed_broker_is_refused(url):
    assert "expected a URL like redis://" in run(f"serve --port 0 --db a.db --broker '{url}'", 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--read-token secret", "read-token: must be at least 16"),
        ("--worker-token ''", "worker-token: must be at least 16"),
        ("--tune-token 'secret-with a-space-in-it'", "no spaces"),
        ("--no-auth --tune-token secret-that-is-long-enough", "no token but --worker-token"),
        ("--no-auth --broker redis://127.0.0.1:{0}", "worker-token: is needed"),
        ("--tune-token secret-that-is-long-enough --broker redis://127.0.0.1:{0}", "worker-token: is needed"),
    ],
)
def test_a_service_refuses_tokens_that_cannot_work(options, cause):
    assert cause in run(f"serve --port 0 --db a.db {options.format(free_port())}", 2)


def test_an_address_beyond_loopback_needs_a_token_or_the_flag(monkeypatch, tmp_path):
    # Whatever the test asks for, it listens only on loopback.
    monkeypatch.setattr("hiptune.service.http.server.listen", lambda *_: listen("127.0.0.1", 0))
    monkeypatch.setattr("hiptune.cli.serving.ip_address", lambda _: ip_address("0.0.0.0"))
    monkeypatch.setattr("hiptune.service.http.server.Server.run", lambda *_: None)
    monkeypatch.setattr("hiptune.devices.backends.discover", lambda _: [])
    assert "HIPTUNE_TUNE_TOKEN" in run("serve --db a.db", 2)
    assert not (tmp_path / "a.db").exists()
    for option in ("--no-auth", "--read-token secret-that-is-long-enough"):
        assert "Serving:" in run(f"serve --db a.db {option}", 0)


def test_a_worker_says_why_it_cannot_start(head, redis):
    worker = f"worker --backend cpu --url {head.http.base_url} --broker"
    assert "invalid username-password" in run(f"{worker} {redis.url.replace(redis.password, 'secret')}", 1)
    assert "must be below 1" in run(f"{worker} {redis.url} --ordinal 1", 2)
    head.service.has_fleet = False
    assert "without --broker" in run(f"{worker} {redis.url}", 1)


def test_a_worker_sends_its_token(head, redis, monkeypatch):
    def refuse(self, request, **_):
        sent.append((request.url.path, request.headers["authorization"]))
        raise HiptuneError("Not this token.", "forbidden")

    sent = []
    monkeypatch.setattr("httpx.Client.send", refuse)
    monkeypatch.setenv("HIPTUNE_TOKEN", "secret1")
    for more in ("", "--token secret2"):
        run(f"worker --backend cpu --url {head.http.base_url} --broker {redis.url} {more}", 1)
    assert sent == [("/workers/announce", "Bearer secret1"), ("/workers/announce", "Bearer secret2")]


def test_a_broker_that_is_down_is_named_without_its_password():
    port = free_port()
    with pytest.raises(
        HiptuneError, match=rf"^Cannot use the broker at redis://127.0.0.1:{port}/3: .*refused"
    ) as error:
        Broker(f"redis://me:se%2Fcret@127.0.0.1:{port}/3").check()
    assert "cret" not in str(error.value)


@pytest.fixture
def tls_redis():
    yield from running(TlsRedis)


def test_a_broker_over_tls_must_have_a_trusted_certificate_for_its_own_name(tls_redis, monkeypatch):
    def check(host, query=""):
        Broker(f"rediss://:{tls_redis.password}@{host}:{tls_redis.port}/0{query}").check()

    with pytest.raises(HiptuneError, match=r"self.signed certificate"):
        check("localhost")
    for query in (f"?ssl_ca_certs={tls_redis.certificate}", ""):
        if not query:
            monkeypatch.setenv("SSL_CERT_FILE", str(tls_redis.certificate))  # trusted by the whole machine
        check("localhost", query)
        with pytest.raises(HiptuneError, match=r"not valid for '127\.0\.0\.1'"):
            check("127.0.0.1", query)


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("celery", "serve --port 0 --db a.db --broker redis://127.0.0.1:{0}", "fleet"),
        ("redis", "worker --url http://127.0.0.1:{0} --broker redis://127.0.0.1:{0}", "fleet"),
        ("psycopg", "serve --port 0 --db postgresql://me:secret@127.0.0.1:{0}/a", "postgres"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, line, extra):
    monkeypatch.setitem(sys.modules, module, None)
    for name in ("hiptune.service.fleet.broker", "hiptune.cli.workers"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert f"install the `{extra}` extra" in run(line.format(free_port()), 1)


def test_a_backup_holds_one_moment_of_a_database_in_use(tmp_path):
    def keep_writing():
        while not copied.is_set():
            store(live.database, answer(GEMM))

    copied = threading.Event()
    with serving("live.db") as live:
        live.join(AMD)
        result = store(live.database, answer(GEMM))
        writer = threading.Thread(target=keep_writing)
        writer.start()
        try:
            run("backup copy.db --db live.db", 0)
        finally:
            copied.set()
            writer.join()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy.db", "live.db"]
    with serving("copy.db") as restored:
        assert restored.http.get("/best", params=GEMM).json()["id"] == result.id
        assert restored.http.get(f"/results/{result.id}/binary").content == b"code"


def test_a_backup_migrates_and_overwrites_nothing(tmp_path):
    with closing(Database("a.db")) as database, database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    (tmp_path / "notes.txt").write_text("Something precious. " * 20)
    (tmp_path / "empty.db").touch()
    run("backup copy.db --db a.db", 0)
    with closing(sqlite3.connect("copy.db")) as copy:
        assert copy.execute("SELECT * FROM alembic_version").fetchall() == [("9999",)]
    assert "exists already" in run("backup notes.txt --db a.db", 2)
    assert "there is no file" in run("backup new.db --db none.db", 2)
    assert "not a database" in run("backup new.db --db notes.txt", 1)
    assert "not a database of hiptune" in run("backup new.db --db empty.db", 2)
    assert "No such file" in run("backup none/new.db --db a.db", 1)
    assert "pg_dump" in run("backup new.db --db postgresql://me:secret@127.0.0.1/a", 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.db", "copy.db", "empty.db", "notes.txt"]
