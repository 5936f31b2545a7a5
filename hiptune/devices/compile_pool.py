"""Compiles in parallel, in processes that are replaced when a compiler crashes or hangs.

Pools built on `multiprocessing`, such as Pebble, run the caller's script again in each worker, and a worker that they
kill leaves its compiler running.
"""

from __future__ import annotations

import os
import tempfile
import threading
from collections import deque
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from hiptune.devices.backends import compiler
from hiptune.devices.base import CompileError
from hiptune.devices.child import Child, ChildError
from hiptune.devices.host import usable_cores

if TYPE_CHECKING:
    from hiptune.model.device import Backend

TIMEOUT_SECONDS = 120.0
# One GPU cannot measure candidates faster than this many compile them, and each takes about 200 MB.
MAX_DEFAULT_WORKERS = 32
_NICENESS = 10


class CachingCompiler:
    """What each of the pool's processes runs."""

    def __init__(self, backend: Backend, target: str, scratch: str) -> None:
        os.nice(_NICENESS)  # the process that times kernels must never wait for a core
        # A killed compiler cannot remove its temporary files, so they go where the pool can.
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        self._compiler, self._target = compiler(backend), target
        with suppress(CompileError):  # compilers load most of themselves on first use
            self._compiler.compile('extern "C" __global__ void warm_up() {}', target)

    def compile(self, source: str) -> bytes:
        return self._compiler.compile_cached(source, self._target)


class CompilePool(AbstractContextManager["CompilePool"]):
    """Compiles sources for one target, in the order of submission. Its methods may come from any thread."""

    def __init__(self, backend: Backend, target: str, workers: int | None = None) -> None:
        self.workers = workers or min(usable_cores(), MAX_DEFAULT_WORKERS)
        self._shares_cores = backend == "cpu"  # with the kernels that are being timed
        self._scratch = tempfile.TemporaryDirectory(prefix="hiptune-", ignore_cleanup_errors=True)
        self._recipe = (f"{__name__}:{CachingCompiler.__name__}", backend, target, self._scratch.name)
        self._changed = threading.Condition()  # guards the next three
        self._queue: deque[tuple[str, Future[bytes]]] = deque()
        self._busy: dict[Child, Future[bytes]] = {}
        self._closed = False
        self._threads = [
            threading.Thread(target=self._work, args=[Child(*self._recipe)], name="compile", daemon=True)
            for _ in range(self.workers)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, source: str) -> Future[bytes]:
        """The future raises `CompileError` also where the compiler crashed or took too long."""
        future: Future[bytes] = Future()
        with self._changed:
            if self._closed:
                raise RuntimeError("the compile pool is closed")
            self._queue.append((source, future))
            self._changed.notify()
        return future

    def abandon(self) -> None:
        """Drop the waiting sources, whose futures raise `CancelledError`. The pool stays usable.

        A killed compiler takes longer to replace than most sources take to compile. So those under way are dropped
        too only where the device needs their cores.
        """
        with self._changed:
            queued, self._queue = self._queue, deque()
            while (self._shares_cores or self._closed) and self._busy:
                child, future = self._busy.popitem()
                child.kill()
                future.set_exception(CancelledError())
        for _, future in queued:
            future.cancel()
            future.set_running_or_notify_cancel()  # wakes `concurrent.futures.wait`

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self.abandon()
        for thread in self._threads:
            thread.join()
        self._scratch.cleanup()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _work(self, child: Child) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                if self._closed:
                    break
                source, future = self._queue.popleft()
                if not future.set_running_or_notify_cancel():
                    continue
                child = self._living(child)  # it may have been killed from outside while it was idle
                self._busy[child] = future
            try:
                outcome = child.call("compile", source, timeout=TIMEOUT_SECONDS)
            except ChildError as error:
                outcome = CompileError(f"the compiler did not finish: {error}")
            except Exception as error:
                outcome = error
            with self._changed:
                abandoned = self._busy.pop(child, None) is None
            if abandoned:
                child.close()
            elif isinstance(outcome, bytes):
                future.set_result(outcome)
            else:
                future.set_exception(outcome)
            child = self._living(child)
        child.close()

    def _living(self, child: Child) -> Child:
        if not child.alive and not self._closed:
            child.close()
            with suppress(OSError):  # out of processes: the next source fails, and we try again
                return Child(*self._recipe)
        return child
