"""Whether jobs leave memory behind.

Run `python -m benchmarks.service.memory server` or `python -m benchmarks.service.memory gpu`.
"""

import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import psutil
import typer

from benchmarks.kernels.rows import suite
from benchmarks.kernels.targets import FLAT_MEMORY, verdict
from benchmarks.service.process import serving
from hiptune import Client
from hiptune.devices.backends import discover, open_device
from hiptune.devices.gpu import GpuDevice

_MIB = 2**20
_LARGE = ("square-4096-bf16", "resnet-3x3-fp32", "transform-k20")
_SLACK_MIB = 4  # drivers take memory in blocks of 2 MiB
_SETTLE_SECONDS = 2.0

app = typer.Typer()


@app.command()
def server(jobs: Annotated[int, typer.Option(min=10)] = 500) -> None:
    """Resident memory after a tenth of the jobs and after all, on the CPU backend. Each is a new, tiny problem."""
    sizes = []
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder, "hiptune.db"), "cpu") as service,
        Client(service.url) as client,
    ):
        for job in range(1, jobs + 1):
            problem = _tiny(job)
            client.best(problem, fallback="nearest")
            client.tune(problem, budget={"trials": 1})
            if job % (jobs // 10) == 0 or job == jobs:
                sizes.append(_resident_mib(psutil.Process(service.pid)))
                print(f"job {job}: the server has {sizes[-1][0]:.0f} MiB, its children {sizes[-1][1]:.0f}", flush=True)
    figures = zip(("the server", "its children"), sizes[0], sizes[-1], strict=True)
    met = [verdict(f"{who}, early ÷ late", early / late, FLAT_MEMORY) for who, early, late in figures]
    raise typer.Exit(0 if all(met) else 1)


@app.command()
def gpu() -> None:
    """The first GPU's used memory after each large job. Nothing else may use that GPU meanwhile.

    The start is after one tiny job, by when the worker has its context, and the driver what it keeps for graphs.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder, "hiptune.db")) as service,
        Client(service.url) as client,
    ):
        device = open_device(discover()[0].backend)
        if not isinstance(device, GpuDevice):
            raise typer.BadParameter("this machine has no GPU")
        client.tune(_tiny(0), budget={"trials": 1})
        start, kept = _used_mib(device), []
        print(f"the start: {start:.0f} MiB")
        for row in suite(_LARGE):
            result = client.tune(row.problem, budget={"trials": 2})
            deadline = time.monotonic() + _SETTLE_SECONDS
            while (more := _used_mib(device) - start) > _SLACK_MIB and time.monotonic() < deadline:
                time.sleep(0.1)
            kept.append(more)
            operands = sum(operand.span_bytes for operand in result.operands) / _MIB
            print(f"{row.name}, with {operands:.0f} MiB of operands: {more:+.0f} MiB", flush=True)
    met = verdict(
        f"share of jobs that end within {_SLACK_MIB} MiB", sum(it <= _SLACK_MIB for it in kept) / len(kept), 1
    )
    raise typer.Exit(0 if met else 1)


def _tiny(job: int) -> dict[str, object]:
    """The sizes wander within one range, so that late jobs are no larger than early ones."""
    first, second = 8 + job % 23, 8 + job % 29
    if job % 4 == 3:
        return {"op": "conv", "shape": f"1x4x{first}x{second},4x4x3x3"}
    return {"op": "gemm", "m": first, "n": second, "k": 8 + job % 7}


def _resident_mib(process: psutil.Process) -> tuple[float, float]:
    children = 0
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            children += child.memory_info().rss
    return process.memory_info().rss / _MIB, children / _MIB


def _used_mib(device: GpuDevice) -> float:
    """By all processes."""
    if device.info.backend == "cuda":
        from cuda.bindings.driver import cuMemGetInfo as get_info
    else:
        from rocm.bindings.hip import hipMemGetInfo as get_info
    return float(device.info.memory_bytes - device.call(get_info)) / _MIB


if __name__ == "__main__":
    app()
