"""What has lately gone wrong with writes. A database whose disk is full can still be read, and looks well."""

import time
from math import inf

MEMORY_SECONDS = 4.0  # workers write more often than this, even while idle
LASTING_SECONDS = 1.0


class WriteFailures:
    """A later success clears nothing, because a heartbeat may fit where a report does not."""

    def __init__(self) -> None:
        self._cause, self._first_at, self._last_at = "", -inf, -inf

    def note(self, cause: str) -> None:
        now = time.monotonic()
        self._cause, self._first_at, self._last_at = cause, self._first_at if self.recent else now, now

    @property
    def recent(self) -> str | None:
        return self._cause if time.monotonic() - self._last_at < MEMORY_SECONDS else None

    @property
    def lasting(self) -> str | None:
        """The cause, if writes keep failing. One that was tried again with success holds nobody up."""
        return self.recent if self._last_at - self._first_at >= LASTING_SECONDS else None
