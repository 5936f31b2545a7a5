"""The command line."""

from hiptune.cli.commands import app
from hiptune.cli.signals import unwind_on_sigterm


def main() -> None:
    unwind_on_sigterm()
    app(prog_name="hiptune")
