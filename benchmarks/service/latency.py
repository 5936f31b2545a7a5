"""Look-ups while the same service tunes, beside those while it is idle. Run `python -m benchmarks.service.latency`."""

import gc
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, cycle
from pathlib import Path
from statistics import median, quantiles
from typing import Annotated

import httpx
import typer

from benchmarks.kernels.rows import suite
from benchmarks.kernels.targets import verdict
from benchmarks.service import stock
from benchmarks.service.process import serving
from hiptune import Client
from hiptune.devices.backends import discover

_LAYERS = ("square-1024-fp16", "deepbench-rnn", "resnet-3x3-56-fp16", "resnet-3x3-s2-fp32")
_P99_MS = 50  # the target, during a search
_SIZES = 400  # of each layer
_SMALL = {"op": "conv", "shape": "2x16x14x14,16x16x3x3", "pad": 1}  # what the CPU backend can tune

Times = dict[str, list[float]]


def main(
    seconds: Annotated[float, typer.Option(min=1, help="Of each of the two phases.")] = 7,
    rate: Annotated[int, typer.Option(min=1, help="Requests a second, of each of the two kinds.")] = 50,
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
            for path in untuned:
                httpx.get(server.url + path, timeout=60).raise_for_status()
            _paced(server.url, kinds, rate, partial(time.sleep, 2))  # while the worker's processes finish starting
            idle = _paced(server.url, kinds, rate, partial(time.sleep, seconds))
            tuning = _paced(server.url, kinds, rate, partial(client.tune, problem, budget={"seconds": seconds}))
            print(f"{device.key}: {client.best(problem).search}")
    met = []
    for kind in kinds:
        for phase, times in (("idle", idle[kind]), ("tuning", tuning[kind])):
            p50, p99, worst = (1000 * figure(times) for figure in (median, _p99, max))
            place = times.index(max(times)) + 1
            print(f"{kind}, {phase}: p50 {p50:.2f} ms, p99 {p99:.2f}, worst {worst:.1f}, {place} of {len(times)}")
        met.append(verdict(f"{kind}: {_P99_MS} ms ÷ the p99 when tuning", _P99_MS / 1000 / _p99(tuning[kind]), 1))
    raise typer.Exit(0 if all(met) else 1)


def _paced(url: str, kinds: Mapping[str, Iterator[str]], rate: int, meanwhile: Callable[[], object]) -> Times:
    """Each kind has a client of its own. A slow answer counts against each of its requests that it holds up, too."""
    ended, started = threading.Event(), time.perf_counter()

    def ask(turn: int, paths: Iterator[str]) -> list[float]:
        times, held_up, due = [], 0.0, started + turn / rate / len(kinds)
        with httpx.Client(base_url=url, timeout=60) as http:
            while not ended.wait(max(0.0, due - time.perf_counter())):
                times.append(held_up + http.get(next(paths)).raise_for_status().elapsed.total_seconds())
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
