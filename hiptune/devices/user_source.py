"""Turns a user's HIP or CUDA file into one source that a backend's compiler takes with no other file."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Self

from hiptune.devices.entry import ENTRY, argument_fault
from hiptune.model.device import Backend
from hiptune.model.errors import invalid

__all__ = ["ENTRY", "UserSource", "argument_fault"]

MAX_BYTES = 4 * 2**20  # with each include counted every time that it is read
MAX_DEPTH = 64
MAX_INCLUDES = 4096

# Our own headers stand in for these.
_KNOWN_HEADER = re.compile(
    r"hip/(hip_(runtime|runtime_api|common|vector_types|fp16|bf16|bfloat16)|math_functions|device_functions)\.h"
    r"|(cuda|cuda_(runtime|runtime_api|fp16|bf16)|device_launch_parameters|device_functions|vector_types)\.h"
    r"|(assert|float|inttypes|limits|math|stddef|stdint|stdio|stdlib|string)\.h|stdbool\.h"
    r"|c(assert|float|inttypes|limits|math|stddef|stdint|stdio|stdlib|string)|algorithm|iostream|limits|type_traits"
)
# Each backend's headers, in order. One that is slow to compile has a pattern, which the source must contain.
_HALF, _BFLOAT16 = "half|fp16", "bfloat16|bf16"
_HEADERS: dict[Backend, dict[str, str]] = {
    "hip": {"standard": "", "bfloat16": _BFLOAT16, "spellings": "", "signature": ""},
    "cuda": {
        "standard": "",
        "vector_operators": r"(char|short|int|long|float|double)(\s*##|[1-4]\b)",
        "cuda_half": _HALF,
        "bfloat16": _BFLOAT16,
        "spellings": "",
        "signature": "",
    },
    "cpu": {
        **dict.fromkeys(["cpu_language", "cpu_warp", "cpu_math", "standard", "vector_operators"], ""),
        "cpu_half": _HALF,
        "bfloat16": _BFLOAT16,
        "spellings": "",
        "signature": "",
    },
}

# Comments and literals are matched too, so that nothing inside them is.
_NOT_CODE = r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])'"""
_DIRECTIVE = re.compile(
    r"""^[ \t]*\#[ \t]*(?:include[ \t]*(?P<quote>["<])(?P<header>[^">\n]+)[">]"""
    r"|(?P<once>pragma[ \t]+once\b)|(?P<branch>(?:else|elif|endif)\b(?:\\\n|[^\n])*))|" + _NOT_CODE,
    re.MULTILINE | re.DOTALL,
)
_EXTERN_SHARED = re.compile(
    r"\b(?:extern\s+((?:volatile\s+)?)__shared__|__shared__\s+extern)\b"
    r"([^;\[]{1,200}?)\b(?P<name>\w+)(\s*\[\s*\][^;]{0,200});|" + _NOT_CODE,
    re.DOTALL,
)


@dataclass(frozen=True)
class UserSource:
    """`text` is a file with its own includes written out. `#line` marks keep errors pointing at the right place."""

    text: str

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        return cls(_Reader().expand(Path(path), Path(path).name, ()))

    def render(self, backend: Backend, kernel: str, macros: Mapping[str, object]) -> str:
        """A source whose `ENTRY` is `kernel`, which may be a template's instance that names macros."""
        defines = "".join(_define(name, value) for name, value in macros.items())
        if not re.fullmatch(r"[\w:]+ *(<[^\n\r\\;#]*>)?", kernel):
            raise invalid("kernel", f"expected a name such as blur or conv<BY, BX>, got {kernel!r:.60}")
        words = f"{defines} {kernel} {self.text}"
        headers = "".join(_header(name) for name, pattern in _HEADERS[backend].items() if re.search(pattern, words))
        text, entry = self.text, f"#define {ENTRY} {kernel}\n"
        if backend == "cpu":
            text = _EXTERN_SHARED.sub(_bind_shared, text)
            entry = f'extern "C" {{ __attribute__((visibility("default"))) auto {ENTRY} = &{kernel}; }}\n'
        named = _line(1, "the kernel's name")
        return f"{headers}{_line(1, 'the parameters')}{defines}{text}{named}HIPTUNE_SIGNATURE({kernel})\n{entry}"


class _Reader:
    def __init__(self) -> None:
        self._bytes_left = MAX_BYTES
        self._includes = 0
        self._guards: dict[Path, str] = {}

    def expand(self, path: Path, name: str, parents: tuple[Path, ...]) -> str:
        text, real = self._read(path), path.resolve()
        self._includes += 1
        if len(parents) > MAX_DEPTH or self._includes > MAX_INCLUDES:
            raise invalid("source", f"{name} is past the limit of {MAX_INCLUDES} includes, {MAX_DEPTH} deep")
        line, counted, grown = 1, 0, False

        def replace(match: re.Match[str]) -> str:
            nonlocal line, counted, grown
            line, counted = line + text.count("\n", counted, match.end()), match.end()
            if match["once"]:
                self._guards.setdefault(real, f"HIPTUNE_ONCE_{len(self._guards)}")
                return ""
            if match["branch"] and grown:  # the compiler may have skipped an include, and the mark after it
                return f"{match[0]}\n#line {line + 1}"
            if not (header := match["header"]):
                return match[0]
            if match["quote"] == "<" or not (included := path.parent / header).is_file():
                return "" if _KNOWN_HEADER.fullmatch(header) else f"#include <{header}>"
            if included.resolve() in (real, *parents):  # its guard would leave it empty
                return ""
            grown = True
            return self.expand(included, str(Path(name).parent / header), (real, *parents)) + _line(line, name)

        body = f"{_line(1, name)}{_DIRECTIVE.sub(replace, text)}\n\n"
        guard = self._guards.get(real)
        return f"#ifndef {guard}\n#define {guard}\n{body}#endif\n" if guard else body

    def _read(self, path: Path) -> str:
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(self._bytes_left + 1)
        except (OSError, ValueError) as error:
            raise invalid("source", f"cannot read {str(path)!r:.200}: {getattr(error, 'strerror', error)}") from None
        self._bytes_left -= len(text)
        if self._bytes_left < 0:
            raise invalid("source", f"with its includes, it is over the limit of {MAX_BYTES // 2**20} MiB")
        if "\0" in text:
            raise invalid("source", f"{path.name} is not a text file")
        return text


def _define(name: str, value: object) -> str:
    text = {"True": "1", "False": "0"}.get(str(value), str(value))
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise invalid("space", f"a parameter's name must be a C identifier, got {name!r:.60}")
    if not text.isprintable() or text.endswith("\\"):
        raise invalid("space", f"a value of {name} must be one line of text, got {text!r:.60}")
    return f"#define {name} {text}\n"


def _bind_shared(match: re.Match[str]) -> str:
    if not match["name"]:
        return match[0]
    volatile, element, name, extents = match.groups("")
    return f"thread_local {volatile}{element}(&{name}){extents} HIPTUNE_BIND_SHARED({name});"


def _line(number: int, name: str) -> str:
    return f"#line {number} {json.dumps(name, ensure_ascii=False)}\n"


@cache
def _header(name: str) -> str:
    return _line(1, f"hiptune/{name}.h") + (Path(__file__).with_name("include") / f"{name}.h").read_text()
