"""The command line."""

import atexit
import gc
import sys
from importlib import import_module

import typer

from hiptune.cli.app import app
from hiptune.cli.signals import unwind_on_sigterm
from hiptune.model.errors import HiptuneError

_COMMAND_MODULES = ("serving", "commands", "listings", "exporting", "pruning")


def program() -> typer.Typer:
    """With all its commands. Their options come from every op, so a broken plugin shows here."""
    for module in _COMMAND_MODULES:
        import_module(f"hiptune.cli.{module}")
    return app


def main() -> None:
    unwind_on_sigterm()
    atexit.register(gc.freeze)  # or the last collections would go through all that is imported
    try:
        commands = program()
    except HiptuneError as error:
        sys.exit(f"Error: {error.detail}")
    commands(prog_name="hiptune")
