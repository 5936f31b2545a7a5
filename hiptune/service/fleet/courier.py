"""The service's side of the broker: keeps its queues in step with the jobs in the database."""

import logging
import threading
from typing import Self

from hiptune.db import fleet, jobs
from hiptune.model.errors import HiptuneError
from hiptune.service.core import Service
from hiptune.service.fleet.broker import Broker
from hiptune.service.jobs.leases import ROUND_SECONDS
from hiptune.service.trouble import Trouble

STOP_SECONDS = 1.0

log = logging.getLogger(__name__)


class Courier:
    """It remembers no job, so any number may serve one database, and Redis may lose everything."""

    def __init__(self, service: Service, broker: Broker) -> None:
        self._service, self._broker = service, broker
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="courier", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._service.doorbell.ring()
        self._thread.join(STOP_SECONDS)
        try:
            with self._service.database.write() as connection:
                jobs.excuse(connection)
        except HiptuneError as error:
            log.warning("A job whose worker stops before the service is back will lose an attempt: %s", error)

    def round(self) -> None:
        """Queue dead workers' jobs again, and call as many workers as the queued jobs can occupy."""
        self._service.leases.review()
        with self._service.database.read() as connection:
            wanted = jobs.queued(connection) & fleet.live_workers(connection)
        self._broker.top_up(wanted)

    def _run(self) -> None:
        doorbell, trouble = self._service.doorbell, Trouble(log, "Calling workers")
        while not self._stopping.is_set():
            rings = doorbell.rings
            try:
                self.round()
                trouble.over()
            except Exception as error:
                trouble.failed(error)
            doorbell.wait(rings, ROUND_SECONDS)
