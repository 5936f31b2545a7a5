"""Public sample files that are not in this repository. They are looked for in `../shared`, or `HIPTUNE_TEST_SHARED`."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("HIPTUNE_TEST_SHARED") or Path(__file__).parents[2] / "shared")

# Only the folder's absence skips a test, so that a file that has gone from it is a failure.
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason=f"needs the sample files in {SHARED}, or HIPTUNE_TEST_SHARED"
)
