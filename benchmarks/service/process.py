"""The real service, in a process of its own, for as long as a benchmark needs it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from hiptune import Client

_START_SECONDS = 120


class Running(NamedTuple):
    url: str
    pid: int


@contextmanager
def running_service(database: Path) -> Iterator[Client]:
    with serving(database) as server, Client(server.url) as client:
        yield client


def serving(database: Path, backend: str = "auto") -> AbstractContextManager[Running]:
    """It starts with an empty compile cache, so tuning times are cold."""
    return running("hiptune", "serve", "--db", str(database), "--backend", backend, "--log-level", "warning")


@contextmanager
def running(module: str, *arguments: str) -> Iterator[Running]:
    """A server that takes `--port` and answers `/healthz`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", module, *arguments, "--port", str(port)]
    with (
        tempfile.TemporaryDirectory() as cache,
        subprocess.Popen(command, env=os.environ | {"HIPTUNE_CACHE_DIR": cache}, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            _wait_until_healthy(server, url)
            yield Running(url, server.pid)
        finally:
            server.terminate()


def _wait_until_healthy(server: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/healthz").is_success:
                return
        time.sleep(0.1)
    raise RuntimeError("the service did not start")
