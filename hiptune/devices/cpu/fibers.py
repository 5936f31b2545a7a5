"""Spreads a grid's blocks over the cores. runtime.cpp runs them."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from math import prod

from hiptune.devices.base import DeviceError
from hiptune.devices.cpu.compiler import HostCompiler
from hiptune.devices.cpu.native import GuardedMemory, load_library
from hiptune.model.plan import Arg, Launch, ScalarArg

MAX_ARGS = 32
_ARM = os.uname().machine == "aarch64"
_WORD_REGISTERS, _FLOAT_REGISTERS = 8 if _ARM else 6, 8
_UNUSED = ScalarArg(value=0)


class Grid(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("args", ctypes.c_int64 * MAX_ARGS),
        ("blocks", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_int),
        ("warp_size", ctypes.c_int),
        ("reverse", ctypes.c_int),
        ("fixed_shared", ctypes.c_int),
        ("floats", ctypes.c_uint64 * _FLOAT_REGISTERS),
        ("next_block", ctypes.c_uint64),
    )


def place_arguments(launch: Launch) -> tuple[list[Arg], tuple[int, ...]]:
    """Follows the host's calling convention. Gives the words, in registers and then on the stack, and the floats."""
    words: list[Arg] = []
    stack: list[Arg] = []
    floats: list[int] = []
    for arg in launch.args:
        if arg.kind != "scalar" or not arg.floating:
            (words if len(words) < _WORD_REGISTERS else stack).append(arg)
        elif arg.dtype == "complex128" or (arg.dtype == "complex64" and _ARM):  # each part has a register
            floats += [arg.value, arg.value >> 4 * arg.size]
        elif len(floats) < _FLOAT_REGISTERS:
            floats.append(arg.value)
        else:
            stack.append(arg)
    words += [*[_UNUSED] * (_WORD_REGISTERS - len(words)), *stack]
    if max(len(launch.args), len(words)) > MAX_ARGS:
        raise DeviceError(f"cannot launch {launch.kernel}: its arguments take over {MAX_ARGS} places")
    if len(floats) > _FLOAT_REGISTERS:
        raise DeviceError(f"cannot launch {launch.kernel}: a complex argument must be among its first 8 floats")
    return words, tuple(floats)


@cache
def _runtime() -> ctypes.CDLL:
    library = load_library(HostCompiler().runtime(), ctypes.RTLD_GLOBAL)  # kernels link to it as they load
    library.hiptune_core_bytes.restype = ctypes.c_size_t
    library.hiptune_run.argtypes = [ctypes.POINTER(Grid), ctypes.c_void_p, ctypes.c_void_p]
    library.hiptune_run.restype = ctypes.c_char_p
    return library


class Cores:
    """Runs one grid at a time."""

    def __init__(self, count: int, shared_bytes: int) -> None:
        self._runtime = _runtime()
        state_bytes = self._runtime.hiptune_core_bytes()
        self._memories = [(GuardedMemory(state_bytes, sparse=True), GuardedMemory(shared_bytes)) for _ in range(count)]
        self._others = ThreadPoolExecutor(count, "core")
        self._turn = threading.Lock()

    def run(self, grid: Grid) -> None:
        first, *rest = self._memories[: prod(grid.blocks)]
        with self._turn:
            grid.next_block = 0
            others = [self._others.submit(self._take_blocks, grid, *memory) for memory in rest]
            try:
                self._take_blocks(grid, *first)
            finally:
                wait(others)
        for other in others:
            other.result()

    def _take_blocks(self, grid: Grid, state: GuardedMemory, shared: GuardedMemory) -> None:
        if fault := self._runtime.hiptune_run(grid, state.address, shared.end):
            raise DeviceError(fault.decode())
