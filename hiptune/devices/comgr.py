"""AMD's code-object manager, the library behind hipRTC. It knows which targets can be compiled for."""

import ctypes
import os
from functools import cache

from hiptune.devices.rocm_libraries import library_path

TRIPLE = "amdgcn-amd-amdhsa--"


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(os.fsdecode(library_path("amd_comgr")))


def processors() -> list[str]:
    count, name = ctypes.c_size_t(), ctypes.c_char_p()
    library().amd_comgr_get_isa_count(ctypes.byref(count))
    names = []
    for index in range(count.value):
        library().amd_comgr_get_isa_name(ctypes.c_size_t(index), ctypes.byref(name))
        names.append((name.value or b"").decode().removeprefix(TRIPLE))
    return names


def supports(target: str) -> bool:
    """Checks the features too: gfx1100 exists, but gfx1100:xnack- does not."""
    processor, *features = target.split(":")
    repeated = len({feature[:-1] for feature in features}) < len(features)
    if processor not in processors() or repeated:
        return False
    metadata = ctypes.c_uint64()
    if library().amd_comgr_get_isa_metadata(f"{TRIPLE}{target}".encode(), ctypes.byref(metadata)):
        return False
    library().amd_comgr_destroy_metadata(metadata)
    return True
