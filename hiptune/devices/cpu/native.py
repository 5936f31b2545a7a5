"""Guarded memory and shared libraries, from the C library."""

import ctypes
import mmap
import struct
import tempfile
from contextlib import suppress

from hiptune.devices.base import DeviceError
from hiptune.devices.cache import cache_dir

_GUARD_BYTES = 64 * 1024  # whole pages of every size that Linux uses, and more than most rows
_PROT_NONE = 0
_RTLD_DL_SYMENT, _STT_OBJECT = 1, 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.dlclose.argtypes = [ctypes.c_void_p]


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class GuardedMemory:
    """Memory between two inaccessible regions, as close to the upper as its alignment allows.

    It is unmapped when this object is dropped.
    """

    def __init__(self, size: int, alignment: int = 256, sparse: bool = False) -> None:
        self.size, size = size, _round_up(size, alignment)
        usable = _round_up(size, _GUARD_BYTES)
        try:
            self._map = mmap.mmap(-1, usable + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise DeviceError(f"cannot allocate {size} bytes: out of memory") from error
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self.end = start + _GUARD_BYTES + usable
        self.address = self.end - size
        if any(_libc.mprotect(guard, _GUARD_BYTES, _PROT_NONE) for guard in (start, self.end)):
            raise DeviceError(f"cannot allocate {size} bytes: too many mappings")
        if sparse:
            with suppress(OSError):  # a kernel without huge pages
                self._map.madvise(mmap.MADV_NOHUGEPAGE)


def load_library(binary: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    # The loader knows libraries by name, so each needs its own. The temporary folder may be `noexec`.
    for folder in (tempfile.gettempdir, cache_dir):
        try:
            with tempfile.NamedTemporaryFile(prefix="hiptune-", suffix=".so", dir=folder()) as file:
                file.write(binary)
                file.flush()
                return ctypes.CDLL(file.name, mode)
        except OSError as error:
            cause = error
    raise DeviceError(f"cannot load the binary: {cause}")


def variable(library: ctypes.CDLL, name: str) -> tuple[int, int] | None:
    """Its address and size."""
    if not hasattr(library, name):
        return None
    address, symbol = ctypes.cast(library[name], ctypes.c_void_p), ctypes.c_void_p()
    _libc.dladdr1(address, (ctypes.c_void_p * 4)(), ctypes.byref(symbol), _RTLD_DL_SYMENT)
    kind, size = struct.unpack("4xB11xQ", ctypes.string_at(symbol, 24)) if symbol else (0, 0)  # an Elf64_Sym
    return (address.value or 0, size) if kind & 0xF == _STT_OBJECT else None


def unload_library(library: ctypes.CDLL) -> None:
    _libc.dlclose(library._handle)
