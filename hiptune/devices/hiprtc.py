"""Compiles for AMD GPUs."""

from typing import Any

from rocm.bindings import hip, hiprtc

from hiptune.devices import comgr
from hiptune.devices.base import CompileError, Compiler
from hiptune.model.errors import HiptuneError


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
        options = [option.encode() for option in self.options(target)]
        text = bytearray(source.encode() + b"\0")  # hip-python keeps every str and bytes for good
        program = _checked(hiprtc.hiprtcCreateProgram(text, b"kernel.hip", 0, [], []))
        try:
            (status,) = hiprtc.hiprtcCompileProgram(program, len(options), options)
            if status:
                log = bytearray(_checked(hiprtc.hiprtcGetProgramLogSize(program)) + 1)
                _checked(hiprtc.hiprtcGetProgramLog(program, log))
                raise CompileError(log.decode(errors="replace").strip("\0\n") or status.name)
            binary = bytearray(_checked(hiprtc.hiprtcGetCodeSize(program)))
            _checked(hiprtc.hiprtcGetCode(program, binary))
            return bytes(binary)
        finally:
            hiprtc.hiprtcDestroyProgram(program.createRef())


def _checked(answer: tuple[Any, ...]) -> Any:
    if answer[0]:
        raise CompileError(answer[0].name)
    return answer[-1]
