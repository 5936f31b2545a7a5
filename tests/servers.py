"""A private Redis, PostgreSQL and PgBouncer on loopback, for benchmarks and tests. Each has a password."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil

START_SECONDS = 60


class Missing(Exception):
    """The server is not installed."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    return port


def wait_for(look: Callable[[], Any], seconds: float, what: str = "it") -> Any:
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} did not happen within {seconds} s")
        time.sleep(0.1)
    return seen


class _Server:
    _process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self.port, self.password = free_port(), secrets.token_hex(8)
        self._temporary = tempfile.TemporaryDirectory(prefix="hiptune-server-")
        self._folder = Path(self._temporary.name)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.send_signal(signal.SIGINT)
        self._process.wait()
        self._temporary.cleanup()

    def start(self) -> None:
        raise NotImplementedError

    def kill(self) -> None:
        family = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        self._process.wait()
        _signal_all(family, signal.SIGKILL)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Its connections stay open meanwhile, and nothing answers on them."""
        parent = psutil.Process(self._process.pid)
        parent.suspend()
        family = [parent, *parent.children()]
        try:
            _signal_all(family, signal.SIGSTOP)
            yield
        finally:
            _signal_all(family, signal.SIGCONT)

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _unprivileged(self) -> dict[str, Any]:
        """How to start a program that refuses to run as root."""
        how: dict[str, Any] = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        return how


def _signal_all(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Redis(_Server):
    """It saves nothing, so a restart loses its queues."""

    def __init__(self) -> None:
        if not shutil.which("redis-server"):
            raise Missing("needs redis-server")
        super().__init__()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def start(self) -> None:
        options = ["--bind", "127.0.0.1", *self._ports(), "--requirepass", self.password, "--save", ""]
        self._process = subprocess.Popen(["redis-server", *options], cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_for(self._listens, START_SECONDS, "Redis's start")

    def _ports(self) -> list[str]:
        return ["--port", str(self.port)]


class TlsRedis(Redis):
    """It signs its own `certificate`, which is for the name localhost alone."""

    def __init__(self) -> None:
        super().__init__()
        self.certificate = self._folder / "certificate"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
        names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
        subprocess.run([*request.split(), *names], cwd=self._folder, check=True, capture_output=True)

    def _ports(self) -> list[str]:
        files = "--tls-cert-file certificate --tls-key-file key --tls-auth-clients no"
        return ["--port", "0", "--tls-port", str(self.port), *files.split()]


class Postgres(_Server):
    def __init__(self) -> None:
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if initdb is None:
            raise Missing("needs PostgreSQL's server")
        super().__init__()
        self.programs, self._how = Path(initdb).resolve().parent, self._unprivileged()
        (self._folder / "password").write_text(self.password)
        (self._folder / "password").chmod(0o644)
        options = ["--username=hiptune", "--pwfile=password", "--auth=md5", "--no-locale", "--encoding=UTF8"]
        subprocess.run([self.programs / "initdb", *options, "--no-sync", "data"], check=True, **self._how)

    def start(self) -> None:
        self._spawn()
        wait_for(self._ready, START_SECONDS, "PostgreSQL's start")

    def new_database(self) -> str:
        """The URL of an empty one."""
        import psycopg

        name = f"db{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _spawn(self) -> None:
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]  # no syncs: Linux survives
        self._process = subprocess.Popen([self.programs / "postgres", *options], stderr=subprocess.STDOUT, **self._how)

    def _ready(self) -> bool:
        if self._process.poll() is not None:  # it refuses to start until a killed one's processes have gone
            self._spawn()
        probe = [str(self.programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.run(probe).returncode == 0

    def _url(self, name: str) -> str:
        return f"postgresql://hiptune:{self.password}@127.0.0.1:{self.port}/{name}"


class PgBouncer(_Server):
    """In transaction mode, where a client's next statement may meet another of PostgreSQL's connections."""

    def __init__(self, postgres: Postgres) -> None:
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if program is None:
            raise Missing("needs pgbouncer")
        super().__init__()
        self._program, self._postgres = program, postgres
        (self._folder / "users").write_text(f'"hiptune" "{postgres.password}"\n')
        (self._folder / "settings").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
        )

    def __exit__(self, *_: object) -> None:
        self.kill()  # an interrupt would wait for its clients
        self._temporary.cleanup()

    def start(self) -> None:
        self._process = subprocess.Popen([self._program, "settings"], stderr=subprocess.STDOUT, **self._unprivileged())
        wait_for(self._listens, START_SECONDS, "PgBouncer's start")

    def new_database(self) -> str:
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")
