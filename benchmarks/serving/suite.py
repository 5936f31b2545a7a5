"""Tunes the serving problems, then times each against its fastest peer. Run `python -m benchmarks.serving.suite`."""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks.kernels.rows import Row
from benchmarks.kernels.suite import Database, Save, Seconds, summarize
from benchmarks.kernels.targets import Measurement, Target, judged, mean, worst
from benchmarks.service.process import running_service
from benchmarks.serving.exact import error
from benchmarks.serving.peers import Call, Operands, peers
from hiptune import Client
from hiptune.client.kernel import Kernel
from hiptune.devices.backends import discover
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.gemm import Gemm
from hiptune.model.moe import Moe
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Operand
from hiptune.torch.comparison import times_us
from hiptune.torch.vendor import random_routes, random_tensor
from hiptune.tuner.rig import operand_sets

# For each class, the least geometric mean and the least single speed-up over the fastest peer.
_GOALS = {"fp8-decode": (1.3, 1.0), "fp8-prefill": (1.1, 0.95), "int8": (1.4, 1.0), "gated": (1.08, 1.0)}
_GOALS |= {"weights-decode": (1.4, 1.05), "weights-prefill": (1.0, 0.92), "grouped": (1.15, 1.0), "moe": (1.3, 1.05)}
_SKEWED = "skewed"
TARGETS = [
    Target(f"{kind}, {figure.__name__}", [kind], figure, goal)
    for kind, goals in _GOALS.items()
    for figure, goal in zip((mean, worst), goals, strict=True)
]
TARGETS += [Target("the 35 problems, mean", list(_GOALS), mean, 1.25), Target("skewed, worst", [_SKEWED], worst, 1.0)]
# Of a bf16 result: the largest error over the largest value. Experts also round their hidden values and their outputs.
ERROR_LIMITS = {"gemm": 8e-3, "grouped_gemm": 8e-3, "moe": 1.6e-2}
_PEERS = {"pytorch": "PyTorch µs", "humming": "Humming µs", "liger": "Liger µs"}
_HEADER = f"{'problem':<28}  ours µs{''.join(f'{it:>12}' for it in _PEERS.values())}  speed-up    error  tune s  trials"


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Names of rows or classes; all by default.")] = None,
    db: Database = Path("benchmark.db"),
    seconds: Seconds = None,
    save: Save = None,
) -> None:
    """Exits with 1 if a result is wrong or a target is missed. Humming and Liger are peers where they are installed.

    The class `skewed` has the experts' kernels again, where a tenth of the experts get half the tokens.
    """
    everything = all_rows()
    rows = [row for row in everything if not only or row.name in only or row.kind in only]
    if alone := [row.name for row in rows if not peers(row.problem)]:
        print(f"Left out, because their only peer is Humming: {', '.join(alone)}")
        rows = [row for row in rows if row.name not in alone]
    if not rows or not torch.cuda.is_available():
        raise typer.BadParameter("the benchmark needs a GPU, and the names of rows or classes that it has")
    # The peers compile for about 10 s a row, into caches that outlive these processes.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_warm_up, {row.problem for row in rows}))
    device, measurements = discover()[0], []
    print(f"{device.name}, {device.compiler}, PyTorch {torch.__version__}\n{_HEADER}  template")
    with running_service(db) as client:
        for row in rows:
            measurements.append(measure(client, device, row, seconds))
            torch.cuda.empty_cache()  # the tuner needs the memory next
            if save:
                save.write_text("".join(f"{json.dumps(asdict(it))}\n" for it in measurements))
    raise typer.Exit(0 if summarize(measurements, judged(measurements, TARGETS, everything)) else 1)


def all_rows() -> list[Row]:
    lines = map(json.loads, Path(__file__).with_name("serving.jsonl").read_text().splitlines())
    rows = [Row(it["name"], it["class"], parse_problem(it["problem"])) for it in lines]
    return rows + [Row(f"{row.name}-{_SKEWED}", _SKEWED, row.problem) for row in rows if row.problem.op != "gemm"]


def _warm_up(problem: Gemm | Moe) -> None:
    operands = random_operands(problem, "cuda")
    for peer in peers(problem).values():
        peer(problem, operands)()
    del operands
    torch.cuda.empty_cache()  # the experts' weights take gigabytes, which the other processes need


def measure(client: Client, device: DeviceInfo, row: Row, seconds: float | None) -> Measurement:
    problem, started = row.problem, time.monotonic()
    result = client.tune(problem, budget={"seconds": seconds} if seconds else None, device=device.key)
    tuning_seconds = max(time.monotonic() - started, result.search.seconds)
    kernel, rivals, place = client.kernel(problem), peers(problem), "cpu" if device.backend == "cpu" else "cuda"
    sets = [random_operands(problem, place, row.kind == _SKEWED) for _ in range(operand_sets(problem, device))]
    sides = [[bound_call(kernel, it) for it in sets], *([peer(problem, it) for it in sets] for peer in rivals.values())]
    wrong_by = error(problem, sets[0], sides[0][0]())
    ours_us, *peers_us = times_us(sides, place, result.timing.median_us)
    shown = {name: f"{us:.1f}" for name, us in zip(rivals, peers_us, strict=True)}
    print(
        f"{row.name:<28}{ours_us:>9.1f}{''.join(shown.get(name, '').rjust(12) for name in _PEERS)}"
        f"{min(peers_us) / ours_us:>9.2f}×{wrong_by:>9.0e}{tuning_seconds:>8.1f}{result.search.trials:>8}"
        f"  {result.template}",
        flush=True,
    )
    return Measurement(
        row.name, row.kind, ours_us, min(peers_us), None, wrong_by, wrong_by <= ERROR_LIMITS[problem.op],
        tuning_seconds, result.search.trials, result.template, result.config,
    )  # fmt: skip


def bound_call(kernel: Kernel, operands: Operands) -> Call:
    others = dict(operands)
    layer = kernel.bind(**{name: others.pop(name) for name in kernel.result.problem.constant_operands})
    return lambda: layer(**others)


def random_operands(problem: Gemm | Moe, place: str, skewed: bool = False) -> Operands:
    """Those of a `gemm` lack their batch axis."""
    operands = {operand.name: random_tensor(operand, place) for operand in problem.inputs}
    if skewed:
        routes = next(operand for operand in problem.inputs if operand.dtype is DType.INT32)
        experts = problem.experts if isinstance(problem, Moe) else problem.groups
        operands[routes.name] = _skewed_routes(routes, experts, place)
    return {name: it[0] for name, it in operands.items()} if problem.op == "gemm" else operands


def _skewed_routes(routes: Operand, experts: int, place: str) -> torch.Tensor:
    """A token picks no expert twice, so the favourites' odds rise until they do get half, or all that they can."""
    favourites = torch.randperm(experts, device=place) < max(1, round(experts / 10))
    for step in range(200):
        drawn = random_routes(routes, torch.where(favourites, 1.05**step, 1.0))
        ends = drawn if routes.fill.rule == "offsets" else drawn.flatten().bincount(minlength=experts).cumsum(0)
        counts = ends.diff(prepend=ends.new_zeros(1))
        if 2 * counts[favourites].sum() >= counts.sum():
            break
    return drawn


if __name__ == "__main__":
    typer.run(main)
