"""The real service, in a process of its own, for as long as a benchmark needs it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from hiptune import Client

_START_SECONDS = 120


@contextmanager
def running_service(database: Path) -> Iterator[Client]:
    """It starts with an empty compile cache, so tuning times are cold."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "hiptune", "serve", "--port", str(port), "--db", str(database)]
    with (
        tempfile.TemporaryDirectory() as cache,
        subprocess.Popen(command, env=os.environ | {"HIPTUNE_CACHE_DIR": cache}, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            _wait_until_healthy(server, url)
            with Client(url) as client:
                yield client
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
