"""Assembles one self-contained source file from named constants and `.hip` files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hiptune.model.dtype import DType

INCLUDE = Path(__file__).parent / "include"
_DIRECTIVE = re.compile(r'#include "([\w./]+)"')
_ELEMENTS = {
    DType.FP64: "double",
    DType.FP32: "float",
    DType.TF32: "float",
    DType.FP16: "Half",
    DType.BF16: "BFloat16",
    DType.FP8_E4M3: "Fp8E4M3",
    DType.FP8_E5M2: "Fp8E5M2",
    DType.FP8_E4M3FNUZ: "Fp8E4M3Fnuz",
    DType.FP8_E5M2FNUZ: "Fp8E5M2Fnuz",
    DType.INT8: "signed char",
    DType.UINT8: "unsigned char",
    DType.INT32: "int",
    DType.INT4: "Int4x2",
    DType.MXFP4: "Fp4x2",
    DType.E8M0: "E8M0",
}


@dataclass(frozen=True)
class Alias:
    """A constant that is a C++ type. `parts` defines the names that its text uses, each before its first use."""

    text: str
    parts: tuple[tuple[str, str], ...] = ()

    def named(self, name: str) -> "Alias":
        """The same type under a name of its own, which keeps the types that contain it short."""
        return Alias(name, (*self.parts, (name, self.text)))


@dataclass(frozen=True)
class Expression:
    """A constant of any type, such as an enumerator."""

    text: str


@dataclass(frozen=True)
class Macro:
    """Text for the preprocessor: a kernel's name, or a part of an instruction."""

    value: int | str


Constant = bool | int | float | Alias | Expression | Macro
Constants = Mapping[str, Constant]


def instance(name: str, *arguments: object) -> Alias:
    """The type `name<arguments...>`."""
    words = (value.text if isinstance(value, Alias) else str(value).lower() for value in arguments)
    parts = tuple(part for value in arguments if isinstance(value, Alias) for part in value.parts)
    return Alias(f"{name}<{', '.join(words)}>", parts)


def element(dtype: DType) -> Alias:
    """The type in which kernels hold one value."""
    return Alias(_ELEMENTS[dtype])


def declare(constants: Constants) -> str:
    parts = {name: Alias(text) for it in constants.values() if isinstance(it, Alias) for name, text in it.parts}
    return "".join(f"{_declaration(name, value)}\n" for name, value in {**parts, **constants}.items())


def _declaration(name: str, value: Constant) -> str:
    if isinstance(value, Macro):
        return f"#define {name} {value.value}"
    if isinstance(value, Alias):
        return f"using {name} = {value.text};"
    if isinstance(value, Expression):
        return f"constexpr auto {name} = {value.text};"
    if isinstance(value, bool):
        return f"constexpr bool {name} = {str(value).lower()};"
    if isinstance(value, float):
        return f"constexpr double {name} = {value!r};"
    return f"constexpr {'int' if abs(value) < 2**31 else 'long long'} {name} = {value};"


@cache
def expand(*files: Path) -> str:
    """The files in order, each include inlined once, with line numbers that point at the originals."""
    seen: set[Path] = set()

    def inline(file: Path) -> str:
        if file in seen:
            return ""
        seen.add(file)
        lines = [f'#line 1 "{file.name}"']
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
            if match := _DIRECTIVE.fullmatch(line):
                beside = file.parent / match[1]
                line = f'{inline(beside if beside.exists() else INCLUDE / match[1])}#line {number + 1} "{file.name}"'
            lines.append(line)
        return "\n".join(lines) + "\n"

    return "".join(map(inline, files))
