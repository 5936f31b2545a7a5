"""Devices, which are remembered for good, and the workers that are alive."""

import time
from collections import Counter, defaultdict

from sqlalchemy import ColumnElement, Connection, case, delete, func, null, select, true, update

from hiptune.db.tables import devices, jobs, workers
from hiptune.db.upsert import upsert
from hiptune.model.device import DeviceInfo
from hiptune.model.job import LiveWorker, WorkerInfo

# A worker that is silent for this long is taken for dead, and its job goes to another.
SILENCE_SECONDS = 10.0


def announce(connection: Connection, worker: WorkerInfo) -> None:
    """Record that a worker is alive, and its device as it is now: the compiler may have changed."""
    device = {"key": worker.device.key, "info": worker.device.model_dump_json()}
    seen = {"id": worker.id, "device_key": worker.device.key, "seen_at": time.time()}
    for table, row in ((devices, device), (workers, seen)):
        statement = upsert(connection, table).values(row)
        connection.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=row))


def renew(connection: Connection, worker_id: str) -> bool:
    """Record that a worker is still alive. False if it has been forgotten, and must be announced."""
    return bool(connection.execute(update(workers).filter_by(id=worker_id).values(seen_at=time.time())).rowcount)


def forget(connection: Connection, worker_id: str) -> None:
    """Along with any that have died."""
    connection.execute(delete(workers).where((workers.c.id == worker_id) | ~_alive()))


def known_devices(connection: Connection) -> list[DeviceInfo]:
    infos = connection.scalars(select(devices.c.info).order_by(devices.c.key))
    return [DeviceInfo.model_validate_json(info) for info in infos]


def roster(connection: Connection) -> defaultdict[str, list[LiveWorker]]:
    """Each device key's workers: those that ask for jobs, and those that hold a lease."""
    asking = select(workers.c.device_key, workers.c.id, null()).where(_alive())
    busy = select(jobs.c.device_key, jobs.c.worker_id, jobs.c.id).where(
        jobs.c.state == "running", jobs.c.lease_until > time.time()
    )
    held: dict[tuple[str, str], str | None] = {}
    for device_key, worker_id, job_id in connection.execute(busy.union_all(asking)):
        held[device_key, worker_id] = job_id or held.get((device_key, worker_id))
    found = defaultdict(list)
    for (device_key, worker_id), job_id in sorted(held.items()):
        found[device_key].append(LiveWorker(id=worker_id, job_id=job_id))
    return found


def live_workers(connection: Connection) -> Counter[str]:
    """How many workers each device key has."""
    return Counter({device_key: len(alive) for device_key, alive in roster(connection).items()})


def discount_outage(connection: Connection, began_at: float, most_seconds: float) -> None:
    """Give each lease and each worker back the time that it had left then, up to a limit."""
    now = time.time()
    for column, lasts, which in (
        (jobs.c.lease_until, 0.0, jobs.c.state == "running"),
        (workers.c.seen_at, SILENCE_SECONDS, true()),
    ):
        left = column + lasts - began_at
        moved = now - lasts + case((left < most_seconds, left), else_=most_seconds)
        connection.execute(update(column.table).where(which, column < moved).values({column: moved}))


def last_heard(connection: Connection) -> float:
    """When any worker last asked for a job or renewed a lease, or 0."""
    asked = select(func.max(workers.c.seen_at))
    renewed = select(func.max(jobs.c.lease_until) - SILENCE_SECONDS).where(jobs.c.state == "running")
    return max(float(connection.scalar(query) or 0) for query in (asked, renewed))


def _alive() -> ColumnElement[bool]:
    return workers.c.seen_at > time.time() - SILENCE_SECONDS
