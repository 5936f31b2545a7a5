"""Compiles for AMD GPUs."""

from rocm.bindings import hip, hiprtc

from hiptune.devices import comgr
from hiptune.devices.base import CompileError, Compiler
from hiptune.devices.entry import has_entry
from hiptune.devices.rtc import Rtc
from hiptune.model.errors import HiptuneError

_rtc = Rtc(hiprtc, "hiprtc", "Code")


class Hiprtc(Compiler):
    def __init__(self) -> None:
        try:
            comgr.library()  # without it hipRTC crashes
            hiprtc.hiprtcVersion()
            self._release: int = hip.hipRuntimeGetVersion()[1]  # hipRTC's own number never changes
        except (OSError, RuntimeError) as error:
            detail = f"hipRTC cannot be loaded ({error}); install ROCm, or point ROCM_PATH at it."
            raise HiptuneError(detail, "unavailable") from error

    @property
    def version(self) -> str:
        return f"hipRTC {self._release // 10**7}.{self._release // 10**5 % 100}.{self._release % 10**5}"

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
