"""Reading text, in which each line may be in any of the formats, or be another program's output."""

import re
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from typing import TextIO

from hiptune.model.errors import invalid
from hiptune.workloads import aiter, bench, commands, cublaslt, lists, miopen, miopen_keys, profiles, tunableop
from hiptune.workloads.lines import MAX_LINE, read_lines
from hiptune.workloads.tables import Table
from hiptune.workloads.workload import MAX_PROBLEMS, Call, Reading, Tally, Unserved, Workload, checked, skipped

MAX_BAD_ITEMS = 100_000  # JSON objects and rows; a log may skip any number of calls

_MAX_REMEMBERED = 2048  # characters of a call
_START = re.compile(
    rf"{commands.PROGRAM}|rocblas_function[\"']?\s*:|function[\"']?\s*:\s*[\"']?matmul"
    r"|TunableOp_[\w:<>]{1,100}[ \"]*[,;\t].*|\[Trace\]\[cublasLt[A-Z]{0,3}Matmul\]"
)
# The traces of rocBLAS and hipBLASLt, and the YAML that rocblas-bench takes.
_UNREAD_FORMAT = re.compile(r"rocblas_[a-z]?gemm\w{0,30},[NTC],|\[Trace\]\[rocblaslt_matmul\]|function: *\"?gemm")
_OP_KIND = re.compile(r"[A-Za-z]{0,40}$")
_COMMENT = re.compile(r"\s*(?:#(?![0-9]+ )|//)")  # not Docker's numbered build steps
_ITEM_READERS = (lists.read_json, lists.read_row, aiter.read_row)
_COMMENTED = skipped("commented out")
_TOO_LONG = skipped(f"longer than {MAX_LINE} characters, which is the limit")
_NOTHING = (
    "holds nothing that hiptune can read: MIOpenDriver, rocblas-bench or hipblaslt-bench commands, a rocBLAS or "
    "hipBLASLt profile, a cuBLASLt trace, TunableOp or AITER rows, JSON problems, CSV with an op column, or an ONNX "
    "model. Text must be UTF-8, not UTF-16, and not compressed"
)
_NO_OP = (
    "the table at line {} has no op column, so its meaning is unknown. Add one, and name the other columns after a "
    "problem's fields. A gemm is row-major: for a column-major (BLAS) list, swap m with n and trans_a with trans_b"
)

Found = tuple[Callable[..., Call], str, *tuple[Hashable, ...]]  # a reader, its text, and its other arguments


class LogReader:
    def __init__(self, layout: str | None) -> None:
        self._layout = layout
        self._table: Table | None = None
        self._read_row = lists.read_row
        self._foreign_header: int | None = None
        self._bad_items = 0
        # Logs repeat themselves, so each call is parsed once, whatever comes before it on its line.
        self._remembered = lru_cache(maxsize=MAX_PROBLEMS)(self._parse)

    def read(self, file: TextIO) -> Workload:
        tally = Tally()
        for number, line in commands.joined(commands.expanded(read_lines(file))):
            if len(line) > MAX_LINE:
                tally.add(number, _TOO_LONG)
            elif line and (calls := list(self._find(number, line))):
                for call in calls:
                    tally.add(number, _COMMENTED if _COMMENT.match(line) else self._reading(call))
            elif line:
                tally.ignore()
        workload = tally.workload("line")
        if not workload.problems and {note.reason for note in workload.notes} <= {*_TOO_LONG.reasons}:
            cause = _NO_OP.format(self._foreign_header) if self._foreign_header else _NOTHING
            cause = "holds a table's header, but no row" if self._table else cause
            raise invalid("file", cause + (f". A line may have {MAX_LINE} characters" if workload.notes else ""))
        return workload

    def _reading(self, call: Found) -> Reading:
        reading = self._remembered(*call) if len(call[1]) <= _MAX_REMEMBERED else self._parse(*call)
        if reading.kind == "skipped" and call[0] in _ITEM_READERS:
            self._bad_items += 1
            if self._bad_items > MAX_BAD_ITEMS:
                cause = f"lists more than {MAX_BAD_ITEMS} items that are not problems, which is the limit"
                raise invalid("file", f"{cause}. The last: {reading.reasons[0]}")
        return reading

    def _parse(self, reader: Callable[..., Call], *arguments: Hashable) -> Reading:
        return checked(partial(reader, *arguments), self._layout)

    def _find(self, number: int, line: str) -> Iterator[Found]:
        if field := lists.JSON_FIELD.search(line):
            yield lists.read_json, line[max(line.find("{", 0, field.start()), 0) :]
        elif starts := list(_START.finditer(line)):
            ends = [*(start.start() for start in starts[1:]), len(line)]
            yield from (self._call(line, start, end) for start, end in zip(starts, ends, strict=True))
        elif bare := commands.bare_conv(line):
            before, command = line[: bare.start()], line[bare.start() :]
            # In rocMLIR's tuning tables, the command is one cell of a row.
            yield self._miopen(
                before, command.partition("\t")[0] if before.strip() and before.endswith("\t") else command
            )
        elif key := miopen_keys.KEY.match(line.lstrip()):
            yield miopen_keys.read_key, key[0], self._layout
        elif commands.looks_like_command(line):
            yield commands.read_unnamed, line, self._layout
        elif _UNREAD_FORMAT.search(line):
            yield _refuse, "a call in this format is not read; log with ROCBLAS_LAYER=2 or HIPBLASLT_LOG_MASK=32"
        elif (header := Table.from_header(line)) and (lists.is_header(header) or aiter.is_header(header)):
            if header != self._table:
                self._remembered.cache_clear()  # which would otherwise keep every header alive
                self._table, self._read_row = header, lists.read_row if lists.is_header(header) else aiter.read_row
        elif self._table and self._table.delimiter in line:
            yield self._read_row, line, self._table
        elif header and "op" not in header.columns:
            self._foreign_header = self._foreign_header or number

    def _call(self, line: str, start: re.Match[str], end: int) -> Found:
        marker, before, after = start[0], line[: start.start()], line[start.end() : end]
        if marker.startswith("MIOpenDriver"):
            return self._miopen(before, after)
        if marker.startswith("rocblas-bench"):
            return bench.read_rocblas, after
        if marker.startswith("hipblaslt-bench"):
            return bench.read_hipblaslt, after
        if marker.startswith("[Trace]"):
            return cublaslt.read_call, cublaslt.without_addresses(after)
        if marker.startswith("TunableOp"):
            return tunableop.read_row, _OP_KIND.findall(before[-40:])[0] + marker
        reader = profiles.read_rocblas if marker.startswith("rocblas") else profiles.read_hipblaslt
        return reader, line[before.rfind("{") + 1 : end]

    def _miopen(self, before: str, command: str) -> Found:
        if "conv" not in command[:5]:  # a model has many norms and poolings, which need not be told apart
            command = "".join(command.split()[:1]) or "?"
        return miopen.read_command, command, miopen.read_prefix(before), self._layout


def _refuse(reason: str) -> Call:
    raise Unserved(reason)
