"""A result as a C++ header that holds its verified binary and launches its plan."""

import json
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import prod
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.modules import binaries_in
from hiptune.model.plan import PACKED_WEIGHTS, TENSOR_MAP_TYPES, WORKSPACE, Launch, Rule
from hiptune.model.result import Result
from hiptune.model.source import SOURCE
from hiptune.model.task import Artifact

_WORKSPACE_ALIGNMENT = 256  # that of its regions


def _literal(text: str) -> str:
    """A C++ literal. Octal escapes end after three digits, where hexadecimal ones would run on."""
    return '"' + re.sub(rb"[^\w ]", lambda byte: b"\\%03o" % ord(byte[0]), text.encode()).decode() + '"'


def _braced(numbers: Iterable[int | str]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"


def _followed(rule: Rule) -> str:
    return f"detail::follow(m, {rule.scale}, {rule.per}, {rule.times}, {rule.plus}, {rule.at_most})"


def _grid(launch: Launch) -> list[str]:
    rule = launch.by_m
    return [
        f"unsigned({_followed(rule)})" if rule and rule.axis == axis else str(blocks)
        for axis, blocks in enumerate(launch.grid)
    ]


def _words(binary: bytes) -> list[str]:
    return [f"{word:#x}" for (word,) in struct.iter_unpack("<Q", binary + bytes(-len(binary) % 8))]


_TEMPLATES = Environment(
    loader=PackageLoader("hiptune.exports"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
# `json` gives one line of ASCII that cannot end in a backslash, so no text gets out of a comment.
_TEMPLATES.filters |= {"literal": _literal, "braced": _braced, "json": json.dumps, "product": prod}
_TEMPLATES.filters |= {"followed": _followed, "grid": _grid, "words": _words}


class _Step(NamedTuple):
    launch: Launch
    module: int = 0
    m: int | None = None  # the last count of its span


@dataclass(frozen=True)
class _Function:
    """A function of the header that queues some of the plan's launches. Buffers go by their names in the plan."""

    name: str
    parameters: Sequence[str]
    written: Sequence[str]
    alignments: Mapping[str, int]  # of the parameters that it needs
    steps: Sequence[tuple[int, _Step]]  # each with its place among all

    @property
    def sections(self) -> list[tuple[int | None, list[tuple[int, _Step]]]]:
        """The steps that every call makes, and then those of each span."""
        return [(m, list(steps)) for m, steps in groupby(self.steps, lambda step: step[1].m)]


def _steps(result: Result) -> list[_Step]:
    if not result.spans:
        return [_Step(launch) for launch in result.launches]
    binders = [_Step(launch, result.spans[-1].module) for launch in result.launches if launch.binds]
    return binders + [_Step(launch, span.module, span.m) for span in result.spans for launch in span.launches]


def _functions(result: Result) -> list[_Function]:
    """Any result with constant weights can be bound, so that a program need not change with the winner."""
    steps, operands = list(enumerate(_steps(result))), {it.name: it.alignment for it in result.operands}

    def buffer(name: str, size: int) -> dict[str, int]:
        return {name: _WORKSPACE_ALIGNMENT} if size else {}

    call, written = [*operands, WORKSPACE], [result.operands[-1].name, WORKSPACE]
    needed = operands | buffer(WORKSPACE, result.workspace_bytes + result.packed_bytes)
    unbound = _Function("launch", call, written, needed, steps)
    if not (constant := result.problem.constant_operands):
        return [unbound]
    weights = {name: operands.pop(name) for name in result.packed_operands}
    packed = buffer(PACKED_WEIGHTS, result.packed_bytes)
    needed = operands | packed | buffer(WORKSPACE, result.workspace_bytes)
    once, always = ([(place, it) for place, it in steps if it.launch.binds is binds] for binds in (True, False))
    return [
        unbound,
        _Function("bind", [*constant, PACKED_WEIGHTS], [PACKED_WEIGHTS], weights | packed, once),
        _Function("launch_bound", [PACKED_WEIGHTS, *call], written, needed, always),
    ]


def header(artifact: Artifact, name: str | None) -> str:
    """Its namespace is `hiptune_` and `name`, which the prefix keeps apart from every keyword and macro."""
    result = artifact.result
    if name is not None and not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_]{0,59}", name):
        raise invalid("name", f"must be up to 60 letters, digits and underscores, with no _ first, got {name!r:.60}")
    if result.problem.op == SOURCE:
        raise HiptuneError("id: your own kernel needs no header; define its config as macros.", "unsupported", "id")
    if result.device.backend == "cpu":
        raise HiptuneError("id: a header needs a result from a hip or cuda device, not the CPU.", "unsupported", "id")
    # A plugin may call its operands anything.
    pointers = {
        operand.name: f"d_{operand.name if re.fullmatch('[A-Za-z][A-Za-z0-9_]*', operand.name) else index}"
        for index, operand in enumerate(result.operands)
    } | {WORKSPACE: "d_workspace"}
    arguments = list(pointers.values())
    pointers |= {PACKED_WEIGHTS: "d_packed"} if result.problem.constant_operands else {}
    steps = _steps(result)
    args = [arg for step in steps for arg in step.launch.args]
    if unknown := {arg.name for arg in args if arg.kind != "scalar"} - pointers.keys():
        raise HiptuneError(f"id: the plan passes {min(unknown)!r:.60}, which is no operand.", "unsupported", "id")
    if any(arg.kind == "scalar" and arg.size > 8 for arg in args):
        raise HiptuneError("id: a header cannot pass a scalar of over 8 bytes.", "unsupported", "id")
    amd_target = re.search(rb"amdgcn-amd-amdhsa--(gfx[0-9a-z-]+(?::sramecc[+-])?(?::xnack[+-])?)", artifact.binary)
    return _TEMPLATES.get_template(f"{result.device.backend}.hpp.jinja").render(
        result=result,
        problem=result.problem.model_dump(mode="json"),
        name=f"hiptune_{name or result.id}",
        pointers=pointers,
        arguments=arguments,
        functions=_functions(result),
        amd_target=amd_target and amd_target[1].decode(),
        has_maps=any(arg.kind == "tensor_map" for arg in args),
        map_types=TENSOR_MAP_TYPES,
        steps=steps,
        binaries=binaries_in(result, artifact.binary),
        workspace_alignment=_WORKSPACE_ALIGNMENT,
    )
