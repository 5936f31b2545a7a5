"""A private Redis and PostgreSQL on loopback, for benchmarks and tests. Each has a password, and can be killed."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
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
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Redis(_Server):
    """It saves nothing, so a restart loses its queues."""

    def __init__(self) -> None:
        if not shutil.which("redis-server"):
            raise Missing("needs redis-server")
        super().__init__()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def start(self) -> None:
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", self.password, "--save", ""]
        self._process = subprocess.Popen(["redis-server", *options], cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_for(self._listens, START_SECONDS, "Redis's start")

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Postgres(_Server):
    def __init__(self) -> None:
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if initdb is None:
            raise Missing("needs PostgreSQL's server")
        super().__init__()
        self._programs = Path(initdb).resolve().parent
        self._how: dict[str, Any] = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # which PostgreSQL refuses
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (self._folder / "password").write_text(self.password)
        (self._folder / "password").chmod(0o644)
        options = ["--username=hiptune", "--pwfile=password", "--auth=md5", "--no-locale", "--encoding=UTF8"]
        subprocess.run([self._programs / "initdb", *options, "--no-sync", "data"], check=True, **self._how)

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
        self._process = subprocess.Popen([self._programs / "postgres", *options], stderr=subprocess.STDOUT, **self._how)

    def _ready(self) -> bool:
        if self._process.poll() is not None:  # it refuses to start until a killed one's processes have gone
            self._spawn()
        probe = [str(self._programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.run(probe).returncode == 0

    def _url(self, name: str) -> str:
        return f"postgresql://hiptune:{self.password}@127.0.0.1:{self.port}/{name}"
