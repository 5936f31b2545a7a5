"""What a worker on another machine sends to the service."""

from hiptune.model.job import Lease, WorkerInfo
from hiptune.model.record import Record
from hiptune.model.result import Trial
from hiptune.model.task import Progress, Report

MAX_TRIALS_PER_MESSAGE = 500


class Greeting(Record):
    worker: WorkerInfo
    version: str
    templates: dict[str, str]  # the hash of each


class Heartbeat(Record):
    lease: Lease
    progress: Progress
    trials: tuple[Trial, ...]


class Ending(Record):
    lease: Lease
    report: Report
