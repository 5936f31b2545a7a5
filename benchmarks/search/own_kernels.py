"""`tune_source` beside Kernel Tuner, on five of its example kernels with their source unchanged.

Run `python -m benchmarks.search.own_kernels FOLDER` on an NVIDIA GPU. FOLDER is `examples/cuda` of Kernel Tuner's
repository.
"""

import os
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import kernel_tuner
import typer

import hiptune
from benchmarks.kernels.targets import verdict
from benchmarks.search.kernel_tuner_examples import EXAMPLES, Config, Example
from hiptune.model.task import MAX_TRIALS
from hiptune.source.warm import keeper

RATE_GAIN, CLOSENESS = 6.0, 1 / 1.03
_RTOL = 1e-5  # which Kernel Tuner's check always has
_RETIMED_RUNS = 32


@dataclass(frozen=True)
class Search:
    configs: int  # that were verified and timed
    seconds: float
    best: Config

    def __str__(self) -> str:
        return f"{self.configs} configs in {self.seconds:.1f} s, {self.configs / self.seconds:.1f} a second"


def main(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    seconds: Annotated[float, typer.Option(min=1, help="The most that either tuner spends on a kernel.")] = 30,
) -> None:
    """Each tuner compiles from cold, verifies and times every config. Each starts on a space that does not count.

    Where their winners differ, Kernel Tuner times both again.
    """
    examples = [make() for make in EXAMPLES]
    warm_up = replace(examples[0], space={"block_size_x": [8], "block_size_y": [4, 8]})
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"HIPTUNE_CACHE_DIR": scratch, "HIPTUNE_DB": f"{scratch}/hiptune.db", "CUDA_CACHE_DISABLE": "1"}
        start, *ours = (with_hiptune(folder, example, seconds) for example in (warm_up, *examples))
        keeper.close()
    their_start = with_kernel_tuner(folder, warm_up, seconds)
    print(f"Starting took hiptune {start.seconds:.1f} s, and Kernel Tuner {their_start.seconds:.1f} s", flush=True)

    theirs, closeness = [], []
    for example, mine in zip(examples, ours, strict=True):
        theirs.append(other := with_kernel_tuner(folder, example, seconds))
        same = mine.best == other.best
        closeness.append(1.0 if same else _time_ms(folder, example, other.best) / _time_ms(folder, example, mine.best))
        gap = "the same config" if same else f"{1 / closeness[-1] - 1:+.1%} in time, with {mine.best} for {other.best}"
        print(f"{example.file}\n  hiptune       {mine}\n  Kernel Tuner  {other}\n  our winner    {gap}", flush=True)
    rates = [sum(it.configs for it in searches) / sum(it.seconds for it in searches) for searches in (ours, theirs)]
    met = [
        verdict("configs a second, over Kernel Tuner's", rates[0] / rates[1], RATE_GAIN),
        verdict("the speed of our worst winner, over that of Kernel Tuner's", min(closeness), CLOSENESS),
    ]
    raise typer.Exit(0 if all(met) else 1)


def with_hiptune(folder: Path, example: Example, seconds: float) -> Search:
    started = time.monotonic()
    result = hiptune.tune_source(
        folder / example.file,
        example.kernel,
        arguments=example.arguments,
        space=example.space,
        where=example.allows,
        block=example.block,
        grid=example.grid,
        expected=example.expected,
        constants=example.constants,
        rtol=_RTOL,
        atol=example.atol,
        budget={"trials": MAX_TRIALS, "seconds": seconds},
        backend="cuda",
    )
    assert result.search
    return Search(result.search.trials - result.search.failed, time.monotonic() - started, result.config)


def with_kernel_tuner(folder: Path, example: Example, seconds: float) -> Search:
    started = time.monotonic()
    answer = [example.expected.get(place) for place in range(len(example.arguments))]
    every_config = {"strategy": "random_sample", "strategy_options": {"fraction": 1.0, "time_limit": seconds}}
    timed = _kernel_tuner(folder, example, answer=answer, atol=example.atol, **every_config)
    best = min(timed, key=lambda result: result["time"])
    return Search(len(timed), time.monotonic() - started, {name: best[name] for name in example.space})


def _time_ms(folder: Path, example: Example, config: Config) -> float:
    alone = replace(example, space={name: [value] for name, value in config.items()}, rules=[])
    (result,) = _kernel_tuner(folder, alone, iterations=_RETIMED_RUNS)
    return float(median(result["times"]))


def _kernel_tuner(folder: Path, example: Example, **options: Any) -> list[dict[str, Any]]:
    results, _ = kernel_tuner.tune_kernel(
        example.kernel,
        (folder / example.file).read_text(),
        example.extents,
        example.arguments,
        example.space,
        grid_div_x=example.divisors(0),
        grid_div_y=example.divisors(1) if len(example.extents) > 1 else [],
        restrictions=example.rules or None,
        cmem_args=example.constants or None,
        lang="NVCUDA",
        quiet=True,
        **options,
    )
    return [result for result in results if result and isinstance(result.get("time"), float)]


if __name__ == "__main__":
    typer.run(main)
