"""An object in another process, for code that may crash or hang: compilers and untested kernels."""

import os
import pickle
import pkgutil
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import AbstractContextManager, suppress
from typing import Any

_LOG_TAIL_BYTES = 2000
_EXIT_SECONDS = 1.0


class ChildError(Exception):
    """The child is gone, and every later call fails too."""


class ChildTimeout(ChildError):
    """A call took too long, so the child was killed."""


class ChildCrashed(ChildError):
    """The child died. The message names the signal or the exit status, and ends with the last that it wrote."""


class Child(AbstractContextManager["Child"]):
    """Builds `module:callable(*args)` in a new process, without waiting, and calls its methods there.

    If the factory raises, every call raises that exception. Calls take turns; `kill` and `close` may come
    from any thread, and end a call in progress.
    """

    def __init__(self, factory: str, *args: object) -> None:
        recipe = pickle.dumps((factory, args))
        self._turn = threading.RLock()
        self._reaping = threading.RLock()
        self._closed = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives until `close`
        self._socket, theirs = socket.socketpair()
        self._replies = self._socket.makefile("rb")
        # The guard kills its process group when its input ends, which happens however we die. A thread in
        # the child could not do that while native code holds the GIL, and PR_SET_PDEATHSIG would fire when
        # the calling thread ends. The separate group also keeps the terminal's Ctrl-C away.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -9 0"],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            process_group=0,
        )
        # The recipe goes through a file because a pipe could fill up, and we must not wait.
        with theirs, tempfile.TemporaryFile() as file:
            file.write(recipe)
            file.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve({theirs.fileno()})"],
                stdin=file,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                process_group=self._guard.pid,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return not self._closed and self._process.poll() is None

    def call(self, method: str, *args: object, timeout: float | None = None) -> Any:
        """Give the method's value or raise its exception. The first call's timeout includes the start-up."""
        request = pickle.dumps((method, args))
        with self._turn:
            if self._closed:
                raise ChildCrashed("the process has already ended")
            try:
                self._socket.settimeout(timeout)
                _send(self._socket, request)
                reply = pickle.load(self._replies)
            except TimeoutError:
                self.close()
                raise ChildTimeout(f"no answer within {timeout:.3g} s") from None
            except (EOFError, OSError, pickle.UnpicklingError):
                raise self._post_mortem() from None
            except BaseException:
                self.close()  # or the next call would get this one's reply
                raise
        value, error = pickle.loads(reply)
        if error is not None:
            raise error
        return value

    def kill(self) -> None:
        """Kill the child and all that it started, without waiting."""
        with self._reaping, suppress(ProcessLookupError):
            if self._guard.returncode is None:  # once it is reaped, its number may be someone else's
                os.killpg(self._guard.pid, signal.SIGKILL)

    def close(self) -> None:
        """Kill the child, and wait until it has let go of what it held, such as GPU memory."""
        self.kill()
        with self._turn:
            self._closed = True
            with self._reaping:
                if self._guard.returncode is None:
                    self._guard.communicate()
            self._process.wait()
            self._replies.close()
            self._socket.close()
            self._log.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post_mortem(self) -> ChildCrashed:
        with suppress(subprocess.TimeoutExpired):  # or our own signal would hide the cause
            self._process.wait(_EXIT_SECONDS)
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, max(0, size - _LOG_TAIL_BYTES))
        self.close()
        stderr, status = tail.decode(errors="replace").strip(), self._process.returncode
        names = {known.value: known.name for known in signal.Signals}
        fate = f"was killed by {names.get(-status, -status)}" if status < 0 else f"exited with {status}"
        return ChildCrashed(f"the process {fate}: {stderr}" if stderr else f"the process {fate}")


def _send(channel: socket.socket, message: bytes) -> None:
    """The outer pickle marks where the message ends, so one that cannot be rebuilt does not spoil the next."""
    channel.sendall(pickle.dumps(message))


def _failure(error: Exception) -> bytes:
    trace = "".join(traceback.format_exception(error))
    error.add_note(f"In the child process:\n{trace}")
    try:
        reply = pickle.dumps((None, error))
        pickle.loads(reply)  # many exceptions can be written but not rebuilt
    except Exception:
        return pickle.dumps((None, RuntimeError(trace)))
    return reply


def _serve(descriptor: int) -> None:
    """The child's main loop."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)  # a grandchild that held it would hide our death
    requests, served, stillborn = channel.makefile("rb"), None, None
    try:
        factory, args = pickle.load(sys.stdin.buffer)
        served = pkgutil.resolve_name(factory)(*args)
    except Exception as error:
        stillborn = _failure(error)
    while True:
        request = pickle.load(requests)
        try:
            method, args = pickle.loads(request)
            reply = stillborn or pickle.dumps((getattr(served, method)(*args), None))
        except Exception as error:
            reply = _failure(error)
        _send(channel, reply)
