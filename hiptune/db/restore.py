"""Merging an archive into a database."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from math import inf
from typing import IO

from sqlalchemy import Connection, insert, select, update

from hiptune.db import fleet, neighbours
from hiptune.db.database import Database
from hiptune.db.results import columns, damaged_part, get, is_stale, put_code, set_best
from hiptune.db.tables import best, devices, results, trials
from hiptune.db.trials import save as save_trials
from hiptune.exports import archive
from hiptune.exports.archive import DeviceLine, End, Line, Restored, ResultLine, TrialsLine
from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError
from hiptune.model.job import Lease
from hiptune.model.unreadable import UnreadableProblem

# A transaction ends at either limit, so that heartbeats and reports get their turn.
BATCH_LINES = 16
BATCH_BYTES = 2**20


def restore(database: Database, file: IO[bytes], hashes: Collection[str]) -> Restored:
    """Merge a file that has passed `archive.check`. `hashes` are those of the templates as they are now."""
    merge, done = _Merge(hashes), Restored()
    try:
        for lines in _batches(archive.read(file)):
            with database.write() as connection:
                for line in lines:
                    merge.add(connection, line)
            done = Restored(**merge.counts, devices=tuple(merge.new_devices), left_out=merge.left_out)
    except HiptuneError as error:
        if error.code != "storage":
            raise
        state = f"That was after {done.results} results, of which {done.added} were new"
        raise HiptuneError(f"{error.detail} {state}; the same restore adds the rest.", "storage") from None
    return done


def _batches(lines: Iterable[tuple[Line | End, int]]) -> Iterator[list[Line | End]]:
    batch: list[Line | End] = []
    total = 0
    for line, size in lines:
        batch.append(line)
        total += size
        if len(batch) >= BATCH_LINES or total >= BATCH_BYTES:
            yield batch
            batch, total = [], 0
    yield batch


class _Merge:
    def __init__(self, hashes: Collection[str]) -> None:
        self.counts = Counter[str]()
        self.new_devices: list[str] = []
        self.left_out: tuple[str, ...] = ()
        self._hashes = hashes
        self._owner: ResultLine  # of the trials that follow

    def add(self, connection: Connection, line: Line | End) -> None:
        if isinstance(line, DeviceLine):
            self._add_device(connection, line.device)
        elif isinstance(line, ResultLine):
            self._owner = line
            self._add_result(connection, line)
        elif isinstance(line, TrialsLine):
            self._add_trials(connection, line)
        else:
            self.left_out = line.left_out

    def _add_device(self, connection: Connection, device: DeviceInfo) -> None:
        """A known device keeps its description, whose compiler decides what is stale here."""
        if not connection.scalar(select(devices.c.key).where(devices.c.key == device.key)):
            connection.execute(insert(devices).values(key=device.key, info=device.model_dump_json()))
            self.new_devices.append(device.key)

    def _add_result(self, connection: Connection, line: ResultLine) -> None:
        result, readable = line.hashed, line.readable
        keys = {"problem_key": line.problem_key, "device_key": result.device.key}
        known = get(connection, result.id)
        new = known is None
        if known is None:
            document = {"document": archive.stored_json(result)}
            connection.execute(insert(results), columns(result, line.problem_key) | document)
            put_code(connection, result.id, line.source, line.binary)
        elif damaged_part(connection, known):
            mended = known.model_copy(update=result.model_dump(include={"source_sha256", "binary_sha256"}))
            connection.execute(update(results).filter_by(id=result.id).values(document=archive.stored_json(mended)))
            put_code(connection, result.id, line.source, line.binary)
            self.counts["repaired"] += 1
        self.counts.update(results=1, added=new, unreadable=not readable)
        # Where a changed plugin gives the problem another key, the old key may now be that of another problem.
        if not line.best or not (readable or isinstance(result.problem, UnreadableProblem)):
            return
        current = connection.scalar(select(best.c.result_id).filter_by(**keys))
        # A result that was here already has had its chance, perhaps side by side with the present best.
        if current is None or (new and self._beats(connection, result.id, current)):
            set_best(connection, result.id, **keys)
            self.counts["promoted"] += 1
        if readable:  # even if it is not new: its plugin may have been missing the last time
            neighbours.file(connection, result.problem, result.device.key)

    def _beats(self, connection: Connection, challenger_id: str, incumbent_id: str) -> bool:
        """A fresh result beats a stale one, and otherwise the faster wins."""
        stale = is_stale(fleet.known_devices(connection), self._hashes)
        query = select(results.c.id, stale, results.c.median_us).where(results.c.id.in_([challenger_id, incumbent_id]))
        ranks = {each: (bool(outdated), time_us or inf) for each, outdated, time_us in connection.execute(query)}
        return ranks[challenger_id] < ranks[incumbent_id]

    def _add_trials(self, connection: Connection, line: TrialsLine) -> None:
        result, lease = self._owner.result, Lease(job_id=line.job_id, token=line.attempt)
        save_trials(connection, lease, self._owner.problem_key, result.device.key, line.trials)
        loose = update(trials).filter_by(attempt=line.attempt, job_id=line.job_id, result_id=None)
        self.counts["trials"] += connection.execute(loose.values(result_id=result.id)).rowcount
