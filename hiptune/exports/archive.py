"""The archive: gzipped JSON Lines, written and read a line at a time. docs/exports.md describes the lines."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Annotated, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from hiptune.model.device import DeviceInfo
from hiptune.model.errors import HiptuneError, from_validation
from hiptune.model.jsontext import parse_within
from hiptune.model.plugin_op import Op
from hiptune.model.queries import NEWEST_FORMAT
from hiptune.model.record import Record
from hiptune.model.result import Result, Trial
from hiptune.model.result_id import result_id
from hiptune.model.unreadable import UnreadableProblem

MEDIA_TYPE = "application/gzip"
VERSION = NEWEST_FORMAT  # an archive has the highest format of its results, so that older releases read what they can
MAX_LINE_BYTES = 64 * 2**20
MAX_LINE_VALUES = 250_000
MAX_TRIALS_PER_LINE = 500
MAX_DEVICES = 1000
MAX_LEFT_OUT = 10_000  # that the last line names

_TRUNCATED = "is cut short; copy or export it again"
_CHUNK_BYTES = 2**18
_GZIP = 16 + zlib.MAX_WBITS


class Start(Record):
    """The first line. Every later version must keep it readable."""

    kind: Literal["hiptune_archive"]
    version: int = Field(ge=1)


class DeviceLine(Record):
    kind: Literal["device"]
    device: DeviceInfo

    def fault(self) -> str | None:
        """A target reaches a compiler, and planning divides by the limits."""
        device = self.device
        arch = "sm_[0-9]{2,4}" if device.backend == "cuda" else r"\w+"
        if not re.fullmatch(arch, device.arch) or not re.fullmatch(r"\w[\w:+-]*", device.target):
            return "the device's arch or target is not one that a compiler takes"
        limits = [*device.max_grid, *(value for _, value in device if isinstance(value, int | float))]
        return None if all(0 < limit < 2**63 for limit in limits) else "the device has a limit that is out of range"


class ResultLine(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    kind: Literal["result"]
    problem_key: str  # only a plugin can work out its own problems' keys
    best: bool
    result: Result
    source: str
    binary: bytes
    binary_sha256: str

    @property
    def hashed(self) -> Result:
        """The first release wrote the binary's hash only beside the result."""
        return self.result.model_copy(update={"binary_sha256": self.binary_sha256})

    @property
    def readable(self) -> bool:
        """Whether the packages installed here give the problem the key that it had."""
        problem = self.result.problem
        return not isinstance(problem, UnreadableProblem) and problem.key == self.problem_key

    def fault(self) -> str | None:
        result = self.hashed
        if part := result.damaged_part(self.source, self.binary):
            return f"the {part} does not match its hash"
        if not self.readable and not isinstance(result.problem, Op | UnreadableProblem):
            return "the problem does not match its key"
        plan = result.plan_json(exclude_unset=True)
        if result.id != result_id(self.problem_key, result.device.key, result.compiler, result.source_sha256, plan):
            return "the id is not that of this problem, device, compiler, source and plan"
        if result.match != "exact" or result.stale:
            return "a stored result has neither a fallback's match nor a stale mark"
        Result.model_validate_json(stored_json(result))  # an infinite time is read, but then written as null
        return None


class TrialsLine(Record):
    """Some trials of one attempt at a job, which belong to the result before them."""

    kind: Literal["trials"]
    job_id: str
    attempt: str
    trials: tuple[Trial, ...] = Field(max_length=MAX_TRIALS_PER_LINE)


class End(Record):
    kind: Literal["end"]
    lines: int  # this one included
    left_out: tuple[str, ...] = ()  # the ids of results that were damaged in the database


Line = DeviceLine | ResultLine | TrialsLine
_LINE: TypeAdapter[Line | End] = TypeAdapter(Annotated[Line | End, Field(discriminator="kind")])


class Restored(Record):
    """What a restore did."""

    results: int = Field(default=0, description="In the archive.")
    added: int = Field(default=0, description="The results that the database lacked.")
    repaired: int = Field(default=0, description="The results whose damaged code the archive replaced.")
    promoted: int = Field(default=0, description="The results that became the best for their problem and device.")
    trials: int = Field(default=0, description="The trials that the database lacked.")
    devices: tuple[str, ...] = Field(default=(), description="The keys of the devices that the database lacked.")
    left_out: tuple[str, ...] = Field(default=(), description="The ids of results that the export found damaged.")
    unreadable: int = Field(default=0, description="The results whose op no package installed here can read.")


def stored_json(result: Result) -> str:
    """With only the fields that it was read with, since its id covers none that plans have gained since."""
    return result.model_dump_json(exclude_unset=True, exclude={"best_id"})


def write(version: int, lines: Iterable[Line], left_out: Sequence[str]) -> Iterator[bytes]:
    """An archive's bytes, in chunks. `left_out` is read after the last line."""
    packer, count = zlib.compressobj(wbits=_GZIP), 2
    chunk = bytearray(packer.compress(_encoded(Start(kind="hiptune_archive", version=version))))
    for line in lines:
        count += 1
        chunk += packer.compress(_encoded(line))
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    end = End(kind="end", lines=count, left_out=tuple(left_out[:MAX_LEFT_OUT]))
    yield bytes(chunk) + packer.compress(_encoded(end)) + packer.flush()


def _encoded(line: Start | Line | End) -> bytes:
    return f"{line.model_dump_json(exclude_unset=True)}\n".encode()  # for the reason in `stored_json`


def check(file: IO[bytes]) -> None:
    """Raise what `read` would, before anything is done with the lines."""
    for _ in read(file):
        pass


def read(file: IO[bytes]) -> Iterator[tuple[Line | End, int]]:
    """Each line, checked, with its size in bytes."""
    texts = _texts(file)
    _check_start(next(texts, b""))
    device_keys: set[str] = set()
    previous: Line | None = None
    for number, text in enumerate(texts, start=2):
        line = _parsed(text, number)
        if isinstance(line, End):
            if line.lines != number:
                raise _refusal(f"has {number} lines, but was written with {line.lines}")
            if next(texts, None):
                raise _refusal("goes on after its end; restore archives one at a time")
            yield line, len(text)
            return
        if isinstance(line, DeviceLine):
            device_keys.add(line.device.key)
            if len(device_keys) > MAX_DEVICES:
                raise _refusal(f"has more than {MAX_DEVICES} devices, which is the limit")
        elif isinstance(line, ResultLine) and line.result.device.key not in device_keys:
            raise _damaged(number, "no line before it describes the result's device")
        elif isinstance(line, TrialsLine) and not isinstance(previous, ResultLine | TrialsLine):
            raise _damaged(number, "these trials follow no result")
        yield (previous := line), len(text)
    raise _refusal(_TRUNCATED)


def _texts(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    if file.read(2) != b"\x1f\x8b":
        raise _refusal("is not a gzip file, as those of `hiptune export` are; if it was unpacked, gzip it again")
    file.seek(0)
    try:
        with gzip.open(file) as unpacked:
            for text in iter(partial(unpacked.readline, MAX_LINE_BYTES + 1), b""):
                if len(text) > MAX_LINE_BYTES:
                    raise _refusal(f"has a line over the limit of {MAX_LINE_BYTES} bytes")
                yield text
    except EOFError:
        raise _refusal(_TRUNCATED) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise _refusal(f"is damaged ({error})") from None


def _check_start(text: bytes) -> None:
    try:
        version = Start.model_validate(parse_within(text, "line", MAX_LINE_VALUES)).version
    except (ValidationError, HiptuneError):
        raise _refusal("was not written by `hiptune export`, or its first line is damaged") from None
    if version > VERSION:
        cause = f"comes from a newer release of hiptune (format {version}; this release reads up to {VERSION})"
        raise _refusal(f"{cause}, so upgrade hiptune", "unsupported")


def _parsed(text: bytes, number: int) -> Line | End:
    try:
        line = _LINE.validate_python(parse_within(text, "line", MAX_LINE_VALUES))
        fault = line.fault() if isinstance(line, DeviceLine | ResultLine) else None
    except ValidationError as error:
        fault = from_validation(error).detail
    except HiptuneError as error:  # from parsing the line, or from reading its problem
        fault = error.detail
    if fault:
        raise _damaged(number, fault.rstrip("."))
    return line


def _damaged(number: int, cause: str) -> HiptuneError:
    return _refusal(f"is damaged at line {number}: {cause:.300}")


def _refusal(cause: str, code: str = "invalid") -> HiptuneError:
    return HiptuneError(f"archive: {cause}. Nothing was restored.", code, "archive")
