"""Look-ups that found no stored result."""

from datetime import datetime
from typing import Literal

from hiptune.model.device import DeviceId
from hiptune.model.ops import AnyProblem
from hiptune.model.record import Record

MAX_LISTED = 1000

Fallback = Literal["nearest"]


class Miss(Record):
    """A problem that was looked up `count` times on a device, and is still not tuned there."""

    problem: AnyProblem
    device: DeviceId
    count: int
    last_missed_at: datetime
    job_id: str | None = None  # of its queued or running job with the default options
