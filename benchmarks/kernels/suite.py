"""Tunes the suite through the service, then times each kernel against PyTorch's.

Run `python -m benchmarks.kernels.suite`.
"""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks.kernels import accuracy
from benchmarks.kernels.rows import EXTRA, Row, suite
from benchmarks.kernels.targets import Measurement, Target, judged, mean, verdict, worst
from benchmarks.service.process import running_service
from hiptune import Client
from hiptune.devices.backends import discover
from hiptune.model.device import DeviceInfo
from hiptune.torch import vendor
from hiptune.torch.timing import interleaved_us
from hiptune.tuner.rig import operand_sets

_BAD_CHOICE = 1.25  # times its recorded time: cuDNN's own search does not always find its best kernel
_HEADER = "problem                 ours µs  vendor µs  speed-up  roofline    error  tune s  trials  template"

Database = Annotated[Path, typer.Option(help="Problems that it already holds are not tuned again.")]
Seconds = Annotated[float | None, typer.Option(help="Each search's budget, if not the default.")]
Save = Annotated[Path | None, typer.Option(help="A JSON Lines file for the measurements.")]


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Names of rows or classes; all by default.")] = None,
    db: Database = Path("benchmark.db"),
    seconds: Seconds = None,
    save: Save = None,
) -> None:
    """Exits with 1 if a result is wrong or, on an H100, a target is missed."""
    try:
        rows = suite(only or ())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    device, measurements = measure_all(rows, db, seconds, save)
    raise typer.Exit(0 if summarize(measurements, judged(measurements) if "H100" in device.name else ()) else 1)


def measure_all(
    rows: Sequence[Row], db: Path, seconds: float | None, save: Path | None
) -> tuple[DeviceInfo, list[Measurement]]:
    """Prints a line for each row as it goes."""
    if not torch.cuda.is_available():  # a ROCm build answers to the same name
        raise typer.BadParameter("the benchmark needs a GPU, and a build of PyTorch for it")
    device, measurements = discover()[0], []
    print(f"{device.name}, {device.compiler}, PyTorch {torch.__version__}\n{_HEADER}")
    with running_service(db) as client:
        for row in rows:
            measurements.append(measure(client, device, row, seconds))
            print(_line(measurements[-1]), flush=True)
            usual_us, vendor_us = row.h100_vendor_us if "H100" in device.name else None, measurements[-1].vendor_us
            if usual_us and vendor_us > _BAD_CHOICE * usual_us:
                print(f"  The vendor can do this in {usual_us} µs, so that time counts in place of {vendor_us:.1f}.")
                measurements[-1] = replace(measurements[-1], vendor_us=usual_us)
            if save:
                save.write_text("".join(f"{json.dumps(asdict(measurement))}\n" for measurement in measurements))
            torch.cuda.empty_cache()
    return device, measurements


def measure(client: Client, device: DeviceInfo, row: Row, seconds: float | None) -> Measurement:
    problem, started = row.problem, time.monotonic()
    result = client.tune(problem, budget={"seconds": seconds} if seconds else None, device=device.key)
    tuning_seconds = max(time.monotonic() - started, result.search.seconds)  # a stored result comes at once
    kernel = client.kernel(problem)
    sets = [[vendor.random_tensor(o, "cuda") for o in problem.inputs] for _ in range(operand_sets(problem, device))]
    error = accuracy.error(problem, sets[0], kernel(*sets[0]))

    def ours(inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        return kernel(*inputs, out=inputs[-1] if problem.inputs[-1].name == "addend" else None)

    vendor.configure(problem)
    times = interleaved_us([ours, lambda inputs: vendor.call(problem, inputs)], sets, result.timing.median_us)
    floor_us = ("H100" in device.name and row.h100_floor_us) or _nominal_floor_us(row, device)
    return Measurement(
        row.name, row.kind, *times, floor_us, error, error <= accuracy.LIMITS[problem.dtype],
        tuning_seconds, result.search.trials, result.template, result.config,
    )  # fmt: skip


def _nominal_floor_us(row: Row, device: DeviceInfo) -> float | None:
    """From the device's data sheet, if that gives a rate for the type."""
    rate = ({"fp32": device.fma_per_clock} | device.matrix_fma_per_clock).get(row.problem.dtype)
    if not rate:
        return None
    flops_per_us = 2 * rate * device.compute_units * device.clock_mhz
    return max(row.problem.flops / flops_per_us, row.problem.traffic_bytes / (1000 * device.memory_gbytes_per_s))


def _line(row: Measurement) -> str:
    share = f"{row.floor_share:.0%}" if row.floor_us else "-"
    return (
        f"{row.name:<22}{row.ours_us:>9.1f}{row.vendor_us:>11.1f}{row.speedup:>9.2f}×{share:>10}{row.error:>9.0e}"
        f"{row.tuning_seconds:>8.1f}{row.trials:>8}  {row.template}{'' if row.accurate else '  WRONG'}"
    )


def summarize(measurements: Sequence[Measurement], figures: Iterable[tuple[Target, float]]) -> bool:
    print(f"\n{'class':<22}{'rows':>5}{'geometric mean':>16}{'worst':>8}")
    for kind in dict.fromkeys(row.kind for row in measurements if row.kind != EXTRA):
        rows = [row for row in measurements if row.kind == kind]
        print(f"{kind:<22}{len(rows):>5}{mean(rows):>15.2f}×{worst(rows):>7.2f}×")
    met = [verdict(target.label, figure, target.goal) for target, figure in figures]
    return all(met) and all(row.accurate for row in measurements)


if __name__ == "__main__":
    typer.run(main)
