"""Turns the suite's saved measurements into the docs' table and chart.

Run `python -m benchmarks.kernels.report FILE CHART`.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import matplotlib
import typer
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.kernels.targets import Measurement

_AHEAD, _BEHIND = "#2a6fb0", "#c8553d"


def main(
    file: Annotated[Path, typer.Argument(exists=True, help="From `benchmarks.kernels.suite --save`.")],
    chart: Annotated[Path, typer.Argument(help="Where the chart goes, as SVG or PNG.")],
) -> None:
    """Prints the table as Markdown."""
    rows = [Measurement(**json.loads(line)) for line in file.read_text().splitlines()]
    print("| Problem | Ours, µs | Vendor, µs | Speed-up | Roofline | Error | Tuning, s | Template |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    for row in rows:
        share = f"{row.floor_share:.0%}" if row.floor_us else ""
        cells = f"{row.ours_us:.1f} | {row.vendor_us:.1f} | {row.speedup:.2f}× | {share} | {row.error:.0e}"
        print(f"| `{row.name}` | {cells} | {row.tuning_seconds:.1f} | `{row.template}` |")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hiptune", "font.size": 9}):
        draw(rows).savefig(chart, metadata={"Date": None} if chart.suffix == ".svg" else None)


def draw(rows: Sequence[Measurement]) -> Figure:
    figure = Figure(figsize=(7.5, 0.8 + 0.19 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [_AHEAD if row.speedup >= 1 else _BEHIND for row in rows]
    bars = axes.barh([row.name for row in rows], [row.speedup - 1 for row in rows], left=1, color=colours)
    axes.bar_label(bars, [f"{row.speedup:.2f}×" for row in rows], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Vendor's time ÷ ours", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks([1, 2, 4, 8, 16], ["1×", "2×", "4×", "8×", "16×"])
    axes.set_xlim(min(row.speedup for row in rows) / 1.35, max(row.speedup for row in rows) * 1.35)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    typer.run(main)
