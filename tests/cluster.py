"""A service and its workers as real processes on the CPU backend, for the chaos benchmark and the fleet's tests."""

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx
import psutil

from tests.servers import START_SECONDS, free_port, wait_for


class Node(subprocess.Popen[bytes]):
    """`hiptune ...` in a session of its own, by which its descendants can be found even after its death."""

    def __init__(self, arguments: list[str], log: Path, environment: dict[str, str]) -> None:
        self.log = log
        with log.open("wb") as file:
            command = [sys.executable, "-m", "hiptune", *arguments]
            super().__init__(command, stdout=file, stderr=file, env=environment, start_new_session=True)

    def family(self) -> list[psutil.Process]:
        living = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.pid and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                    living.append(process)
        return living

    def sandbox(self) -> psutil.Process | None:
        """The child that runs a worker's trials. Its compilers differ only in their lower priority."""
        for process in self.family():
            with suppress(psutil.Error):
                if "_serve" in " ".join(process.cmdline()) and process.nice() == psutil.Process().nice():
                    return process
        return None

    def said(self, text: str) -> bool:
        return text in self.log.read_text()


class Cluster:
    """`http` asks the first service."""

    def __init__(self, folder: Path, db: str, broker: str) -> None:
        self.db, self.broker = db, broker
        self.nodes: list[Node] = []
        self._folder, self._port = folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.http = httpx.Client(base_url=self.url, timeout=START_SECONDS, trust_env=False, limits=httpx.Limits())
        settings = {name: it for name, it in os.environ.items() if name == "HIPTUNE_CACHE_DIR" or "HIPTUNE" not in name}
        self.environment = settings | {"TMPDIR": str(folder)}  # a killed worker cannot remove its temporary files

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        for node in self.nodes:
            node.kill()
            node.wait()

    def serve(self, port: int | None = None) -> Node:
        return self.start("serve", "--port", str(port or self._port), "--db", self.db, "--broker", self.broker)

    def worker(self, *options: str) -> Node:
        return self.start("worker", "--url", self.url, "--broker", self.broker, "--backend", "cpu", *options)

    def start(self, *arguments: str) -> Node:
        self.nodes.append(Node(list(arguments), self._folder / f"{len(self.nodes)}.log", self.environment))
        return self.nodes[-1]

    def get(self, path: str) -> Any:
        """None while the service or its database is down."""
        with suppress(httpx.TransportError):
            response = self.http.get(path)
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                return response.raise_for_status().json()
        return None

    def wait_for_workers(self, count: int) -> None:
        wait_for(lambda: (self.get("/healthz") or {}).get("workers") == count, START_SECONDS, f"{count} workers")

    def alive(self) -> dict[str, str | None]:
        """The job that each live worker holds."""
        return {it["id"]: it["job_id"] for device in self.get("/devices") or [] for it in device["alive"]}

    def is_whole(self, result: dict[str, Any]) -> bool:
        """Whether a result has its source, its binary and its winning trial, and its problem has a best."""
        path = f"/results/{result['id']}"
        source, binary = (self.http.get(f"{path}/{part}").content for part in ("source", "binary"))
        trials = [(trial["config"], trial["outcome"]) for trial in self.get(f"{path}/trials")]
        problem = result["problem"]
        return (
            hashlib.sha256(source).hexdigest() == result["source_sha256"]
            and binary.startswith(b"\x7fELF")
            and (result["config"], "ok") in trials
            and self.http.get("/best", params={name: problem[name] for name in ("op", "m", "n", "k")}).is_success
        )

    def leftovers(self) -> list[psutil.Process]:
        """The processes of nodes that have ended."""
        return [process for node in self.nodes if node.poll() is not None for process in node.family()]
