"""Runs the selftest, and the suite against rocBLAS and MIOpen, and writes one file for a GPU's owner to send back.

Run `python -m benchmarks.amd`.
"""

import json
import platform
import subprocess
import sys
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.kernels.rows import suite

_STEP_SECONDS = 1800  # MIOpen compiles its kernels on first use, which can take many minutes
_LOG_CHARACTERS = 8000
_PACKAGES = {"hiptune", "hip-python", "torch", "numpy"}
_SURVEY = """
import sys
from hiptune.devices.backends import survey
found = survey(sys.argv[1])
print(*found.passed_over, *(device.model_dump_json() for device in found.devices), sep="\\n")
"""


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Names of the suite's rows or classes, if not all.")] = None,
    out: Annotated[Path, typer.Option(help="The file to write. It is whole after each step.")] = Path(
        "hiptune-report.json"
    ),
    backend: Annotated[str, typer.Option(help="With cpu, the suite is left out, since it needs a GPU.")] = "hip",
    seconds: Annotated[float | None, typer.Option(help="Each search's budget, if not the default.")] = None,
) -> None:
    """Exits with 1 if a step fails. Each has a process of its own, since a fault on an AMD GPU aborts the process."""
    try:
        rows = suite(only or ())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    packages = {found.name: found.version for found in distributions() if found.name in _PACKAGES}
    steps: dict[str, dict[str, Any]] = {}
    report = {"system": platform.platform(), "python": platform.python_version(), "packages": packages, "steps": steps}

    def step(name: str, *arguments: str, saves: Path | None = None) -> bool:
        steps[name] = outcome = _run(arguments, saves)
        out.write_text(json.dumps(report, indent=1))
        print(f"{name:<28}{'ok' if outcome['status'] == 0 else 'FAILED'}", flush=True)
        return bool(outcome["status"] == 0)

    if step("devices", "-c", _SURVEY, backend):
        step("selftest", "-m", "hiptune", "selftest", "--backend", backend, "--json")
        for row in rows if backend != "cpu" else ():
            with tempfile.TemporaryDirectory() as folder:
                saved = Path(folder, "measurement.jsonl")
                options = ["--db", f"{folder}/suite.db", "--save", str(saved)]
                options += ["--seconds", str(seconds)] if seconds else []
                step(row.name, "-m", "benchmarks.kernels.suite", row.name, *options, saves=saved)
    print(f"Please read {out}, and send it to us whether or not a step failed.")
    raise typer.Exit(any(outcome["status"] != 0 for outcome in steps.values()))


def _run(arguments: tuple[str, ...], saves: Path | None) -> dict[str, Any]:
    """A step's JSON lines are its `records`, and the end of all else that it wrote is its `log`."""
    started = time.monotonic()
    # `timeout` ends the step's whole process group, and so the service that the suite started.
    command = ["timeout", "--kill-after=30", str(_STEP_SECONDS), sys.executable, *arguments]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
            try:
                process.wait()
            finally:
                process.terminate()  # Ctrl-C does not reach that group
        output.seek(0)
        lines = output.read().splitlines() + (saves.read_text().splitlines() if saves and saves.exists() else [])
    records, log = [], []
    for line in lines:
        try:
            records.append({**json.loads(line)})
        except (ValueError, TypeError):
            log.append(line)
    return {
        "status": process.returncode,
        "seconds": round(time.monotonic() - started, 1),
        "records": records,
        "log": "\n".join(log)[-_LOG_CHARACTERS:],
    }


if __name__ == "__main__":
    typer.run(main)
