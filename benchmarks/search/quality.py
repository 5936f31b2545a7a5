"""How good and how steady a default search is, and its answer for a shape never tuned.

Run `python -m benchmarks.search.quality COMMAND`. Each exits with 1 if its target is missed.
"""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import typer

from benchmarks.kernels import accuracy, targets
from benchmarks.kernels.rows import suite
from benchmarks.service.process import running_service
from hiptune.client.kernel import Kernel
from hiptune.devices.backends import discover
from hiptune.model.ops import parse_problem
from hiptune.model.problem import Problem
from hiptune.torch import vendor
from hiptune.torch.timing import interleaved_us
from hiptune.tuner.rig import operand_sets

app = typer.Typer(add_completion=False)
Database = Annotated[Path, typer.Option(help="The suite's database. Rows that it lacks are tuned first.")]

CONVERGING = ("square-1024-fp32", "llama8b-decode8-out", "resnet-3x3-14-fp16", "transform-k10")
SEEDED = "resnet-3x3-fp32"
# A row of the suite, and its layer at another batch size or token count.
PAIRS = {
    "deepbench-rnn": {"m": 100},
    "square-1024-fp32": {"m": 1333},
    "llama8b-prefill-qkv": {"m": 1531},
    "llama8b-prefill-down": {"m": 768},
    "llama8b-decode8-out": {"m": 13},
    "bert-attention": {"batch": 60},
    "resnet-3x3-s2-fp32": {"n": 48},
    "resnet-3x3-56-fp16": {"n": 17},
    "resnet-3x3-14-fp16": {"n": 64},
    "resnet-stem-fp16": {"n": 21},
    "mobilenet-dw-fp32": {"n": 8},
    "resnet-3x3-wgrad": {"n": 45},
}


@app.command()
def convergence(
    names: Annotated[list[str] | None, typer.Argument(help="Rows of the suite.")] = None,
    db: Database = Path("benchmark.db"),
) -> None:
    """Against a search ten times as long, with another seed and an empty database."""
    rows = suite(names or CONVERGING)
    with running_service(db) as client:
        short = [client.kernel(client.tune(row.problem).problem) for row in rows]
    ratios = []
    for row, kernel in zip(rows, short, strict=True):
        seconds = kernel.result.search.seconds
        rivals = [kernel, _tuned_alone(row.problem, 1, 10 * seconds)]
        default_us, long_us = _times_us(rivals)
        ratios.append(long_us / default_us)
        print(f"{row.name:<22}{default_us:8.2f} µs after {seconds:.1f} s, {long_us:8.2f} after ten times that")
        for result in (rival.result for rival in rivals):
            print(f"  {result.search.trials:4} trials: {result.template} {result.config}", flush=True)
    _finish("a long search's time over the default's, mean", geometric_mean(ratios), targets.CONVERGENCE)


@app.command()
def seeds() -> None:
    """Five default searches of one problem, each with another seed and an empty database."""
    (row,) = suite([SEEDED])
    kernels = [_tuned_alone(row.problem, seed) for seed in range(1, 6)]
    times, searches = _times_us(kernels), [kernel.result.search for kernel in kernels]
    for time_us, search in zip(times, searches, strict=True):
        print(f"{row.name}: {time_us:.2f} µs after {search.trials} trials in {search.seconds:.2f} s")
    rate = min(search.trials / search.seconds for search in searches)
    quick = targets.verdict("configs a second, in the slowest of these cold searches", rate, targets.CONFIGS_PER_SECOND)
    steady = targets.verdict(
        "the fastest winner's time over the slowest's", min(times) / max(times), targets.STEADINESS
    )
    raise typer.Exit(0 if quick and steady else 1)


@app.command()
def nearest(db: Database = Path("benchmark.db")) -> None:
    """`fallback=nearest` for a shape beside a tuned one, against that shape's own search."""
    rows = suite(list(PAIRS))
    problems = [_changed(row.problem, PAIRS[row.name]) for row in rows]
    ratios = []
    with running_service(db) as client:
        for row in rows:
            client.tune(row.problem)
        with ThreadPoolExecutor(4) as pool:  # all before any of these shapes is tuned
            guesses = list(pool.map(lambda problem: client.kernel(problem, fallback="nearest"), problems))
        if any(guess.result.match != "nearest" for guess in guesses):
            raise typer.BadParameter("the database already holds some of the other shapes", param_hint="--db")
        for row, problem, guess in zip(rows, problems, guesses, strict=True):
            guess_us, tuned_us = _times_us([guess, client.kernel(client.tune(problem).problem)])
            ratios.append(tuned_us / guess_us)
            print(f"{row.name:<22}{PAIRS[row.name]!s:<15}{guess_us:8.2f} µs untuned, {tuned_us:8.2f} tuned", flush=True)
    _finish("the tuned time over the fallback's, mean", geometric_mean(ratios), targets.NEAREST)


def _changed(problem: Problem, fields: dict[str, int]) -> Problem:
    """Strides follow the new extents."""
    kept = {name: value for name, value in problem.model_dump().items() if not name.startswith(("ld", "stride_"))}
    return parse_problem(kept | fields)


def _tuned_alone(problem: Problem, seed: int, seconds: float | None = None) -> Kernel:
    with tempfile.TemporaryDirectory() as folder, running_service(Path(folder, "empty.db")) as client:
        client.tune(problem, seed=seed, budget={"seconds": seconds} if seconds else None)
        return client.kernel(problem)


def _times_us(kernels: Sequence[Kernel]) -> list[float]:
    """In turns, once each has been checked against PyTorch."""
    problem, count = kernels[0].result.problem, operand_sets(kernels[0].result.problem, discover()[0])
    sets = [[vendor.random_tensor(operand, "cuda") for operand in problem.inputs] for _ in range(count)]
    for kernel in kernels:
        if not accuracy.error(problem, sets[0], kernel(*sets[0])) <= accuracy.LIMITS[problem.dtype]:
            raise RuntimeError(f"{kernel} is wrong")
    calls = [lambda inputs, kernel=kernel: kernel(*inputs) for kernel in kernels]
    return interleaved_us(calls, sets, kernels[-1].result.timing.median_us)


def _finish(label: str, figure: float, goal: float) -> None:
    raise typer.Exit(0 if targets.verdict(label, figure, goal) else 1)


if __name__ == "__main__":
    app()
