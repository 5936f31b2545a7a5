"""A request to tune, the job that serves it, and what passes between the service and a worker."""

import hashlib
import json
import secrets
import socket
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import Field, ValidationError

from hiptune.model.device import DeviceId, DeviceInfo
from hiptune.model.errors import HiptuneError, from_validation, invalid
from hiptune.model.ops import AnyProblem, fields_of, parse_problem
from hiptune.model.record import Record
from hiptune.model.result import Result, Trial
from hiptune.model.task import Options, Progress, Report, Task

JobState = Literal["queued", "running", "done", "failed", "cancelled"]

DEFAULT_MAX_QUEUED = 10_000  # for one device model: about a day of one GPU, at the default budget
RETRY_AFTER_SECONDS = 10  # after a 429; by then a search with the default budget has made room

# Fields that people reasonably put in the body, and where they belong.
_MISPLACED = {
    "problem": "write the problem's fields at the top level",
    "trials": 'write "budget": {"trials": 16}',
    "seconds": 'write "budget": {"seconds": 10}',
    "template": 'write "templates": ["name"]',
    "wait": "put it in the address, as /tune?wait=0",
}


class TuneSettings(Options):
    """The fields of a tune request that are not the problem's."""

    device: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    force: bool = False

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> "TuneSettings":
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise from_validation(error) from None

    @property
    def options(self) -> Options:
        templates = self.templates and tuple(sorted(set(self.templates)))
        return Options.model_validate(
            {name: getattr(self, name) for name in Options.model_fields} | {"templates": templates}
        )


class TuneRequest(Record):
    problem: AnyProblem
    settings: TuneSettings

    @classmethod
    def parse(cls, body: Mapping[str, Any]) -> "TuneRequest":
        """Read the body of `POST /tune`, where the problem's fields and the settings stand side by side."""
        fields = {name: value for name, value in body.items() if value is not None}
        for name, fix in _MISPLACED.items():
            if name in fields:
                raise invalid(name, f"unknown field; {fix}")
        names = TuneSettings.model_fields.keys() - fields_of(fields.get("op")).keys()
        settings = {name: fields.pop(name) for name in list(fields) if name in names}
        return cls(problem=parse_problem(fields), settings=TuneSettings.parse(settings))

    @property
    def body(self) -> dict[str, Any]:
        settings = self.settings.model_dump(mode="json", exclude_defaults=True)
        return settings | self.problem.model_dump(mode="json")

    def job_key(self, device_key: str, stored: Result | None = None) -> str:
        """Equal for the requests that share a job. One that only compares a `stored` result is shared by its id."""
        options = self.settings.options.model_dump(mode="json", exclude_defaults=True)
        identity = json.dumps([self.problem.key, device_key, stored.id if stored else options], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:32]


class Job(Record):
    """One search. A cancelled job has a `result` if a candidate had been verified by then."""

    id: str
    state: JobState
    problem: AnyProblem
    device: DeviceId
    options: Options
    attempts: int
    progress: Progress
    result: Result | None
    error: str | None
    created_at: datetime
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    def outcome(self) -> Result:
        """The result of a job that is done; for one that failed or was cancelled, an error that says so."""
        if self.state == "done" and self.result:
            return self.result
        if self.state == "cancelled":
            raise HiptuneError(f"Job {self.id} was cancelled.", "cancelled")
        raise HiptuneError(f"Job {self.id} failed: {self.error}", "failed")


class WorkerInfo(Record):
    id: Annotated[str, Field(max_length=256)]
    device: DeviceInfo

    @classmethod
    def here(cls, device: DeviceInfo, ordinal: int) -> Self:
        """A new worker on this machine. Its id tells people where it is, and differs at every start."""
        return cls(id=f"{socket.gethostname()}:{ordinal}:{secrets.token_hex(4)}", device=device)


class LiveWorker(Record):
    id: str
    job_id: str | None


class Lease(Record):
    """The right to run a job. It lapses without heartbeats, and every claim gets a new token."""

    job_id: str
    token: str


class Claim(Record):
    lease: Lease
    task: Task


class Lost(Report):
    """The process that searched has died, as `error` says. Its job is resumed as a killed worker's is."""


class Dispatcher(Protocol):
    """All that a worker knows of the service."""

    def claim(self, worker: WorkerInfo) -> Claim | None:
        """Show that the worker is alive, and take a job for its device, waiting briefly for one."""

    def heartbeat(self, lease: Lease, progress: Progress, trials: Sequence[Trial]) -> bool:
        """Renew the lease and store new trials, of which a repeat does no harm.

        False means stop: the job was cancelled, or has passed to another worker.
        """

    def report(self, lease: Lease, report: Report) -> None:
        """End the job. The report's trials join those that heartbeats brought; a config's last outcome stands.

        A report under a lease that has passed on is ignored, so repeating one is safe.
        """


class FleetDispatcher(Dispatcher, Protocol):
    """For a worker on another machine. Its `claim` does not wait, and a repeat gives the job that it already holds."""

    def announce(self, worker: WorkerInfo) -> None:
        """Show that the worker is alive, without taking a job."""

    def leave(self, worker: WorkerInfo) -> None:
        """Forget the worker, and queue its job again at the cost of no attempt."""
