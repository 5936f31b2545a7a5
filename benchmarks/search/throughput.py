"""Configs measured each second, beside Kernel Tuner's, on one space. Run `python -m benchmarks.search.throughput`."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Annotated

import kernel_tuner
import numpy as np
import typer

from benchmarks.kernels.targets import THROUGHPUT_GAIN, verdict
from hiptune.devices.backends import compiler, discover
from hiptune.kernels import registry
from hiptune.kernels.space import Space
from hiptune.model.device import DeviceInfo
from hiptune.model.ops import parse_problem
from hiptune.model.plan import Program
from hiptune.model.task import Budget, Options, Task
from hiptune.tuner.tuner import Tuner

PROBLEM = parse_problem({"op": "gemm", "shape": "1024x1024x1024"})
TEMPLATE = registry.templates()["tiled_gemm"]
_WARM_UP = 2  # configs that each tuner measures first, so that neither's start counts
_STATIC_SHARED_BYTES = 48 * 1024


def main(configs: Annotated[int, typer.Option(min=1)] = 128) -> None:
    """Both compile every config from cold. hiptune also verifies each, and races and rechecks its finalists.

    The default is about as many configs as a default search measures.
    """
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"HIPTUNE_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        device = discover("cuda")[0]
        space = common_space(device, configs + _WARM_UP)
        warm_up, measured = _part(space, slice(-_WARM_UP, None)), _part(space, slice(-_WARM_UP))
        with closing(Tuner(device)) as tuner:
            ours = [hiptune_rate(tuner, part) for part in (warm_up, measured)][-1]
        theirs = [kernel_tuner_rate(device, part) for part in (warm_up, measured)][-1]
    print(f"{len(measured)} configs a tuner: hiptune {ours:.1f} a second, Kernel Tuner {theirs:.2f}")
    raise typer.Exit(0 if verdict("configs a second, over Kernel Tuner's", ours / theirs, THROUGHPUT_GAIN) else 1)


def common_space(device: DeviceInfo, count: int) -> Space:
    """The most promising configs that Kernel Tuner can run too: one launch, and one shape of block."""
    space = TEMPLATE.space(PROBLEM, device)
    single = (index for index in range(len(space)) if space.config(index)["split_k"] == 1)
    launches = {index: TEMPLATE.build(PROBLEM, device, space.config(index)).launches[0] for index in single}
    small = {index: launch for index, launch in launches.items() if launch.shared_bytes <= _STATIC_SHARED_BYTES}
    ((block, _),) = Counter(launch.block for launch in small.values()).most_common(1)
    return _part(space, [index for index, launch in small.items() if launch.block == block][:count])


def _part(space: Space, rows: slice | Sequence[int]) -> Space:
    return Space(space.parameters, space.values[rows], space.estimate_us[rows], space.traits[rows])


def hiptune_rate(tuner: Tuner, space: Space) -> float:
    task, started = Task(problem=PROBLEM, options=Options(budget=Budget(trials=len(space)))), time.monotonic()
    report = tuner.tune(task, spaces={TEMPLATE: space})
    return sum(trial.outcome == "ok" for trial in report.trials) / (time.monotonic() - started)


def kernel_tuner_rate(device: DeviceInfo, space: Space) -> float:
    programs: list[Program] = [TEMPLATE.program(PROBLEM, device, space.config(index)) for index in range(len(space))]
    launches = [program.plan.launches[0] for program in programs]
    a, b, out = (np.random.default_rng(0).random(operand.count, np.float32) for operand in PROBLEM.operands)
    unused = np.zeros(1, np.float32)
    block = {f"block_size_{axis}": [size] for axis, size in zip("xyz", launches[0].block, strict=True)}
    started = time.monotonic()
    results, _ = kernel_tuner.tune_kernel(
        TEMPLATE.name,
        lambda chosen: programs[chosen["config"]].source,
        lambda chosen: launches[chosen["config"]].grid[0],
        [a, b, unused, unused, out, unused],
        {"config": list(range(len(space))), **block},
        grid_div_x=[],
        grid_div_y=[],
        grid_div_z=[],
        smem_args={"size": lambda chosen: launches[chosen["config"]].shared_bytes},
        defines={},
        lang="NVCUDA",
        compiler_options=[it for it in compiler("cuda").options(device.target) if not it.startswith("-arch")],
        quiet=True,
    )
    return sum(isinstance(result["time"], float) for result in results) / (time.monotonic() - started)


if __name__ == "__main__":
    typer.run(main)
