"""How a binary built from a user's source tells which function is its kernel, and what that takes.

C++ mangles the kernel's name, so a launch asks for `ENTRY`. On the CPU that is a pointer to the kernel. A GPU's
compiler is asked for the mangled name, which then follows the code object. `include/signature.h` adds the parameters.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hiptune.model.plan import Arg

ENTRY = "hiptune_kernel"
_NAME_MARK = b"\0hiptune kernel:"
_SIGNATURE = re.compile(rb"hiptune parameters:\0((?:[pfis].)*)\0\0", re.DOTALL)


def has_entry(source: str) -> bool:
    return f"\n#define {ENTRY} " in source


def with_entry_name(binary: bytes, name: bytes) -> bytes:
    """Loaders read as far as the code object's header says, so they never see the name."""
    return binary + _NAME_MARK + name


def entry_name(binary: bytes) -> bytes:
    _, mark, name = binary.rpartition(_NAME_MARK)
    return name if mark else ENTRY.encode()


def argument_fault(binary: bytes, args: Sequence[Arg]) -> str | None:
    """Why the kernel cannot take these arguments, which count from 0. Signed and unsigned integers are alike."""
    if not (signature := _SIGNATURE.search(binary)):
        return "the binary was not built from a user's source"
    parameters = list(zip(signature[1][::2].decode(), signature[1][1::2], strict=True))
    if len(parameters) != len(args):
        return f"the kernel takes {len(parameters)} argument{'s' * (len(parameters) != 1)}, but got {len(args)}"
    for place, (arg, (kind, size)) in enumerate(zip(args, parameters, strict=True)):
        if arg.kind != "scalar":
            given, fits = "an array", kind == "p"
        else:  # complex numbers are structs, and so is a GPU's __half
            kinds = "s" if "complex" in arg.dtype else "fs" if arg.dtype == "float16" else "f" if arg.floating else "i"
            given, fits = arg.dtype, kind in kinds and size == arg.size
        if not fits:
            wanted = {"p": "a pointer", "f": f"float{8 * size}", "i": f"int{8 * size}", "s": f"a {size}-byte struct"}
            return f"argument {place} is {given}, but the kernel takes {wanted[kind]}"
    return None
