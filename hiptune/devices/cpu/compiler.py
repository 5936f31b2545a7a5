"""Compiles HIP source into a shared library for the host."""

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from hiptune.devices.base import CompileError, Compiler
from hiptune.devices.cache import cached
from hiptune.model.errors import HiptuneError

_HEADER = "".join(Path(__file__).with_name(name).read_text() for name in ("kernel.h", "matrix.h"))
_RUNTIME = Path(__file__).with_name("runtime.cpp").read_text()
_STACK_BYTES = 256 * 1024
_OPTIONS = (
    "-std=c++17",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",  # kernels read arrays through vector structs
    "-fno-exceptions",
    "-fno-math-errno",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    *(["-mno-outline-atomics"] if os.uname().machine == "aarch64" else []),  # those live in the compiler's libraries
)


class HostCompiler(Compiler):
    """`HIPTUNE_CXX` if that is set, else ziglang's Clang, else the system's C++ compiler."""

    def __init__(self) -> None:
        chosen = shlex.split(os.environ.get("HIPTUNE_CXX", ""))
        ziglang = None if chosen else find_spec("ziglang")
        self._linker: list[str] | None = None
        if ziglang and ziglang.origin:
            # `zig cc` would spend seconds building libraries that we do not need, and cache every kernel.
            zig = str(Path(ziglang.origin).with_name("zig"))
            self._driver, self._linker = [zig, "clang"], [zig, "ld.lld"]
        else:
            self._driver = chosen or [next(filter(shutil.which, ["c++", "g++", "clang++"]), "c++")]
        if not shutil.which(self._driver[0]):
            detail = f"The C++ compiler {self._driver[0]} was not found; install the `cpu` extra of hiptune."
            raise HiptuneError(detail, "unavailable")

    @cached_property
    def version(self) -> str:
        """Ends with a hash of our header and runtime, because a binary works only with its own."""
        banner = _run([*self._driver, "--version"]).splitlines()[0]
        return f"{banner}, fibers {hashlib.sha256((_HEADER + _RUNTIME).encode()).hexdigest()[:8]}"

    def options(self, target: str) -> tuple[str, ...]:
        if not (match := re.fullmatch(r"([a-z0-9-]+):warp(32|64)", target)):
            raise CompileError(f"{target!r} is not a CPU target, such as x86-64-v3:warp32")
        defines = ("-DHIPTUNE_CPU", f"-DHIPTUNE_CPU_WARP_SIZE={match[2]}")
        return (*_OPTIONS, f"-march={match[1]}", *defines, *self._frame_limit)

    def compile(self, source: str, target: str) -> bytes:
        return self._build(_HEADER + source, self.options(target))

    def runtime(self) -> bytes:
        """The library that every kernel calls into. It is built once, for any CPU of this architecture."""
        options = (*_OPTIONS, f"-DHIPTUNE_CPU_STACK_BYTES={_STACK_BYTES}")
        return cached(lambda: self._build(_RUNTIME, options), self.version, os.uname().machine, *options)

    @property
    def _frame_limit(self) -> tuple[str, ...]:
        """Stands in for guard pages between the stacks, which would use up a large machine's mappings."""
        if "clang" in self.version:
            return (f"-Wframe-larger-than={_STACK_BYTES // 2}", "-Werror=frame-larger-than")
        return (f"-Werror=frame-larger-than={_STACK_BYTES // 2}",)

    def _build(self, source: str, options: tuple[str, ...]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="hiptune-") as folder:
            library, code = f"{folder}/kernel.so", f"{folder}/kernel.o"
            command = [*self._driver, *options, "-x", "c++", "-"]
            if self._linker:
                _run([*command, "-c", "-o", code], source)
                _run([*self._linker, "-shared", "--threads=1", code, "-o", library])
            else:
                _run([*command, "-shared", "-pipe", "-o", library], source)
            return Path(library).read_bytes()


def _run(command: list[str], source: str = "") -> str:
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        fate = signal.strsignal(-done.returncode) if done.returncode < 0 else f"status {done.returncode}"
        raise CompileError(done.stderr.strip() or f"{command[0]} ended with: {fate}")
    return done.stdout
