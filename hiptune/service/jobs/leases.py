"""Decides which workers have fallen silent. Only time in which the service could have heard them counts."""

import time

from hiptune.db import fleet, jobs
from hiptune.db.database import Database
from hiptune.service.jobs import journal

ROUND_SECONDS = 1.0  # between two reviews
# A longer pause between reviews is an outage, with or without an error: a frozen database or service raises none.
OUTAGE_SECONDS = 3.0
# After an outage, workers get up to this long to be heard again. They try every second. Outages in a row share it, or
# a service that keeps restarting would never give up on a dead worker.
GRACE_SECONDS = 5.0


class Leases:
    def __init__(self, database: Database, has_fleet: bool) -> None:
        self._database, self._listened_at = database, time.time()
        if has_fleet:  # whose workers have outlived the last process, and may have found none to hear them since
            with database.read() as connection:
                self._listened_at = fleet.last_heard(connection)

    def review(self) -> None:
        """Queue dead workers' jobs again."""
        with journal.write(self._database) as connection:
            now = time.time()  # read once, since the database may freeze between any two statements
            if now - self._listened_at > OUTAGE_SECONDS:
                fleet.discount_outage(connection, self._listened_at + ROUND_SECONDS, GRACE_SECONDS)
            jobs.requeue_lapsed(connection, now)
        self._listened_at = now

    def heard(self) -> None:
        """A heartbeat has been stored. So the time in which this process's workers are all busy is no outage."""
        if time.time() - self._listened_at <= OUTAGE_SECONDS:
            self._listened_at = time.time()

    def has_worker(self, device_key: str) -> bool:
        """Whether a device has a live worker, or one that has had no chance to be heard since an outage."""
        self.review()
        with self._database.read() as connection:
            return bool(fleet.live_workers(connection)[device_key])
