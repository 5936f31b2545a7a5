"""Hashes the code that makes a template's kernels. A result whose template has another hash now is stale."""

import ast
import hashlib
import re
import sys
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

_STRING_OR_NOTE = re.compile(r'("(?:\\.|[^"\\\n])*")|//.*|/\*(?s:.*?)\*/|^#line .*', re.MULTILINE)
_OUR_PLANNERS = ("hiptune.kernels.", "hiptune.plugin.")


def fingerprint(kernels: str, module: str) -> str:
    """Of C++ source, and of a module with the planners that it imports. Comments and layout do not count."""
    code = " ".join(_STRING_OR_NOTE.sub(lambda match: match[1] or " ", kernels).split())
    package = module.partition(".")[0]
    prefixes = _OUR_PLANNERS if package == "hiptune" else (*_OUR_PLANNERS, f"{package}.")
    modules = [module]
    for name in modules:  # grows as it goes
        modules += [it for it in _outline(name)[1] if f"{it}.".startswith(prefixes) and it not in modules]
    return hashlib.sha256("\n".join([code, *(_outline(name)[0] for name in modules)]).encode()).hexdigest()


@cache
def _outline(name: str) -> tuple[str, list[str]]:
    """A module's code, and the modules that it imports as it loads."""
    module, imported = sys.modules[name], set[str]()
    file = Path(module.__file__ or "")
    tree = ast.parse(file.read_bytes() if file.suffix == ".py" else "")  # a compiled module has no source
    for node in tree.body:
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.__package__)
            imported.update([origin, *(f"{origin}.{alias.name}" for alias in node.names)])
    return repr(_plain(tree)), sorted(imported & sys.modules.keys())


def _plain(node: object) -> object:
    """A syntax tree without docstrings. Unlike `ast.dump`, it reads the same under every version of Python."""
    if isinstance(node, list):
        return [_plain(it) for it in node if not (isinstance(it, ast.Expr) and isinstance(it.value, ast.Constant))]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _plain(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]
