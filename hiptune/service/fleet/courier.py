"""The service's side of the broker: keeps its queues in step with the jobs in the database."""

import logging
import threading
import time
from typing import Self

from hiptune.db import fleet, jobs
from hiptune.service.core import Service
from hiptune.service.fleet.broker import Broker
from hiptune.service.jobs import journal
from hiptune.service.trouble import Trouble

ROUND_SECONDS = 1.0
STOP_SECONDS = 1.0
# After an outage, workers get up to this long to be heard again. They try every second. Outages in a row share it, or
# a service that keeps restarting would never give up on a dead worker.
GRACE_SECONDS = 5.0

log = logging.getLogger(__name__)


class Courier:
    """It remembers no job, so any number may serve one database, and Redis may lose everything."""

    def __init__(self, service: Service, broker: Broker) -> None:
        self._service, self._broker = service, broker
        self._after_outage = True  # for all we know, no other process was there to hear heartbeats
        with service.database.read() as connection:
            self._listened_at = fleet.last_heard(connection)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="courier", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._service.doorbell.ring()
        self._thread.join(STOP_SECONDS)

    def round(self) -> None:
        """Queue dead workers' jobs again, and call as many workers as the queued jobs can occupy."""
        database, started = self._service.database, time.time()
        after_outage, self._after_outage = self._after_outage, True
        with journal.write(database) as connection:
            if after_outage:  # a lease that lapsed while we could not listen is no sign of a dead worker
                jobs.resume_leases(connection, self._listened_at, GRACE_SECONDS)
            jobs.requeue_lapsed(connection)
        self._after_outage, self._listened_at = False, started
        with database.read() as connection:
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
