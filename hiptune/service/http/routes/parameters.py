"""Query parameters that several routes share."""

from pydantic import Field

from hiptune.model.record import Input

MAX_WAIT_SECONDS = 3600
MAX_PAGE = 1000


class Wait(Input):
    wait: float = Field(60, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the job to end.")


class NoWait(Input):
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the job to end.")


class Paging(Input):
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    cursor: str | None = Field(None, pattern="^[0-9]{1,18}$", description="The previous page's `next`.")
