"""Tunes shapes that broke other libraries, and checks each against PyTorch.

Run `python -m benchmarks.kernels.hard_shapes`.
"""

from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks.kernels import accuracy
from benchmarks.kernels.rows import hard_shapes
from benchmarks.service.process import running_service
from hiptune.torch import vendor


def main(
    db: Annotated[Path, typer.Option(help="Problems that it already holds are not tuned again.")] = Path(
        "hard-shapes.db"
    ),
    trials: int = 2,
) -> None:
    """Exits with 1 if a candidate failed or a result is wrong. The largest shapes need tens of GB on the GPU."""
    faults = 0
    with running_service(db) as client:
        for source, problem in hard_shapes():
            result = client.tune(problem, budget={"trials": trials})
            inputs = [vendor.random_tensor(operand, "cuda") for operand in problem.inputs]
            error = accuracy.error(problem, inputs, client.kernel(problem)(*inputs))
            sound = error <= accuracy.LIMITS[problem.dtype] and not result.search.failed
            faults += not sound
            print(
                f"{'ok' if sound else 'FAULT':<6}{result.template:<15}{result.timing.median_us:>12.1f} µs"
                f"  error {error:.0e}  {result.search.seconds:4.1f} s, {result.search.failed} failed  {source}",
                flush=True,
            )
            del inputs
            torch.cuda.empty_cache()
    raise typer.Exit(1 if faults else 0)


if __name__ == "__main__":
    typer.run(main)
