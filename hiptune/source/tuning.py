"""`tune_source`: looks a call up in the database, or else searches and stores what it finds."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from hiptune.client.progress import progress_bar
from hiptune.db import fleet, results, trials
from hiptune.db.database import Database
from hiptune.devices.user_source import ENTRY, UserSource
from hiptune.model.device import Backend, DeviceInfo
from hiptune.model.dtype import BASIC_TYPES, DType
from hiptune.model.errors import HiptuneError, invalid
from hiptune.model.job import Lease, TuneSettings, WorkerInfo
from hiptune.model.result import Result, Trial
from hiptune.model.source import SourceProblem
from hiptune.model.task import Artifact, Task
from hiptune.source.arguments import Arguments
from hiptune.source.template import Extents, Macros, SourceTemplate
from hiptune.source.warm import find_device, keeper
from hiptune.tuner.admission import check_memory
from hiptune.tuner.rig import operand_sets
from hiptune.tuner.tuner import explain, most_telling


def tune_source(
    source: str | os.PathLike[str],
    kernel: str,
    *,
    arguments: Sequence[Any],
    space: Mapping[str, Iterable[Any]],
    block: Extents | Callable[[Macros], Extents],
    grid: Extents | Callable[[Macros], Extents],
    expected: Mapping[int, Any],
    where: Callable[[Macros], object] | None = None,
    shared_bytes: int | Callable[[Macros], int] = 0,
    constants: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    budget: Mapping[str, float] | None = None,
    sampler: str = "model",
    seed: int = 0,
    timeout: float = 10.0,
    force: bool = False,
    backend: Backend | Literal["auto"] | None = None,
    ordinal: int = 0,
    db: str | os.PathLike[str] | None = None,
) -> Result:
    """Find the fastest config of `space` with which `kernel`, in the file `source`, gives the `expected` values.

    Each parameter reaches the file as a macro. `where`, `block`, `grid` and `shared_bytes` may be functions of a
    config. `expected` maps a place in `arguments` to the values that it must hold after a launch, or to None for a
    workspace. The result is stored, so the same call returns at once unless it is `force`d. See docs/plugins.md.
    """
    settings = TuneSettings.parse({"budget": budget or {}, "sampler": sampler, "seed": seed, "force": force})
    if not isinstance(source, str | os.PathLike) or not isinstance(kernel, str):
        raise invalid("kernel" if isinstance(source, str | os.PathLike) else "source", "must be a string")
    if not isinstance(timeout, int | float) or not 0 < timeout <= 3600:
        raise invalid("timeout", f"must be up to 3600 seconds, got {timeout!r:.60}")
    if where is not None and not callable(where):
        raise invalid("where", "must be a function of a config")
    passed = Arguments(arguments, expected, constants or {}, rtol, atol)
    geometry = {"block": block, "grid": grid, "shared_bytes": shared_bytes}
    template = SourceTemplate(UserSource.read(source), kernel, passed, space, where, **geometry)
    problem = _problem(Path(source).name, kernel, passed, template)
    named: Any = backend or os.environ.get("HIPTUNE_BACKEND") or "auto"
    device = find_device(named, ordinal)

    with closing(Database(os.fspath(db) if db else os.environ.get("HIPTUNE_DB") or None)) as database:
        with database.read() as connection:
            stored = results.get_best(connection, problem.key, device.key)
        outdated = stored if stored and stored.compiler != device.compiler else None
        if stored and not outdated and not settings.force:
            return stored
        expected_bytes = sum(values.nbytes for _, values in passed.outputs.values())
        check_memory((2 + operand_sets(problem, device)) * problem.array_bytes + expected_bytes, device, "arguments")
        task = Task(problem=problem, options=settings.options)
        answer, tried = _search(task, template, passed, timeout, device, ordinal)
        return _store(database, answer, tried, device, outdated)


def _problem(file: str, kernel: str, arguments: Arguments, template: SourceTemplate) -> SourceProblem:
    outputs = {arguments.arrays[name].dtype for name in arguments.outputs}
    return SourceProblem(
        dtype=next((dtype for dtype in BASIC_TYPES if dtype.array_type in outputs), DType.FP32),
        file=file,
        kernel=kernel,
        arguments=arguments.spelled,
        array_bytes=sum(array.data.size for array in arguments.arrays.values()),
        sha256=hashlib.sha256((template.sha256 + arguments.sha256).encode()).hexdigest(),
    )


def _search(
    task: Task, template: SourceTemplate, arguments: Arguments, timeout: float, device: DeviceInfo, ordinal: int
) -> tuple[Artifact, list[Trial]]:
    """The winner and the trials, with each config in the user's own values."""
    assert isinstance(task.problem, SourceProblem)
    with (
        keeper.tuner(device, ordinal) as tuner,
        TemporaryDirectory(prefix="hiptune-") as folder,
        progress_bar() as draw,
    ):
        report = tuner.tune(
            task,
            lambda progress: draw(progress, "running"),
            spaces={template: template.space(task.problem, device)},
            given=arguments.written(Path(folder), timeout),
        )
    tried = [trial.model_copy(update={"config": template.macros(trial.config)}) for trial in report.trials]
    if report.answer is None:
        raise HiptuneError(explain(tried).replace(ENTRY, task.problem.kernel), most_telling(tried).outcome)
    result = report.answer.result.model_copy(update={"config": template.macros(report.answer.result.config)})
    return report.answer.model_copy(update={"result": result}), tried


def _store(
    database: Database, answer: Artifact, tried: Sequence[Trial], device: DeviceInfo, outdated: Result | None
) -> Result:
    """Gives the best, which is the answer unless a stored result that is not outdated was faster."""
    result, worker, token = answer.result, WorkerInfo.here(device, 0), secrets.token_hex(16)
    with database.write() as connection:
        fleet.announce(connection, worker)  # which records the device
        fleet.forget(connection, worker.id)
        results.save(connection, answer)
        trials.save(connection, Lease(job_id=token, token=token), result.problem.key, device.key, tried)
        trials.attach(connection, token, result)
        results.promote(connection, result, outdated.id if outdated else None)
        return results.get_best(connection, result.problem.key, device.key) or result
