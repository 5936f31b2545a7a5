"""Counts misses in memory, so that a look-up never waits for a write."""

import logging
import threading
import time

from hiptune.db import misses
from hiptune.db.database import Database
from hiptune.db.misses import Tally
from hiptune.model.errors import HiptuneError
from hiptune.model.problem import Problem

MAX_PENDING = 10_000  # distinct problems between two flushes; further ones go uncounted

log = logging.getLogger(__name__)


class MissCounter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: dict[tuple[str, str], Tally] = {}
        self._counting = threading.Lock()
        self._flushing = threading.Lock()  # so that a flush returns only once all earlier counts are stored

    def count(self, problem: Problem, device_key: str) -> None:
        self._add((problem.key, device_key), Tally(problem, device_key, 1, time.time()))

    def flush(self) -> None:
        """Move the counts to the database. If that fails, they wait for the next flush."""
        with self._flushing:
            with self._counting:
                pending, self._pending = self._pending, {}
            if not pending:
                return
            try:
                with self._database.write() as connection:
                    misses.add(connection, pending.values())
            except HiptuneError as error:
                log.warning("The misses could not be stored: %s", error)
                for key, tally in pending.items():
                    self._add(key, tally)

    def _add(self, key: tuple[str, str], tally: Tally) -> None:
        with self._counting:
            if known := self._pending.get(key):
                known.count += tally.count
                known.last_missed_at = max(known.last_missed_at, tally.last_missed_at)
            elif len(self._pending) < MAX_PENDING:
                self._pending[key] = tally
