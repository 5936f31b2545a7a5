"""Reading `PROBLEM`: JSON, or `OP SHAPE`, with an option for every field of every op."""

import inspect
import os
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

from hiptune.model.errors import invalid
from hiptune.model.job import TuneSettings
from hiptune.model.jsontext import read_object
from hiptune.model.ops import PROBLEM_TYPES, fields_of

_PROBLEM = typer.Argument(metavar="PROBLEM", help="A JSON object, or OP SHAPE, like: gemm 512x512x512")
Words = Annotated[list[str], _PROBLEM]
OptionalWords = Annotated[list[str] | None, _PROBLEM]

_ALL_FIELDS = [pair for kind in PROBLEM_TYPES.values() for pair in kind.model_fields.items() if pair[0] != "op"]
# The first op that has a field describes it, but a later field of hiptune's gives way to a plugin's.
_FIELDS = dict(_ALL_FIELDS) | {name: field for name, field in reversed(_ALL_FIELDS) if not field.exclude_if}


def with_problem_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer an option for each problem field in place of the command's `**fields`."""
    signature = inspect.signature(command)
    *own, _ = (parameter for parameter in signature.parameters.values() if parameter.name not in _FIELDS)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
    command.__signature__ = signature.replace(parameters=[*own, *map(_parameter, _FIELDS)])  # type: ignore[attr-defined]
    return command


def read_fields(words: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """The fields of a request. An option overrides `PROBLEM`, which overrides the environment."""
    if words[0].lstrip().startswith(("{", "[")):
        fields = read_object(" ".join(words), "problem")
    elif len(words) <= 2:
        fields = dict(zip(("op", "shape"), words, strict=False))
    else:
        raise invalid("problem", f"expected JSON, or OP SHAPE with options, got {' '.join(words)!r:.60}")
    known = fields_of(fields.get("op"))
    variables = {name: os.environ.get(f"HIPTUNE_{name.upper()}") for name in known}
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if known and name in _FIELDS and name not in known and name not in TuneSettings.model_fields:
            raise invalid(name, f"is for {_ops_with(name)}, not {str(fields['op']).lower()}")
    return {name: value for name, value in variables.items() if value} | fields | given


def layout_alone(options: dict[str, Any]) -> str | None:
    """The layout, which is the one problem field that goes with a file."""
    for name, value in options.items():
        if value is not None and name != "layout":
            raise invalid(name, "does not go with --file, whose problems are taken as they are, but for --layout")
    return options["layout"] or os.environ.get("HIPTUNE_LAYOUT")


def _ops_with(field: str) -> str:
    return ", ".join(op for op, problem in PROBLEM_TYPES.items() if field in problem.model_fields)


def _plain_type(annotation: Any) -> Any:
    """Without `| None`, and without pydantic's constraints."""
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation = get_args(annotation)[0]
    return annotation


def _parameter(name: str) -> inspect.Parameter:
    kind, flag = _plain_type(_FIELDS[name].annotation), name.replace("_", "-")
    details: dict[str, Any] = {"help": f"For {_ops_with(name)}.", "rich_help_panel": "Problem fields"}
    annotation: Any
    if kind is bool:
        annotation = Annotated[bool | None, typer.Option(f"--{flag}/--no-{flag}", **details)]
    else:  # left as text, so that the one parser words every error
        if get_origin(kind) is Literal:
            details["help"] += f" One of {', '.join(map(str, get_args(kind)))}."
        metavar = "N[xN..]" if get_origin(kind) is tuple else "N" if kind in (int, float) else "NAME"
        annotation = Annotated[str | None, typer.Option(f"--{flag}", metavar=metavar, **details)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
