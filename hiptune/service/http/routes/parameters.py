"""Query parameters that several routes share."""

from pydantic import Field

from hiptune.model.record import Input

MAX_WAIT_SECONDS = 3600


class Wait(Input):
    wait: float = Field(60, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the job to end.")


class NoWait(Input):
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the job to end.")
