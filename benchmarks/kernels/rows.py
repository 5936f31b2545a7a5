"""The benchmark's problems."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hiptune.model.conv import Conv
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Problem

FOLDER = Path(__file__).parent
EXTRA = "extra"  # the class of rows that count in no mean
TF32 = "conv-tf32"
# As in vendor-h100.csv. TF32 is taken to run at half the measured rate of the half types.
_H100_BYTES_PER_US, _H100_TF32_FLOPS_PER_US, _SHORTEST_US = 3.02e6, 395e6, 1.5


@dataclass(frozen=True)
class Row:
    name: str
    kind: str
    problem: Problem
    h100_floor_us: float | None = None
    h100_vendor_us: float | None = None  # as recorded once, to tell when the vendor has a bad day

    @property
    def direction(self) -> str | None:
        return self.problem.direction if isinstance(self.problem, Conv) else None


def suite(only: Sequence[str] = ()) -> list[Row]:
    """The rows whose name or class is in `only`, or all of them."""
    with (FOLDER / "vendor-h100.csv").open(newline="") as file:
        recorded = {line["name"]: (float(line["floor_us"]), float(line["vendor_us"])) for line in csv.DictReader(file)}
    rows = []
    for line in map(json.loads, (FOLDER / "suite.jsonl").read_text().splitlines()):
        name = line["name"]
        rows.append(Row(name, line["class"], parse_problem(line["problem"]), *recorded[name]))
        if name == "rank8-update":
            rows.append(Row(f"{name}-beta1", EXTRA, parse_problem(line["problem"] | {"beta": 1}), recorded[name][0]))
    twins = (row for row in list(rows) if row.kind == "conv-fp32")
    rows += map(_tf32_twin, twins)
    if unknown := set(only) - {word for row in rows for word in (row.name, row.kind)}:
        raise ValueError(f"no row or class is called {', '.join(sorted(unknown))}")
    return [row for row in rows if not only or row.name in only or row.kind in only]


def _tf32_twin(row: Row) -> Row:
    problem = parse_problem(row.problem.model_dump() | {"dtype": "tf32"})
    floor_us = max(problem.traffic_bytes / _H100_BYTES_PER_US, problem.flops / _H100_TF32_FLOPS_PER_US, _SHORTEST_US)
    return Row(f"{row.name.removesuffix('-fp32')}-tf32", TF32, problem, floor_us)


def cliffs() -> list[Row]:
    """Kinds of convolution that no template was made for when a sweep found them."""
    lines = map(json.loads, (FOLDER / "cliffs.jsonl").read_text().splitlines())
    return [Row(line["name"], line["class"], parse_problem(line["problem"])) for line in lines]


def hard_shapes() -> list[tuple[str, Problem]]:
    """Shapes that broke other libraries, each with the address of its report."""
    lines = map(json.loads, (FOLDER / "hard-shapes.jsonl").read_text().splitlines())
    return [(line["source"], parse_problem(line["problem"])) for line in lines]
