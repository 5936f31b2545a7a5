"""The command line."""

import sys

from hiptune.cli.signals import unwind_on_sigterm
from hiptune.model.errors import HiptuneError


def main() -> None:
    unwind_on_sigterm()
    try:
        from hiptune.cli.commands import app  # its options come from every op, so a broken plugin shows here
    except HiptuneError as error:
        sys.exit(f"Error: {error.detail}")
    app(prog_name="hiptune")
