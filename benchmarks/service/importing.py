"""Importing takes linear time and constant memory, whatever a log's lines are.

Run `python -m benchmarks.service.importing`.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import typer

MAX_TIME_GROWTH = 1.3  # of a line's cost, from a tenth of the log to all of it
MAX_MEMORY_GROWTH = 1.1

_CALLS = (
    "./bin/MIOpenDriver convfp16 -n {} -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -g 1 -F 1 -t 1",
    "./rocblas-bench -f gemm -r f32_r --transposeA T -m 512 -n {} -k 64 --alpha 1 --lda 64 --ldb 64 --ldc 512",
    "hipblaslt-bench --api_method c -m 512 -n {} -k 64 --lda 512 --ldb 64 --ldc 512 --ldd 512 --bias_vector",
    "GemmTunableOp_Half_TN,tn_512_{}_32_ld_32_32_512",
)


def _repeated(number: int) -> str:
    return _CALLS[number % len(_CALLS)].format(1 + number // len(_CALLS) % 250)


LOGS: dict[str, Callable[[int], str]] = {
    "1,000 problems, repeated": _repeated,
    "each with its own prefix": lambda number: f"[{number / 1000:.3f}] rank {number % 8}: {_repeated(number)}",
    "all bad, and all different": lambda number: _CALLS[number % len(_CALLS)].format(f"x{number}"),
    "other programs' output": lambda number: f"step {number}, loss {1 / (number + 1):.6f}, lr 0.001, 812 images/s",
}


def measure(line: Callable[[int], str], lines: int) -> tuple[float, float]:
    """The CPU seconds and the peak MiB of the whole command, on one good line and then these."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log"
        with path.open("w") as file:
            file.write(f"{_repeated(0)}\n")
            file.writelines(f"{line(number)}\n" for number in range(lines))
        command = [sys.executable, "-m", "hiptune", "import", str(path), "--json"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("hiptune import failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(lines: int = 1_000_000) -> None:
    start_up, _ = measure(_repeated, 0)
    print(f"CPU seconds, less {start_up:.1f} s of start-up, and peak MiB, at {lines // 10:,} and {lines:,} lines")
    met = True
    for name, line in LOGS.items():
        (short, small), (long, large) = measure(line, lines // 10), measure(line, lines)
        short, long = short - start_up, long - start_up
        good = long <= 10 * short * MAX_TIME_GROWTH and large <= small * MAX_MEMORY_GROWTH
        print(f"{name:<28} {short:6.1f} {long:6.1f} s {small:6.0f} {large:6.0f} MiB  {'met' if good else 'MISSED'}")
        met &= good
    raise typer.Exit(0 if met else 1)


if __name__ == "__main__":
    typer.run(main)
