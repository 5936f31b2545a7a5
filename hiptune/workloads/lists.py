"""hiptune's own lists of problems: JSON objects, and tables with a column for each field."""

import re
from difflib import get_close_matches
from functools import lru_cache

from hiptune.model.jsontext import read_object
from hiptune.model.ops import PROBLEM_TYPES
from hiptune.workloads.tables import Table
from hiptune.workloads.workload import Call, Unserved

# Every problem has one of these. Single quotes are taken up only to be told that they are not JSON.
JSON_FIELD = re.compile(r"""["'](?:problem|op|shape|k)["']\s*:""")

_LABELS = ("", "name", "class", "comment", "model", "source")


def read_json(text: str) -> Call:
    """A problem, alone or as the `problem` of an object with any other fields."""
    written = text.strip("[], \t")
    if not (written.startswith("{") and written.endswith("}")):
        raise Unserved("this is only part of a JSON object, whose braces or quotes do not match, or which is too long")
    record = read_object(written, "line")
    count = record.pop("count", 1)
    if not isinstance(fields := record.get("problem", record), dict):
        raise Unserved(f"problem must be a JSON object, got {fields!r:.40}")
    beside = [name for name in record if fields is not record and name in _field_names(str(fields.get("op")))]
    assumed = [f"these fields stand outside `problem`, so they do not change it: {', '.join(beside)}"] if beside else []
    return Call([fields], assumed, _count(count))


def is_header(table: Table) -> bool:
    return "op" in table.columns and not {"shape", "k", "filter"}.isdisjoint(table.columns)


def read_row(text: str, table: Table) -> Call:
    if not (cells := table.cells(text, _LABELS)):
        return Call()
    count = _count(cells.pop("count", 1))
    known = _field_names(cells.get("op", ""))
    foreign = [name for name in cells if name not in known and not _resembles(name[:40], known)]
    assumed = [f"these columns do not change the problem: {', '.join(foreign)!r:.300}"] if foreign else []
    return Call([{name: cell for name, cell in cells.items() if name not in foreign}], assumed, count)


def _field_names(op: str) -> frozenset[str]:
    kind = PROBLEM_TYPES.get(op.lower())
    return frozenset({"op", "shape", *(kind.model_fields if kind else ())})


@lru_cache(maxsize=1024)
def _resembles(name: str, fields: frozenset[str]) -> bool:
    """Such a column may be a misspelling, so it stays to be refused."""
    return bool(get_close_matches(name, {*fields, "count"}))


def _count(count: object) -> int:
    if not (digits := re.fullmatch(r"([1-9][0-9]{0,29})(\.0)?", str(count))):
        raise Unserved(f"count must be a whole number from 1, got {count!r:.40}")
    return int(digits[1])
