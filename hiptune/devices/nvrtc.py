"""Compiles for NVIDIA GPUs. The output is a cubin, so loading it needs no compiler in the driver."""

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from hiptune.devices.base import Compiler
from hiptune.devices.entry import has_entry
from hiptune.devices.rtc import Rtc
from hiptune.model.errors import HiptuneError

_rtc = Rtc(nvrtc, "nvrtc", "CUBIN")


class Nvrtc(Compiler):
    def __init__(self) -> None:
        try:
            self._release: tuple[int, int] = nvrtc.nvrtcVersion()[1:]
        except RuntimeError as error:
            raise HiptuneError("NVRTC was not found; install the `cuda` extra of hiptune.", "unavailable") from error

    @property
    def version(self) -> str:
        return "NVRTC {}.{}".format(*self._release)

    def options(self, target: str) -> tuple[str, ...]:
        # We keep our own cache. NVRTC's would also start the driver in every compiling process.
        no_cache = ("--no-cache",) if self._release >= (12, 9) else ()
        # Leaves out texture and runtime declarations, which take about 50 ms to read.
        minimal = ("--minimal",) if self._release >= (12, 4) else ()
        return (f"-arch={target}", "-std=c++17", "-default-device", *minimal, *no_cache)

    def compile(self, source: str, target: str) -> bytes:
        options, with_entry = self.options(target), has_entry(source)
        if with_entry and (headers := find_nvidia_header_directory("cudart")):  # for cuda_fp16.h
            options += (f"-I{headers}",)
        program = _rtc("CreateProgram", source.encode(), b"kernel.hip", 0, [], [])
        try:
            return _rtc.build(program, options, with_entry)
        finally:
            nvrtc.nvrtcDestroyProgram(program)
