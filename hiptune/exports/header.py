"""A result as a C++ header that holds its verified binary and launches its plan."""

import json
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

from jinja2 import Environment, PackageLoader, StrictUndefined

from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.plan import PACKED_WEIGHTS, TENSOR_MAP_TYPES, WORKSPACE, Launch
from hiptune.model.result import Result
from hiptune.model.source import SOURCE
from hiptune.model.task import Artifact

_WORKSPACE_ALIGNMENT = 256  # that of its regions


def _literal(text: str) -> str:
    """A C++ literal. Octal escapes end after three digits, where hexadecimal ones would run on."""
    return '"' + re.sub(rb"[^\w ]", lambda byte: b"\\%03o" % ord(byte[0]), text.encode()).decode() + '"'


def _braced(numbers: Iterable[int]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"


_TEMPLATES = Environment(
    loader=PackageLoader("hiptune.exports"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
# `json` gives one line of ASCII that cannot end in a backslash, so no text gets out of a comment.
_TEMPLATES.filters |= {"literal": _literal, "braced": _braced, "json": json.dumps, "product": prod}


@dataclass(frozen=True)
class _Function:
    """A function of the header that queues some of the plan's launches. Buffers go by their names in the plan."""

    name: str
    parameters: Sequence[str]
    written: Sequence[str]
    alignments: Mapping[str, int]  # of the parameters that it needs
    launches: Sequence[tuple[int, Launch]]  # each with its place in the plan


def _functions(result: Result) -> list[_Function]:
    """Any result with constant weights can be bound, so that a program need not change with the winner."""
    launches, operands = list(enumerate(result.launches)), {it.name: it.alignment for it in result.operands}

    def buffer(name: str, size: int) -> dict[str, int]:
        return {name: _WORKSPACE_ALIGNMENT} if size else {}

    call, written = [*operands, WORKSPACE], [result.operands[-1].name, WORKSPACE]
    needed = operands | buffer(WORKSPACE, result.workspace_bytes + result.packed_bytes)
    unbound = _Function("launch", call, written, needed, launches)
    if not (constant := result.problem.constant_operands):
        return [unbound]
    weights = {name: operands.pop(name) for name in result.packed_operands}
    packed = buffer(PACKED_WEIGHTS, result.packed_bytes)
    needed = operands | packed | buffer(WORKSPACE, result.workspace_bytes)
    once, always = ([(place, it) for place, it in launches if it.binds is binds] for binds in (True, False))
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
    args = [arg for launch in result.launches for arg in launch.args]
    if unknown := {arg.name for arg in args if arg.kind != "scalar"} - pointers.keys():
        raise HiptuneError(f"id: the plan passes {min(unknown)!r:.60}, which is no operand.", "unsupported", "id")
    if any(arg.kind == "scalar" and arg.size > 8 for arg in args):
        raise HiptuneError("id: a header cannot pass a scalar of over 8 bytes.", "unsupported", "id")
    amd_target = re.search(rb"amdgcn-amd-amdhsa--(gfx[0-9a-z-]+(?::sramecc[+-])?(?::xnack[+-])?)", artifact.binary)
    padded = artifact.binary + bytes(-len(artifact.binary) % 8)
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
        words=[f"{word:#x}" for (word,) in struct.iter_unpack("<Q", padded)],
        workspace_alignment=_WORKSPACE_ALIGNMENT,
    )
