"""The program, to which each module of commands adds its own."""

from typing import Annotated

import typer

from hiptune.cli.helping import Program
from hiptune.version import VERSION

app = typer.Typer(cls=Program, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def hiptune(show: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Tune GPU kernels for one exact problem, verify them, and serve the winners.

    Any command's option can also be set as a variable: --db is HIPTUNE_DB.
    """
    if show:
        typer.echo(VERSION)
        raise typer.Exit
