"""Replays a sampler on a space whose every time is known. Run `python benchmarks/replay.py SPACE.csv`."""

import csv
import re
from collections import deque
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
import optuna
import typer
from threadpoolctl import threadpool_limits

from hiptune.kernels.space import Space
from hiptune.model.task import SamplerName
from hiptune.tuner.samplers import SAMPLERS

Times = dict[tuple[int, ...], float | None]


def main(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="Parameters, then a time; empty if it failed.")
    ],
    evaluations: Annotated[int, typer.Option(min=1, help="Configs that one search may try, failures included.")] = 100,
    seeds: Annotated[int, typer.Option(min=1)] = 30,
    sampler: SamplerName = "model",
    batch: Annotated[int, typer.Option(min=1, help="Configs that are asked for before the first time is told.")] = 1,
) -> None:
    """Prints, last, the mean over the seeds of the best possible time divided by the best that was found."""
    try:
        parameters, times = read_space(file)
    except (ValueError, csv.Error) as error:
        raise typer.BadParameter(f"{file}: {error}") from None
    best = min(time for time in times.values() if time)
    with threadpool_limits(1):
        scores = [best / search(parameters, times, sampler, seed, evaluations, batch) for seed in range(seeds)]
    print(f"{len(times)} configs, {evaluations} evaluations, {seeds} seeds; the worst seed reached {min(scores):.3f}")
    print(f"{fmean(scores):.3f}")


def read_space(file: Path) -> tuple[tuple[str, ...], Times]:
    """A column that is not all whole numbers is numbered in the order in which its values first appear."""
    with file.open(newline="", encoding="utf-8-sig") as lines:
        rows = [(number, [cell.strip() for cell in row]) for number, row in enumerate(csv.reader(lines), 1)]
    rows = [(number, row) for number, row in rows if any(row)]
    if len(rows) < 2 or len(rows[0][1]) < 2 or "time" not in rows[0][1][-1].lower():
        raise ValueError("expected comma-separated columns under one header, of which the last is named as a time")
    (_, header), *body = rows
    for number, row in body:
        if len(row) != len(header):
            raise ValueError(f"line {number} has {len(row)} cells, but the header has {len(header)}")
        if row[-1] and not (re.fullmatch(r"[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?", row[-1]) and float(row[-1]) > 0):
            raise ValueError(f"line {number}: the time {row[-1]!r} is neither empty nor a positive number")
    *columns, cells = zip(*(row for _, row in body), strict=True)
    if not any(cells):
        raise ValueError("no config has a time")
    configs = zip(*map(_numbered, columns), strict=True)
    return tuple(header[:-1]), {
        config: float(cell) if cell else None for config, cell in zip(configs, cells, strict=True)
    }


def _numbered(cells: tuple[str, ...]) -> list[int]:
    if all(re.fullmatch(r"[0-9]{1,9}(\.0*)?", cell) for cell in cells):
        return [int(float(cell)) for cell in cells]
    numbers = {cell: number for number, cell in enumerate(dict.fromkeys(cells))}
    return [numbers[cell] for cell in cells]


def search(
    parameters: tuple[str, ...], times: Times, name: SamplerName, seed: int, evaluations: int, batch: int
) -> float:
    """The best time that one search finds. The file holds no estimates, so every config starts equal."""
    values = np.array(list(times))
    sampler = SAMPLERS[name]({"space": Space(parameters, values, np.ones(len(values)), values)}, seed)
    study, best = optuna.create_study(sampler=sampler), inf
    waiting: deque[tuple[optuna.Trial, float | None]] = deque()
    for _ in range(min(evaluations, len(times))):
        trial = study.ask()
        time = times[tuple(sampler.suggest(trial)[1].values())]
        best = min(best, time or inf)
        waiting.append((trial, time))
        if len(waiting) == batch:
            trial, time = waiting.popleft()
            study.tell(trial, time, state=None if time else optuna.trial.TrialState.FAIL)
    return best


if __name__ == "__main__":
    typer.run(main)
