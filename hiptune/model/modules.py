"""A range's code. Its spans share modules that were compiled apart, and a result has one source and one binary.

The source holds each module between `#if` lines. The binary is a tar file whose members are called 0, 1 and so on.
"""

import io
import re
import tarfile
from collections.abc import Sequence

from hiptune.model.errors import HiptuneError
from hiptune.model.result import Result

_END = "\n#endif  // HIPTUNE_MODULE\n"
_MODULE = re.compile(rf"^#if HIPTUNE_MODULE == \d+\n(.*?){re.escape(_END)}", re.MULTILINE | re.DOTALL)


def joined_sources(sources: Sequence[str]) -> str:
    return "".join(f"#if HIPTUNE_MODULE == {number}\n{source}{_END}" for number, source in enumerate(sources))


def sources_in(result: Result, source: str) -> list[str]:
    return _MODULE.findall(source) if result.spans else [source]


def joined_binaries(binaries: Sequence[bytes]) -> bytes:
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for number, binary in enumerate(binaries):
            member = tarfile.TarInfo(str(number))
            member.size = len(binary)
            tar.addfile(member, io.BytesIO(binary))
    return file.getvalue()


def binaries_in(result: Result, binary: bytes) -> list[bytes]:
    if not result.spans:
        return [binary]
    count = 1 + max(span.module for span in result.spans)
    try:
        with tarfile.open(fileobj=io.BytesIO(binary), mode="r:") as tar:
            members = map(tar.getmember, map(str, range(count)))
            return [binary[member.offset_data : member.offset_data + member.size] for member in members]
    except (tarfile.TarError, KeyError):
        raise HiptuneError(f"The binary of result {result.id} is not a tar file of its modules.", "damaged") from None
