"""Look-ups while the same service tunes, beside those while it is idle. Run `python -m benchmarks.service.latency`."""

import gc
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count, cycle
from pathlib import Path
from statistics import median, quantiles
from typing import Annotated

import typer

from benchmarks.kernels.rows import suite
from benchmarks.kernels.targets import IDLE_OVER_TUNING, verdict
from benchmarks.service import stock
from benchmarks.service.load import Line
from benchmarks.service.process import serving
from hiptune import Client
from hiptune.devices.backends import discover

_LAYERS = ("square-1024-fp16", "deepbench-rnn", "resnet-3x3-56-fp16", "resnet-3x3-s2-fp32")
_SIZES = 400  # of each layer: more problems in all than the service's cache of queries holds
_SMALL = {"op": "conv", "shape": "2x16x14x14,16x16x3x3", "pad": 1}  # what the CPU backend can tune

Times = dict[str, list[float]]


def main(
    seconds: Annotated[float, typer.Option(min=1, help="Of each of the two phases.")] = 7,
    rate: Annotated[int, typer.Option(min=1, help="Requests a second, of each of the two kinds.")] = 75,
) -> None:
    """The second phase lasts from the request to tune until its answer, so it takes in the admission and the report.

    That search starts from tuned neighbours and an empty compile cache. Fallbacks repeat, as a framework's do.
    """
    device, layers = discover()[0], [row.problem for row in suite(_LAYERS)]
    problem = _SMALL if device.backend == "cpu" else stock.resized(layers[2], _SIZES + 1)
    with tempfile.TemporaryDirectory() as folder:
        queries = stock.fill(Path(folder, "hiptune.db"), device, layers, _SIZES * len(layers))
        random.Random(0).shuffle(queries)
        untuned = [f"/best?{stock.query(stock.resized(layer, _SIZES))}&fallback=nearest" for layer in layers]
        kinds = {"exact": cycle(f"/best?{query}" for query in queries), "fallback=nearest": cycle(untuned)}
        gc.freeze()  # or this process's own pauses would count
        with serving(Path(folder, "hiptune.db"), device.backend) as server, Client(server.url) as client:
            with closing(Line(server.url)) as line:
                for path in untuned:
                    line.get(path)
            _paced(server.url, kinds, rate, partial(time.sleep, 2))  # while the worker's processes finish starting
            idle = _paced(server.url, kinds, rate, partial(time.sleep, seconds))
            tuning = _paced(server.url, kinds, rate, partial(client.tune, problem, budget={"seconds": seconds}))
            print(f"{device.key}: {client.best(problem).search}")
    # Against an idle service that cannot keep up, any search would look harmless.
    met = [verdict("keeping up when idle: a turn's allowance ÷ its p99", 1 / rate / sum(map(_p99, idle.values())), 1)]
    for kind in kinds:
        for phase, times in (("idle", idle[kind]), ("tuning", tuning[kind])):
            p50, p99, worst = (1000 * figure(times) for figure in (median, _p99, max))
            place = times.index(max(times)) + 1
            print(f"{kind}, {phase}: p50 {p50:.2f} ms, p99 {p99:.2f}, worst {worst:.1f}, {place} of {len(times)}")
        ratio = _p99(idle[kind]) / _p99(tuning[kind])
        met.append(verdict(f"{kind}: p99 when idle ÷ p99 when tuning", ratio, IDLE_OVER_TUNING))
    raise typer.Exit(0 if all(met) else 1)


def _paced(url: str, kinds: Mapping[str, Iterator[str]], rate: int, meanwhile: Callable[[], object]) -> Times:
    """Each kind has a client of its own. A slow answer counts against each of its requests that it holds up, too."""
    ended, started = threading.Event(), time.perf_counter()

    def ask(turn: int, paths: Iterator[str]) -> list[float]:
        times, held_up, due = [], 0.0, started + turn / rate / len(kinds)
        with closing(Line(url)) as line:
            while not ended.wait(max(0.0, due - time.perf_counter())):
                times.append(held_up + line.get(next(paths)))
                held_up, due = max(0.0, times[-1] - 1 / rate), due + 1 / rate
        return times

    with ThreadPoolExecutor(len(kinds)) as clients:
        asking = clients.map(ask, count(), kinds.values())
        try:
            meanwhile()
        finally:
            ended.set()
        return dict(zip(kinds, asking, strict=True))


def _p99(times: Iterable[float]) -> float:
    return quantiles(times, n=100, method="inclusive")[98]


if __name__ == "__main__":
    typer.run(main)
