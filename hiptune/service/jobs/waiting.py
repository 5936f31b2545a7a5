"""Requests that wait for jobs. However many there are, they hold no thread and share one query."""

import asyncio
from contextlib import suppress

from hiptune.db import jobs
from hiptune.db.database import Database
from hiptune.model.errors import HiptuneError
from hiptune.service.jobs.dispatch import reports

LOOK_SECONDS = 0.2  # how soon an ending is seen that no report to this process brought
MAX_WAITING = 10_000
CROWDED_SECONDS = 1.0  # the wait of any more: with none, their clients would ask again without pause


class WaitingRoom:
    """Watches the database rather than the workers, since another process may be the one to end a job."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[asyncio.Event, str] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def occupants(self) -> int:
        return len(self._waiting)

    async def wait(self, job_id: str, seconds: float) -> None:
        """Return when the job has ended, the time is up, or the service is stopping. Raise if it cannot end."""
        if self._closed or not seconds:
            return
        if self.occupants >= MAX_WAITING:
            return await asyncio.sleep(min(seconds, CROWDED_SECONDS))
        ended = asyncio.Event()
        self._waiting[ended] = job_id
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)
        finally:
            del self._waiting[ended]
        cause = self._database.write_failures.lasting
        if cause and job_id in await asyncio.to_thread(self._unfinished, {job_id}):
            raise HiptuneError(f"Job {job_id} is held up until the database can be written. {cause}", "storage")

    def close(self) -> None:
        self._closed = True
        for ended in self._waiting:
            ended.set()

    async def _watch(self) -> None:
        while waiting := dict(self._waiting):  # copied first: the query may predate a newcomer's job
            rings = reports.rings
            try:
                unfinished = await asyncio.to_thread(self._unfinished, set(waiting.values()))
            except HiptuneError:
                unfinished = set()  # each request then reads its own job, and reports what it finds
            for ended, job_id in waiting.items():
                if job_id not in unfinished or self._database.write_failures.lasting:
                    ended.set()
            await asyncio.to_thread(reports.wait, rings, LOOK_SECONDS)

    def _unfinished(self, ids: set[str]) -> set[str]:
        with self._database.read() as connection:
            return jobs.unfinished_ids(connection, ids)
