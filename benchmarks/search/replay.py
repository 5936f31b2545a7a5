"""Replays a sampler on a space whose every time is known. Run `python benchmarks/search/replay.py SPACE.csv`."""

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
_NUMBER = re.compile(r"[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")


def main(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="Parameters, and a time that is empty for a failure.")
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
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    reader = csv.reader(lines, delimiter=max(",;\t", key="".join(lines[:2]).count))
    rows = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    header, body = rows[0][1] if rows else [], rows[1:]
    named = [place for place, name in enumerate(header) if name]
    timed = [place for place in named if header[place].lower().startswith("time")]
    if len(timed) != 1 or len(named) < 2:
        raise ValueError("the first line must name the parameters and one column that starts with `time`")
    (clock,) = timed
    named.remove(clock)
    for number, row in body:
        if len(row) != len(header):
            raise ValueError(f"line {number} has {len(row)} cells, but the header has {len(header)}")
        if row[clock] and not (_NUMBER.fullmatch(row[clock]) and 0 < float(row[clock]) < inf):
            raise ValueError(f"line {number}: the time {row[clock]!r} is neither empty nor a positive number")
    times = [float(row[clock]) if row[clock] else None for _, row in body]
    if not any(times):
        raise ValueError("no config has a time")
    configs = zip(*(_numbered([row[place] for _, row in body]) for place in named), strict=True)
    return tuple(header[place] for place in named), dict(zip(configs, times, strict=True))


def _numbered(cells: list[str]) -> list[int]:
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
