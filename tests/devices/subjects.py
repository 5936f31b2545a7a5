"""Objects for child processes to serve."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met


class Awkward(Exception):
    def __init__(self, needs, two):
        super().__init__("cannot be rebuilt")


class Subject:
    def __init__(self, total):
        self.total = int(total)

    def add(self, amount):
        print("what a child prints must not disturb its replies")
        self.total += amount
        return self.total

    def echo(self, value):
        return value

    def raise_awkward(self):
        raise Awkward(1, 2)

    def start_grandchild(self):
        return subprocess.Popen(["sleep", "600"]).pid

    def hang(self, flag):
        Path(flag).touch()
        ctypes.PyDLL(None).sleep(600)  # holds the GIL

    def abort(self):
        print("x" * 100_000, "last words", file=sys.stderr, flush=True)
        os.abort()
