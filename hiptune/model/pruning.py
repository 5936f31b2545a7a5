"""Deleting what is stored: what to delete, and what went."""

from pydantic import Field

from hiptune.model.record import Input, Record


class PruneRequest(Input):
    days: float = Field(default=30, ge=0, le=36_500, description="Keep whatever is newer than this.")
    keep_trials: bool = Field(default=False, description="Keep the trials of the results that stay.")
    stale_bests: bool = Field(default=False, description="Also delete the old best results that are stale.")
    dry_run: bool = Field(default=False, description="Only count.")


class Pruned(Record):
    """How many were deleted or, in a dry run, would be."""

    jobs: int
    trials: int
    former_winners: int
    stale_bests: int


class Deleted(Record):
    id: str
    best_id: str | None = Field(description="The result that `/best` now serves for its problem and device.")
