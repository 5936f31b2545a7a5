"""Compiles for AMD GPUs."""

import os
import re
from functools import cached_property
from pathlib import Path

from rocm.bindings import hiprtc

from hiptune.devices import comgr, rocm_libraries
from hiptune.devices.base import CompileError, Compiler
from hiptune.devices.cache import cached
from hiptune.devices.entry import has_entry
from hiptune.devices.rtc import Rtc
from hiptune.model.errors import HiptuneError

_rtc = Rtc(hiprtc, "hiprtc", "Code")
_RELEASE_SOURCE = """
#define QUOTED(number) #number
#define TEXT(macro) QUOTED(macro)
__device__ char release[] = "hipRTC " TEXT(HIP_VERSION_MAJOR) "." TEXT(HIP_VERSION_MINOR) "." TEXT(HIP_VERSION_PATCH);
"""


class Hiprtc(Compiler):
    def __init__(self) -> None:
        rocm_libraries.share_with_pytorch()
        try:
            comgr.library()  # without it hipRTC crashes
            hiprtc.hiprtcVersion()
        except (OSError, RuntimeError) as error:
            detail = f"hipRTC cannot be loaded ({error}); install ROCm, or point ROCM_PATH at it."
            raise HiptuneError(detail, "unavailable") from error

    @cached_property
    def version(self) -> str:
        """As its macros give it. `hiprtcVersion` never changes, and `hipRuntimeGetVersion` starts the GPU runtime."""
        library = Path(os.fsdecode(rocm_libraries.library_path("hiprtc")))
        if not library.is_absolute():  # the system's loader found it
            return self._ask_release().decode()
        return cached(self._ask_release, str(library), str(library.stat().st_ctime_ns)).decode()

    def options(self, target: str) -> tuple[str, ...]:
        # Without the last, two compiles of one source differ.
        return (f"--offload-arch={target}", "-std=c++17", "-O3", "-fuse-cuid=none")

    def compile(self, source: str, target: str) -> bytes:
        if not comgr.supports(target):  # hipRTC would crash
            known = ", ".join(comgr.processors())
            raise CompileError(f"{self.version} cannot compile for {target}; its processors are {known}")
        text = bytearray(source.encode() + b"\0")  # hip-python keeps every str and bytes for good
        program = _rtc("CreateProgram", text, b"kernel.hip", 0, [], [])
        try:
            return _rtc.build(program, self.options(target), has_entry(source))
        finally:
            hiprtc.hiprtcDestroyProgram(program.createRef())

    def _ask_release(self) -> bytes:
        try:
            (release, *_) = re.findall(rb"hipRTC \d+\.\d+\.\d+", self.compile(_RELEASE_SOURCE, "gfx90a"))
        except (CompileError, ValueError) as error:
            raise HiptuneError(f"hipRTC does not tell its release: {error}.", "unavailable") from error
        return bytes(release)
