"""Looks for cliffs: times random problems of every kind, and those that were cliffs once, as the suite does.

Run `python -m benchmarks.kernels.sweep --seed 1`.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.kernels.drawn import DIRECTIONS, drawn
from benchmarks.kernels.rows import Row, cliffs
from benchmarks.kernels.suite import Database, Save, Seconds, measure_all, summarize
from benchmarks.kernels.targets import Measurement, judged, sweep_targets
from hiptune.model.problem import brief_fields

_WORST = 8


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Kinds, `gemm`, `cliff`, or rows; all by default.")] = None,
    direction: Annotated[list[str] | None, typer.Option(help="Only convolutions in this direction.")] = None,
    seed: int = 0,
    db: Database = Path("sweep.db"),
    seconds: Seconds = None,
    save: Save = None,
) -> None:
    """Exits with 1 if a result is wrong or, on an H100 or H200, a target is missed."""
    everything = [*cliffs(), *drawn(seed)]
    rows = chosen(everything, only or (), direction or ())
    device, measurements = measure_all(rows, db, seconds, save)
    print_worst(rows, measurements)
    figures = judged(measurements, sweep_targets(everything), everything) if device.arch == "sm_90" else ()
    raise typer.Exit(0 if summarize(measurements, figures) else 1)


def chosen(rows: Sequence[Row], only: Sequence[str], directions: Sequence[str]) -> list[Row]:
    kinds = list(dict.fromkeys(row.kind for row in rows))
    if unknown := set(only) - {*kinds, *(row.name for row in rows)}:
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is no row, and none of {', '.join(kinds)}")
    if unknown := set(directions) - DIRECTIONS.keys():
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is none of {', '.join(DIRECTIONS)}")
    named = (row for row in rows if not only or row.name in only or row.kind in only)
    return [row for row in named if not directions or row.direction in directions]


def print_worst(rows: Sequence[Row], measurements: Sequence[Measurement]) -> None:
    """With each problem as a request, ready to be tuned by itself."""
    requests = {row.name: json.dumps(brief_fields(row.problem)) for row in rows}
    figures = {
        "the vendor": [(it.speedup, f"{it.speedup:.2f}×", it.name) for it in measurements],
        "the roofline": [(share, f"{share:.0%}", it.name) for it in measurements if (share := it.floor_share)],
    }
    for standard, lines in figures.items():
        print(f"\nThe worst against {standard}:")
        for _, figure, name in sorted(lines)[:_WORST]:
            print(f"{figure:>7}  {name:<24}{requests[name]}")


if __name__ == "__main__":
    typer.run(main)
