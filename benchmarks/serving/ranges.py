"""One result for all token counts, against results for single counts. Run `python -m benchmarks.serving.ranges`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import geometric_mean, median
from typing import Annotated

import torch
import typer

from benchmarks.kernels.suite import Database, Seconds
from benchmarks.kernels.targets import verdict
from benchmarks.models.host_time import KERNEL_LIMIT, host_us
from benchmarks.service.process import running_service
from benchmarks.serving.exact import error
from benchmarks.serving.peers import Call
from benchmarks.serving.suite import ERROR_LIMITS, bound_call, random_operands
from hiptune import Client
from hiptune.client.kernel import Kernel
from hiptune.devices.backends import discover
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.moe import Moe
from hiptune.model.ops import parse_problem
from hiptune.torch import vendor
from hiptune.torch.comparison import times_us
from hiptune.torch.timing import in_turns
from hiptune.tuner.rig import operand_sets

MOST_SECONDS = {"gemm": 60.0, "moe": 90.0}
MEAN_SHARE, LEAST_SHARE = 0.93, 0.8  # of a GEMM
_SHAPES = ("8192x4096x4096", "8192x4096x14336")
_TYPES = {
    "bf16": {"dtype": "bf16"},
    "fp8": {"dtype": "fp8_e4m3", "a_scale": "row", "b_scale": "column"},
    "int4": {"dtype": "bf16", "b_dtype": "int4", "b_scale": "group"},
}
_KINDS = (*_TYPES, "moe")
_LAYER = "4096x2048x768x128x8"  # Qwen3-30B-A3B's
_HOST_TURNS = 20


@dataclass(frozen=True)
class Figures:
    tuning_seconds: float
    shares: Sequence[float]  # for each count, the time of its own kernel over the range's
    errors: Sequence[float]
    host_ratio: float | None  # ours over PyTorch's, for a GEMM on a GPU


def main(
    kinds: Annotated[list[str] | None, typer.Argument(help="Of bf16, fp8, int4 and moe; all by default.")] = None,
    shape: Annotated[list[str] | None, typer.Option(help="MxNxK, for the range from 1 to M. Repeatable.")] = None,
    layer: Annotated[str, typer.Option(help="MxHIDDENxWIDTHxEXPERTSxTOP_K, for moe.")] = _LAYER,
    counts: Annotated[int, typer.Option(min=1, help="How many counts of tokens to draw.")] = 12,
    seed: int = 0,
    db: Database = Path("benchmark.db"),
    seconds: Seconds = None,
) -> None:
    """Exits with 1 if a result is wrong or a target is missed. With no GPU, give it a small shape."""
    kinds = kinds or list(_KINDS)
    if unknown := set(kinds) - set(_KINDS):
        raise typer.BadParameter(f"{min(unknown)} is none of {', '.join(_KINDS)}")
    ranges = {
        f"{extents} in {kind}": {"op": "gemm", "shape": extents, "trans_b": True} | _TYPES[kind]
        for extents in shape or _SHAPES
        for kind in kinds
        if kind in _TYPES
    }
    if "moe" in kinds:
        ranges[f"moe {layer}"] = {"op": "moe", "shape": layer, "dtype": "bf16"}
    device, met = discover()[0], []
    print(f"{device.name}, {device.compiler}, PyTorch {torch.__version__}")
    with running_service(db) as client:
        for label, fields in ranges.items():
            whole = parse_problem(fields | {"m_min": 1, "constant_weights": True})
            print(f"\n{label}")
            figures = measure(client, device, whole, drawn_counts(whole.m, counts, seed), seconds)
            met.append(judge(label, whole.op, figures))
    raise typer.Exit(0 if all(met) else 1)


def drawn_counts(most: int, how_many: int, seed: int) -> list[int]:
    """Log-uniform, so a small count may come twice."""
    random = Random(seed)
    return sorted(int((most + 1) ** random.random()) for _ in range(how_many))


def measure(
    client: Client, device: DeviceInfo, whole: Gemm | Moe, counts: Sequence[int], seconds: float | None
) -> Figures:
    """The range is tuned first, so it learns nothing from its rivals, and they start from its winners."""
    tune = partial(client.tune, budget={"seconds": seconds} if seconds else None, device=device.key)
    started, result = time.monotonic(), tune(whole)
    tuning_seconds = max(time.monotonic() - started, result.search.seconds)
    print(f"{len(result.spans)} spans from {result.search.trials} trials in {tuning_seconds:.1f} s")
    print(f"{'m':>6}  range µs    own µs   share    error  templates")
    kernel, place, shares, errors = client.kernel(whole), "cpu" if device.backend == "cpu" else "cuda", [], []
    for m in counts:
        torch.cuda.empty_cache()  # the tuner needs the memory
        problem = whole.at(m)
        own = client.kernel(tune(problem).problem)
        sets = [random_operands(problem, place) for _ in range(operand_sets(problem, device))]
        sides = [[bound_call(it, operands) for operands in sets] for it in (kernel, own)]
        errors.append(error(problem, sets[0], sides[0][0]()))
        range_us, own_us = times_us(sides, place, own.result.timing.median_us)
        shares.append(own_us / range_us)
        templates = f"{result.nearest_span(m).template}, {own.result.template}"
        print(f"{m:>6}{range_us:>10.1f}{own_us:>10.1f}{shares[-1]:>8.2f}{errors[-1]:>9.0e}  {templates}", flush=True)
    host_ratio = _host_ratio(client.kernel(whole), counts, place) if whole.op == "gemm" else None
    return Figures(tuning_seconds, shares, errors, host_ratio if place == "cuda" else None)


def _host_ratio(kernel: Kernel, counts: Sequence[int], place: str) -> float:
    """One layer, whose count of tokens changes with every call. On the CPU the kernels' work counts too."""
    whole, gpu = kernel.result.problem, place == "cuda"
    operands = random_operands(whole, place)
    weights = {name: operands.pop(name) for name in whole.constant_operands}
    layer, ours, theirs = kernel.bind(**weights), [], []
    for m in counts:
        rows = {name: it[:m] for name, it in operands.items()}
        ours.append(partial(layer, *rows.values()))
        theirs.append(vendor.prepared(whole.at(m), [(rows | weights)[it.name][None] for it in whole.inputs]))
    first_us = median(map(_once_us, ours))
    view = partial(operands["a"].__getitem__, None)  # by which `prepared` adds a batch axis, at no fault of PyTorch's
    calls = [*(partial(lambda turn: next(turn)(), cycle(it)) for it in (ours, theirs)), view]
    ours_us, theirs_us, view_us = in_turns([partial(host_us, it, gpu) for it in calls], _HOST_TURNS if gpu else 1)
    theirs_us -= view_us
    print(f"On the host: {ours_us:.1f} µs, {first_us:.0f} µs when a count is new, and PyTorch {theirs_us:.1f} µs")
    return ours_us / theirs_us


def _once_us(call: Call) -> float:
    start = time.perf_counter_ns()
    call()
    return (time.perf_counter_ns() - start) / 1000


def judge(label: str, op: str, figures: Figures) -> bool:
    met = [verdict(f"{label}, {MOST_SECONDS[op]:g} s ÷ the tuning time", MOST_SECONDS[op] / figures.tuning_seconds, 1)]
    if op == "gemm":
        met.append(verdict(f"{label}, mean share", geometric_mean(figures.shares), MEAN_SHARE))
        met.append(verdict(f"{label}, worst share", min(figures.shares), LEAST_SHARE))
    if figures.host_ratio:
        met.append(verdict(f"{label}, PyTorch's host time ÷ ours", 1 / figures.host_ratio, 1 / KERNEL_LIMIT))
    if wrong := [it for it in figures.errors if not it <= ERROR_LIMITS[op]]:
        print(f"WRONG   {label}: an error of {wrong[0]:.0e}")
    return not wrong and all(met)


if __name__ == "__main__":
    typer.run(main)
