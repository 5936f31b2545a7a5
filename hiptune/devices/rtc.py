"""What hipRTC and NVRTC have in common."""

from collections.abc import Sequence
from typing import Any

from hiptune.devices.base import CompileError
from hiptune.devices.entry import ENTRY, with_entry_name


class Rtc:
    """A runtime compiler's calls. `prefix` starts each of their names, and `output` is their word for the binary."""

    def __init__(self, bindings: Any, prefix: str, output: str) -> None:
        self._bindings, self._prefix, self._output = bindings, prefix, output

    def __call__(self, name: str, *args: object) -> Any:
        answer = getattr(self._bindings, self._prefix + name)(*args)
        if answer[0]:
            raise CompileError(answer[0].name)
        return answer[-1]

    def build(self, program: Any, options: Sequence[str], with_entry: bool) -> bytes:
        if with_entry:
            self("AddNameExpression", program, ENTRY.encode())
        try:
            self("CompileProgram", program, len(options), [option.encode() for option in options])
        except CompileError as error:
            log = self._fetch("ProgramLog", program).decode(errors="replace").strip("\0\n")
            raise CompileError(log or str(error)) from None
        binary = self._fetch(self._output, program)
        if not with_entry:
            return binary
        name = self("GetLoweredName", program, ENTRY.encode())
        return with_entry_name(binary, name if isinstance(name, bytes) else str(name).encode())

    def _fetch(self, what: str, program: Any) -> bytes:
        size = self(f"Get{what}Size", program)
        data = bytearray(size + 1)  # hipRTC does not count the zero that ends a log
        self(f"Get{what}", program, data)
        return bytes(data[:size])
