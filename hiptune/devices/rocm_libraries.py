"""Chooses which copy of ROCm this process uses.

PyTorch for ROCm brings its own HIP runtime, and hip-python would open a second one from `ROCM_PATH`. Neither knows
the other's streams. So we take the copy that is loaded, or that PyTorch will load, and the compiler beside it.
"""

import os
import re
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from rocm.bindings.util import paths

_installed_path = paths.get_library_path


def share_with_pytorch() -> None:
    """Must come before hip-python's first call, which is when it looks for its libraries. It has no setting for it."""
    paths.get_library_path = library_path


def library_path(name: str, *where: object) -> bytes:
    folder = _runtime_folder()
    copies = sorted(folder.glob(f"lib{name}.so*")) if folder else []
    return os.fsencode(copies[0] if copies else _installed_path(name, *where))


@cache
def _runtime_folder() -> Path | None:
    mapped = re.findall(rb" (/.*)/libamdhip64\.so[^/\n]*$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    loaded = [Path(os.fsdecode(folder)) for folder in mapped]
    torch = PathFinder.find_spec("torch")  # importing it would take seconds
    if torch and torch.origin:
        bundled = Path(torch.origin).with_name("lib").resolve()
        if bundled in loaded or (not loaded and any(bundled.glob("libamdhip64.so*"))):
            return bundled
    return loaded[0] if loaded else None
