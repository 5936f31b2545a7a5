"""Keeps a long-lived process from growing with its work."""

import ctypes


def return_freed_memory() -> None:
    """Planning frees tens of megabytes of arrays, which glibc would keep. Other C libraries lack this function."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
