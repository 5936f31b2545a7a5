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
from benchmarks.serving.peers import Call, Operands, peers
from hiptune import Client
from hiptune.client.kernel import Kernel
from hiptune.devices.backends import discover
from hiptune.model.device import DeviceInfo
from hiptune.model.dtype import DType
from hiptune.model.gemm import SCALE_BLOCK, Gemm
from hiptune.model.ops import parse_problem
from hiptune.torch.timing import interleaved_us
from hiptune.torch.vendor import random_tensor
from hiptune.tuner.rig import operand_sets

# For each class, the least geometric mean and the least single speed-up over the fastest peer.
_GOALS = {"fp8-decode": (1.3, 1.0), "fp8-prefill": (1.1, 0.95), "int8": (1.4, 1.0), "gated": (1.08, 1.0)}
_GOALS |= {"weights-decode": (1.4, 1.05), "weights-prefill": (1.0, 0.92)}
TARGETS = [
    Target(f"{kind}, {figure.__name__}", [kind], figure, goal)
    for kind, goals in _GOALS.items()
    for figure, goal in zip((mean, worst), goals, strict=True)
]
_ERROR_LIMIT = 8e-3  # of a bf16 result: the largest error over the largest value
_FP4 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_HEADER = "problem                   ours µs  PyTorch µs  Humming µs  speed-up    error  tune s  trials  template"


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Names of rows or classes; all by default.")] = None,
    db: Database = Path("benchmark.db"),
    seconds: Seconds = None,
    save: Save = None,
) -> None:
    """Exits with 1 if a result is wrong or a target is missed. Humming is a peer where it is installed."""
    lines = map(json.loads, Path(__file__).with_name("serving.jsonl").read_text().splitlines())
    everything = [Row(it["name"], it["class"], parse_problem(it["problem"])) for it in lines if it["class"] in _GOALS]
    rows = [row for row in everything if not only or row.name in only or row.kind in only]
    if alone := [row.name for row in rows if not peers(row.problem)]:
        print(f"Left out, because their only peer is Humming: {', '.join(alone)}")
        rows = [row for row in rows if row.name not in alone]
    if not rows or not torch.cuda.is_available():
        raise typer.BadParameter("the benchmark needs a GPU, and the names of rows or classes that it has")
    # The peers compile for about 10 s a row, into caches that outlive these processes.
    with ProcessPoolExecutor(len(rows), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_warm_up, [row.problem for row in rows]))
    device, measurements = discover()[0], []
    print(f"{device.name}, {device.compiler}, PyTorch {torch.__version__}\n{_HEADER}")
    with running_service(db) as client:
        for row in rows:
            measurements.append(_measure(client, device, row, seconds))
            if save:
                save.write_text("".join(f"{json.dumps(asdict(it))}\n" for it in measurements))
    raise typer.Exit(0 if summarize(measurements, judged(measurements, TARGETS, everything)) else 1)


def _warm_up(problem: Gemm) -> None:
    operands = _random_operands(problem)
    for peer in peers(problem).values():
        peer(problem, operands)()


def _measure(client: Client, device: DeviceInfo, row: Row, seconds: float | None) -> Measurement:
    problem, started = row.problem, time.monotonic()
    result = client.tune(problem, budget={"seconds": seconds} if seconds else None, device=device.key)
    tuning_seconds = max(time.monotonic() - started, result.search.seconds)
    kernel, rivals = client.kernel(problem), peers(problem)
    sets = [_random_operands(problem) for _ in range(operand_sets(problem, device))]
    calls = [[_ours(kernel, it), *(peer(problem, it) for peer in rivals.values())] for it in sets]
    error = _error(problem, sets[0], calls[0][0]())
    sides = [lambda of_set, side=side: of_set[side]() for side in range(len(calls[0]))]
    ours_us, *peers_us = interleaved_us(sides, calls, result.timing.median_us)
    shown = {name: f"{us:.1f}" for name, us in zip(rivals, peers_us, strict=True)}
    print(
        f"{row.name:<24}{ours_us:>9.1f}{shown.get('pytorch', ''):>12}{shown.get('humming', ''):>12}"
        f"{min(peers_us) / ours_us:>9.2f}×{error:>9.0e}{tuning_seconds:>8.1f}{result.search.trials:>8}"
        f"  {result.template}",
        flush=True,
    )
    return Measurement(
        row.name, row.kind, ours_us, min(peers_us), None, error, error <= _ERROR_LIMIT,
        tuning_seconds, result.search.trials, result.template, result.config,
    )  # fmt: skip


def _ours(kernel: Kernel, operands: Operands) -> Call:
    others = dict(operands)
    layer = kernel.bind(**{name: others.pop(name) for name in kernel.result.problem.constant_operands})
    return lambda: layer(**others)


def _random_operands(problem: Gemm) -> Operands:
    """Without their batch axis."""
    return {operand.name: random_tensor(operand, "cuda")[0] for operand in problem.inputs}


def _error(problem: Gemm, operands: Operands, result: torch.Tensor) -> float:
    """Against PyTorch in fp64."""
    exact = _meant(problem, operands, "a") @ _meant(problem, operands, "b")
    if problem.gated:
        exact = torch.nn.functional.silu(exact[:, : problem.n]) * exact[:, problem.n :]
    return ((result - exact).abs().max() / exact.abs().max()).item()


def _meant(problem: Gemm, operands: Operands, name: str) -> torch.Tensor:
    """The numbers that an operand stands for."""
    values, kind = operands[name].double(), getattr(problem, f"{name}_scale")
    if kind == "none":
        return values
    scales, zeros = operands[f"{name}_scale"].double(), operands.get(f"{name}_zero", 0)
    if name == "b" and problem.b_dtype in (DType.INT4, DType.MXFP4):
        values = torch.stack([values % 16, values // 16], dim=1).flatten(0, 1)
        if problem.b_dtype is DType.MXFP4:
            values, scales = values.new_tensor([*_FP4, *(-it for it in _FP4)])[values.long()], 2 ** (scales - 127)
        elif not problem.b_zero:
            zeros = 8
    if kind == "group":
        return ((values.unflatten(0, (len(scales), -1)).transpose(0, 1) - zeros) * scales).transpose(0, 1).flatten(0, 1)
    if kind == "block":
        scales = scales.repeat_interleave(SCALE_BLOCK, 1).repeat_interleave(SCALE_BLOCK if name == "b" else 1, 0)
        scales = scales[: len(values), : values.shape[1]]
    return (values - zeros) * scales


if __name__ == "__main__":
    typer.run(main)
