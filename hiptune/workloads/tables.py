"""A table with a header, whose cells are parted by commas, semicolons or tabs."""

import csv
import re
from dataclasses import dataclass

from hiptune.model.jsontext import unique_fields
from hiptune.workloads.workload import Unserved

_HEADER_CELL = re.compile(r"""(?i)(?:^|[,;\t])[ "]{0,8}(?:op|shape|k)[ "]*(?:[,;\t]|$)""")
_NOT_TEXT = re.compile("[\0-\x08\x0b-\x1f\ufffd]")
_FRACTIONS = ("alpha", "beta")
_WHOLE_NUMBERS = re.compile("[bcmnk]|batch|count|ld[abc]|stride_[abc]|.*_batch_stride")  # no list, which 224,224 may be
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}([,.'\s])[0-9]{3}(?:\1[0-9]{3})*")
_EXPONENT = re.compile(r"[0-9](?:\.[0-9]{1,14})?[eE]\+?(?:0?[0-9]|1[0-4])")


@dataclass(frozen=True)
class Table:
    """The columns' names are in lower case."""

    columns: tuple[str, ...]
    delimiter: str

    @classmethod
    def from_header(cls, text: str) -> "Table | None":
        if not _HEADER_CELL.search(text) or _NOT_TEXT.search(text):
            return None
        delimiter = max(",;\t", key=text.count)
        names = tuple(cell.strip(' "').lower().replace(" ", "_") for cell in text.split(delimiter))
        return cls(names, delimiter) if sum(name.isidentifier() for name in names) > 1 else None

    def cells(self, text: str, unread: tuple[str, ...] = ()) -> dict[str, str]:
        """A row's cells that are not empty, by column, but for the `unread` columns."""
        try:
            [row] = csv.reader([text], delimiter=self.delimiter, skipinitialspace=True, strict=True)
        except csv.Error as error:
            raise Unserved(f"not a CSV row on one line: {error}") from None
        cells = [cell.strip() for cell in row]
        if any(cells[len(self.columns) :]):
            raise Unserved(f"more cells than the header's {len(self.columns)}; quote a cell that holds a comma")
        pairs = zip(self.columns, cells, strict=False)
        return unique_fields((name, self._plain(name, cell)) for name, cell in pairs if cell and name not in unread)

    def _plain(self, name: str, cell: str) -> str:
        """A number without a spreadsheet's formatting. One that parts cells by semicolons has a decimal comma."""
        grouped = _GROUPED.fullmatch(cell)
        is_point = grouped and grouped[1] == ("," if self.delimiter == ";" else ".")
        if name in _FRACTIONS:
            ambiguous = grouped and not is_point
            plain = cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
        elif grouped:
            ambiguous = cell[:-4].isdigit() and cell.endswith("000") and (is_point or grouped[1] == ".")
            plain = cell.replace(grouped[1], "") if _WHOLE_NUMBERS.fullmatch(name) else cell
        else:
            return str(int(float(cell))) if _EXPONENT.fullmatch(cell) and float(cell).is_integer() else cell
        if ambiguous:
            raise Unserved(f"{name!r:.40} is {cell!r:.40}, which is ambiguous; write it without grouping its digits")
        return plain
