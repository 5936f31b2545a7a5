"""Keeps searches from taking more of a machine's cores and memory than they need."""

import ctypes
import os
import platform
import struct

from hiptune.devices.host import usable_cores

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # a system call that neither Python nor older C libraries wrap
_SLICE_NS = 4_000_000  # the default is at most 3 ms
_CORES_TO_SPARE_ONE = 8


def give_way() -> None:
    """Let a thread that wakes take the core at once from this one, and from all that it goes on to start.

    However nice a running thread is, Linux may let it finish its time slice, unless the one that wakes has a shorter
    slice. Shares of the CPU do not change. Before 6.12, or where the call is refused, nothing does.
    """
    if number := _SCHED_SETATTR.get(platform.machine()):
        layout = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period
        attributes = layout.pack(layout.size, os.sched_getscheduler(0), 0, os.nice(0), 0, _SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(ctypes.c_long(number), ctypes.c_long(0), attributes, ctypes.c_long(0))


def spare_a_core() -> None:
    """Keep this thread, and all that it goes on to start, off the last core of a machine that can afford it.

    Where every core is busy, a look-up now and then waits out a whole slice, whatever the compilers' priority.
    """
    if usable_cores() >= _CORES_TO_SPARE_ONE:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:-1])


def return_freed_memory() -> None:
    """Planning frees tens of megabytes of arrays, of which glibc would keep more and more."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
