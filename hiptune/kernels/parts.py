"""Puts several programs into one source. Each has constants of its own, under the same names as the others'."""

import re
from collections.abc import Iterable

from hiptune.model.plan import Program

_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)


def renamed(program: Program, prefix: str) -> Program:
    """With a prefix before the name of each kernel."""
    launches = program.plan.launches
    macros = "".join(f"#define {name} {prefix}{name}\n" for name in sorted({it.kernel for it in launches}))
    launches = tuple(launch.model_copy(update={"kernel": prefix + launch.kernel}) for launch in launches)
    plan = program.plan.model_copy(update={"launches": launches})
    return Program(source=macros + program.source, plan=plan, pieces=tuple(macros + it for it in program.pieces))


def joined_source(sources: Iterable[str]) -> str:
    """Each in a namespace of its own, after which its macros are forgotten. Their kernels need different names."""
    parts = []
    for number, source in enumerate(sources):
        forgotten = "".join(f"#undef {name}\n" for name in dict.fromkeys(_MACRO.findall(source)))
        parts.append(f"namespace part{number} {{\n{source}\n}}\n{forgotten}")
    return "\n".join(parts)
