"""The workers for this machine's devices, as threads of the service's process."""

import threading
import time
from collections.abc import Sequence
from typing import Self

from hiptune.db import fleet
from hiptune.model.device import DeviceInfo
from hiptune.model.job import WorkerInfo
from hiptune.service.core import Service
from hiptune.service.jobs.dispatch import DatabaseDispatcher, dismiss
from hiptune.service.workers.worker import STOP_SECONDS, Worker


class Crew:
    """Entering makes the devices known; leaving stops the workers and queues unfinished jobs again."""

    def __init__(self, service: Service, devices: Sequence[DeviceInfo]) -> None:
        self._service = service
        self._members = [WorkerInfo.here(device, ordinal) for ordinal, device in enumerate(devices)]
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        with self._service.database.write() as connection:
            for member in self._members:
                fleet.announce(connection, member)
        self._service.catalog.refresh()
        return self

    def start(self, only: str | None = None) -> None:
        """Take every job for these devices, beside a server, or just the one with the id `only`."""
        service = self._service
        dispatcher = DatabaseDispatcher(service.database, service.catalog, service.doorbell, service.leases, only)
        for ordinal, member in enumerate(self._members):
            worker = Worker(dispatcher, member, ordinal, in_child=only is None)
            thread = threading.Thread(target=worker.run, args=[self._stopping], name="worker", daemon=True)
            thread.start()
            self._threads.append(thread)

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._service.doorbell.ring()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        for member in self._members:
            dismiss(self._service.database, member)
