"""Trials in T4, the results format that Kernel Tuner and other autotuners share."""

from collections.abc import Iterable
from typing import Any

from hiptune.model.result import Outcome, Result, Trial

# T4's `invalidity`, and what Kernel Tuner writes in place of the time, which may not be null.
_FAILURES: dict[Outcome, tuple[str, str]] = {
    "rejected": ("constraints", "InvalidConfig"),
    "compile_error": ("compile", "CompilationFailedConfig"),
    "wrong_result": ("correctness", "ErrorConfig"),
    "timeout": ("timeout", "RuntimeFailedConfig"),
    "crashed": ("runtime", "RuntimeFailedConfig"),
}


def t4_document(result: Result, trials: Iterable[Trial]) -> dict[str, Any]:
    origin = result.model_dump(mode="json", include={"id", "problem", "device"})
    return {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", "hiptune": origin},
        "results": [_entry(trial) for trial in trials],
    }


def _entry(trial: Trial) -> dict[str, Any]:
    invalidity, failure = _FAILURES.get(trial.outcome, ("correct", "ErrorConfig"))
    runtimes = [] if trial.time_us is None else [trial.time_us / 1000]
    span = dict(zip(("m_min", "m"), trial.span or (), strict=False))
    return {
        "configuration": {**span, "template": trial.template, **trial.config},
        "times": {"runtimes": runtimes},
        "invalidity": invalidity,
        "correctness": int(trial.outcome == "ok"),
        "objectives": ["time"],
        "measurements": [{"name": "time", "value": runtimes[0] if runtimes else failure, "unit": "ms"}],
        "hiptune": trial.model_dump(include={"detail", "compiler", "template_sha256"}),
    }
