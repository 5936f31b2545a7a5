"""`GET /best` beside an empty route, with 100,000 and 1,000,000 results. Run `python -m benchmarks.service.reads`."""

import random
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import repeat
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple

import psutil
import typer

from benchmarks.kernels.targets import SHARE_AT_TENFOLD, SHARE_OF_EMPTY, verdict
from benchmarks.service import stock
from benchmarks.service.load import Line, flood
from benchmarks.service.process import Running, running, serving
from hiptune.devices.targets import describe
from hiptune.model.device import DeviceInfo
from hiptune.model.problem import Problem

_HOT = 300
_RUN_SECONDS = 1.0
_H100 = describe("sm_90")
_MODELS = [_H100.model_copy(update={"compute_units": _H100.compute_units - fewer}) for fewer in range(10)]


class Run(NamedTuple):
    rate: float
    server_us: float  # of CPU time, for each answer
    generator_us: float


def main(
    results: Annotated[int, typer.Option(min=1000, help="In the smaller database.")] = 100_000,
    rounds: Annotated[int, typer.Option(min=1)] = 45,
    keep: Annotated[Path | None, typer.Option(help="A folder that keeps the databases for the next run.")] = None,
) -> None:
    """The larger database has the same problems for ten device models. Both lie in the page cache: 5 GB."""
    layers = stock.layers()
    with ExitStack() as stack:
        folder = (keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))) / str(results)
        queries = _stocked(folder, layers, results)
        small, large = (stack.enter_context(serving(folder / name, "cpu")) for name in ("small.db", "large.db"))
        few, many, hot = f"{results:,} results", f"{len(_MODELS) * results:,} results", f"{_HOT} of {results:,} results"
        cases = {
            "an empty route": (stack.enter_context(running("benchmarks.service.empty")), repeat("/healthz")),
            few: (small, _drawn(queries, _MODELS[:1])),
            many: (large, _drawn(queries, _MODELS)),
            hot: (small, _drawn(random.Random(0).sample(queries, _HOT), _MODELS[:1])),
        }
        for database in folder.glob("*.db"):
            _read_into_cache(database)
        for case in cases.values():  # to warm up
            _run(*case)
        runs = defaultdict(list)
        for _ in range(rounds):
            for name, case in cases.items():
                runs[name].append(_run(*case))
        medians = {name: Run(*map(median, zip(*taken, strict=True))) for name, taken in runs.items()}
        for name, run in medians.items():
            costs = f"{run.server_us:.0f} µs of the server's CPU time and {run.generator_us:.0f} of the generator's"
            print(f"{name}: {run.rate:,.0f} requests a second, each {costs}")
        for name, server in ((few, small), (many, large)):
            print(f"{name}: {_fallback_times(server, layers, results // len(layers))}")
    met = [
        verdict(f"{few} ÷ an empty route", _share(runs[few], runs["an empty route"]), SHARE_OF_EMPTY),
        verdict(f"{many} ÷ {few}", _share(runs[many], runs[few]), SHARE_AT_TENFOLD),
    ]
    raise typer.Exit(0 if all(met) else 1)


def _share(runs: Sequence[Run], others: Sequence[Run]) -> float:
    """Round by round, because a shared host's speed drifts by more than these rates differ."""
    return median(run.rate / other.rate for run, other in zip(runs, others, strict=True))


def _stocked(folder: Path, layers: Sequence[Problem], count: int) -> list[str]:
    listing = folder / "queries.txt"
    if not listing.exists():
        folder.mkdir(parents=True)
        queries = stock.fill(folder / "small.db", _H100, layers, count)
        stock.copy_to(shutil.copy(folder / "small.db", folder / "large.db"), _H100, _MODELS[1:])
        listing.write_text("\n".join(queries))
    return listing.read_text().splitlines()


def _read_into_cache(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        while file.read(2**20):
            pass


def _drawn(queries: Sequence[str], devices: Sequence[DeviceInfo]) -> Iterator[str]:
    choice, keys = random.Random(0).choice, [device.key for device in devices]
    while True:
        yield f"/best?{choice(queries)}&device={choice(keys)}"


def _run(server: Running, paths: Iterator[str]) -> Run:
    process = psutil.Process(server.pid)
    theirs, ours = sum(process.cpu_times()[:2]), time.process_time()
    answers = flood(server.url, paths, _RUN_SECONDS)
    theirs, ours = sum(process.cpu_times()[:2]) - theirs, time.process_time() - ours
    return Run(answers / _RUN_SECONDS, 1e6 * theirs / answers, 1e6 * ours / answers)


def _fallback_times(server: Running, layers: Sequence[Problem], stored: int) -> str:
    """Of problems one step beyond the `stored` sizes of their layers."""
    problems = [stock.resized(layer, stored + 1) for layer in layers[::2]]
    paths = [f"/best?{stock.query(problem)}&device={_H100.key}&fallback=nearest" for problem in problems]
    with closing(Line(server.url)) as line:
        first, again = (1000 * median(map(line.get, paths)) for _ in range(2))
    return f"fallback=nearest takes {first:.0f} ms for a new problem and {again:.1f} ms for a repeat"


if __name__ == "__main__":
    typer.run(main)
